"""Operations whose spelling depends on the opset."""

from .graph import type_code


def reduce(g, op, x, axes, **attributes):
    if g.opset < (13 if op == "ReduceSum" else 18):
        return g.op(op, x, axes=axes, **attributes)
    return g.op(op, x, g.constant(axes), **attributes)


def unsqueeze(g, x, axes):
    return g.Unsqueeze(x, axes=axes) if g.opset < 13 else g.Unsqueeze(x, g.constant(axes))


def crop(g, x, axis, start, end):
    if g.opset < 10:
        return g.Slice(x, starts=[start], ends=[end], axes=[axis])
    return g.Slice(x, *(g.constant([one]) for one in (start, end, axis)))


def halves(g, x, axis):
    return g.Split(x, axis=axis, results=2, num_outputs=2 if g.opset >= 18 else None)


def cast(g, x, dtype):
    return g.Cast(x, to=type_code(dtype))


def reshape(g, x, *dims):
    return g.Reshape(x, g.constant(dims))


def extent(g, x, axis):
    """A scalar, or a vector for a list of axes."""
    return g.Gather(g.Shape(x), g.constant(axis))


def positions(g, x, axis):
    return g.Range(g.constant(0), extent(g, x, axis), g.constant(1))


def project(g, x, width, to):
    y = g.MatMul(x, g.weight(width, to, scale=width**-0.5))
    return g.Add(y, g.weight(to, scale=0.3)) if g.chance(0.4) else y
