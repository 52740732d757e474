"""Steps that slide a window over [batch, channels, height, width], with every attribute that places it."""

import math

import numpy as np

from .graph import require
from .spelling import crop


def window(g, x, dilated=True, reaches_past=True):
    """Attributes that convolutions and pools share. Only the batch may be empty."""
    require(min(min(size) for size in g.sizes(x)[1:]) > 0)
    kernel = [g.pick(1, 2, 3, 3, 3, 5) for _ in "hw"]
    dilations = [g.pick(1, 1, 2) for _ in "hw"] if dilated and g.chance(0.5) else None
    attributes = {"kernel_shape": kernel, "strides": [g.pick(1, 1, 1, 2, 2, 3) for _ in "hw"], "dilations": dilations}
    if g.chance(0.3):
        return attributes | {"auto_pad": g.pick("SAME_UPPER", "SAME_LOWER", "VALID")}
    reach = [(k - 1) * (d if reaches_past else 1) for k, d in zip(kernel, dilations or [1, 1], strict=True)]
    if g.chance(0.4):
        return attributes | {"pads": [g.random.randint(0, r) for r in reach * 2]}
    return attributes | {"pads": [r // 2 for r in reach] + [r - r // 2 for r in reach]}


def conv(g, x, channels=None):
    width, out, attributes = g.width(x, 1), channels or g.pick(4, 8, 12, 16), window(g, x)
    kernel = attributes["kernel_shape"] if g.chance(0.7) else attributes.pop("kernel_shape")
    group = g.pick(1, 1, math.gcd(width, out))
    w = g.weight(out, width // group, *kernel, scale=(width // group * math.prod(kernel)) ** -0.5)
    return g.Conv(x, w, *[g.weight(out) for _ in range(g.pick(0, 1, 1))], group=group, **attributes)


def deconv(g, x):
    width, attributes = g.width(x, 1), window(g, x)
    group, out = g.pick((1, 4), (1, 4), (width, 1), (math.gcd(width, 2), 2))
    if g.chance(0.4):
        attributes["output_padding"] = [g.random.randrange(stride) for stride in attributes["strides"]]
    if g.chance(0.3) and all(len(set(size)) == 1 for size in g.sizes(x)[2:]):
        attributes.pop("pads", None)
        attributes["output_shape"] = [g.width(x, 2 + i) * s - g.pick(0, 1) for i, s in enumerate(attributes["strides"])]
    w = g.weight(width, out, *attributes["kernel_shape"], scale=(width // group * 3) ** -0.5)
    return g.ConvTranspose(x, w, *[g.weight(out * group) for _ in range(g.pick(0, 1))], group=group, **attributes)


def pool(g, x):
    op, dilated_from, ceil_from = g.pick(*[("MaxPool", 10, 10), ("AveragePool", 19, 10)] * 2, ("LpPool", 18, 18))
    attributes = window(g, x, g.opset >= dilated_from, reaches_past=False)
    if g.opset >= ceil_from and g.chance(0.4):
        attributes["ceil_mode"] = 1
    if op == "AveragePool":
        attributes["count_include_pad"] = g.pick(None, 0, 1)
    if op == "LpPool":
        attributes["p"] = g.pick(None, 1, 2, 3)
    y = g.op(op, x, **attributes)
    require(g.is_finite(y))  # a dilated window may hold nothing but padding
    return y


def resize(g, x):
    scales = [1, 1, *(g.pick(2, 2, 3, 1, 1.5, 0.5, 0.75, 0.6, 1.05, 1.3, 2.1) for _ in "hw")]
    if g.opset < 9:
        return g.Upsample(x, scales=[max(float(scale), 1.0) for scale in scales], mode=g.pick("nearest", "linear"))
    if g.opset < 11:
        op = "Upsample" if g.opset == 9 else "Resize"
        return g.op(op, x, g.constant(scales, np.float32), mode=g.pick(None, "nearest", "linear"))
    mode = g.pick("nearest", "nearest", "linear", "linear", "cubic")
    coordinates = [None, "half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel", "tf_crop_and_resize"]
    coordinates += ["tf_half_pixel_for_nn"] * (g.opset < 13) + ["half_pixel_symmetric"] * (g.opset >= 19)
    attributes = {"mode": mode, "coordinate_transformation_mode": g.pick(*coordinates)}
    if mode == "nearest":
        attributes["nearest_mode"] = g.pick(None, "round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
    elif g.opset >= 18 and g.chance(0.25):
        attributes["antialias"] = 1
    if mode == "cubic":
        attributes |= {"cubic_coeff_a": g.pick(None, -0.5), "exclude_outside": g.pick(None, 1)}
    nothing = g.constant([], np.float32) if g.opset < 13 else ""
    if attributes["coordinate_transformation_mode"] == "tf_crop_and_resize":
        region = g.constant([0, 0, 0.1, 0.2, 1, 1, 0.9, 1.15], np.float32)
        return g.Resize(x, region, g.constant(scales, np.float32), extrapolation_value=0.5, **attributes)
    by_axes = g.opset >= 18 and g.chance(0.3)
    attributes["axes"] = g.pick([2, 3], [3, 2]) if by_axes else None
    if g.chance(0.65):
        return g.Resize(x, nothing, g.constant(scales[2 * by_axes :], np.float32), **attributes)
    sizes = g.constant([g.random.randint(3, 42) for _ in "hw"])
    if by_axes:
        attributes["keep_aspect_ratio_policy"] = g.pick(None, None, "not_larger", "not_smaller")
    elif g.chance(0.3):
        sizes = g.Mul(g.Shape(x), g.constant([1, 1, 2, g.pick(1, 2, 3)]))
    else:
        sizes = g.Concat(crop(g, g.Shape(x), 0, 0, 2), sizes, axis=0)
    return g.Resize(x, nothing, nothing, sizes, **attributes)


def pad(g, x):
    mode = g.pick("constant", "constant", "edge", "reflect", *["wrap"] * (g.opset >= 19))
    axis, pads = g.pick(2, 3), [0] * 8
    most = min(3, max(min(g.sizes(x)[axis]) - 1, 0)) if mode in ("reflect", "wrap") else 3
    pads[axis], pads[axis + 4] = (g.random.randint(-(mode == "constant"), most) for _ in "ab")
    value = g.pick(None, 0.0, 1.5)
    if g.opset < 11:
        return g.Pad(x, pads=pads, mode=mode, value=value)
    return g.Pad(x, g.constant(pads), *([] if value is None else [g.real(value)]), mode=mode)


STEPS = [conv, conv, conv, deconv, deconv, pool, pool, pool, resize, resize, resize, pad]
