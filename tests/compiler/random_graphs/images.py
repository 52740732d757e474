"""Steps for [batch, channels, height, width]."""

from . import common, windows
from .graph import require
from .spelling import crop, project, reduce, reshape


def shuffle(g, x):
    if g.chance(0.3):
        return g.SpaceToDepth(x, blocksize=2)
    return g.DepthToSpace(x, blocksize=2, mode=g.pick("DCR", "CRD") if g.opset >= 11 else None)


def swap(g, x):
    return g.Transpose(x, perm=[0, 1, 3, 2])


def linear(g, x):
    y = project(g, g.Transpose(x, perm=[0, 2, 3, 1]), g.width(x, 1), g.pick(4, 16))
    return g.Transpose(y, perm=[0, 3, 1, 2])


def join(g, x):
    """A skip connection from any value that is at least as large, cropped as a U-Net does."""

    def covers(y):
        pairs = zip(g.values(y), g.values(x), strict=True)
        return all(a.dtype == b.dtype and a.shape[2] >= b.shape[2] and a.shape[3] >= b.shape[3] for a, b in pairs)

    other = g.pick(x, *filter(covers, g.chain))
    is_as_wide = g.sizes(other)[1] == g.sizes(x)[1]
    if g.sizes(other)[2:] != g.sizes(x)[2:] or g.chance(0.3):
        require(g.opset >= 10)
        other = g.Slice(other, g.constant([0, 0]), crop(g, g.Shape(x), 0, 2, 4), g.constant([2, 3]))
    return g.op(g.pick("Add", "Sub", "Max"), x, other) if is_as_wide else g.Concat(x, other, axis=1)


def group_norm(g, x):
    width, epsilon = g.width(x, 1), g.pick(0.1, 1e-3)
    groups = g.pick(*(n for n in (1, 2, 4, width) if width % n == 0))
    form = g.pick("exported", "exported", "spelled", "operator")
    require(form == "spelled" or g.is_filled(x))
    if form == "operator" and g.opset >= 21:
        return g.GroupNormalization(x, g.weight(width), g.weight(width), num_groups=groups, epsilon=epsilon)
    if form != "spelled" and groups == width:
        return g.InstanceNormalization(x, g.weight(width), g.weight(width), epsilon=epsilon)
    flat = reshape(g, x, 0, groups, -1)
    if form == "spelled":
        centred = g.Sub(flat, reduce(g, "ReduceMean", flat, [2]))
        y = g.Div(centred, g.Sqrt(g.Add(reduce(g, "ReduceMean", g.Mul(centred, centred), [2]), g.real(epsilon))))
    else:
        affine = g.pick(lambda: [g.real([1] * groups), g.real([0] * groups)], lambda: [g.weight(groups)] * 2)
        y = g.InstanceNormalization(flat, *affine(), epsilon=epsilon)
    y = g.Reshape(y, g.Shape(x))
    if g.chance(0.6):
        y = g.Add(g.Mul(y, g.weight(width, 1, 1)), g.weight(width, 1, 1))
    return g.Mul(y, g.Sigmoid(y)) if g.chance(0.4) else y


def batch_norm(g, x):
    width = g.width(x, 1)
    return g.BatchNormalization(x, *(g.weight(width) for _ in "sbm"), g.measured(g.numbers.uniform(0.5, 2, width)))


STEPS = [*windows.STEPS, *windows.STEPS, *common.STEPS, shuffle, swap, linear, batch_norm, *[join, group_norm] * 3]
