"""Steps in another type: float16, bfloat16, or 8-bit integers."""

import numpy as np
from onnx import TensorProto

from .graph import require
from .spelling import cast, crop


def in_float16(g, x, steps):
    require(g.dtype == np.float32)
    g.rounds_to("float16")
    x, g.dtype = cast(g, x, np.float16), np.float16
    for _ in range(g.pick(1, 1, 2)):
        require(g.is_finite(x))
        x = g.pick(*steps)(g, x)
    g.dtype = np.float32
    return cast(g, x, np.float32)


def in_bfloat16(g, x):
    """ONNX Runtime's CPU provider can only move this type."""
    require(g.opset >= 13)
    g.rounds_to("bfloat16")
    rank = len(g.sizes(x))
    axis = 2 if rank == 4 else 1
    moves = [
        lambda y: g.Concat(y, y, axis=axis),
        lambda y: crop(g, y, axis, 1, 2**63 - 1),
        lambda y: g.Gather(y, g.constant([0, -1, 0]), axis=axis),
        lambda y: g.Transpose(y, perm=[0, 1, 3, 2] if rank == 4 else [1, 0, 2]),
        g.Identity,
    ]
    y = g.Cast(x, to=TensorProto.BFLOAT16)
    for move in g.random.sample(moves, g.pick(1, 2)):
        y = move(y)
    return cast(g, y, g.dtype)


def requantised(g, x, dtype, axis=None, width=None):
    """Each scale is a different random number, so that no result lies halfway by construction."""
    shape = () if axis is None else (width,)
    scale = g.measured(g.numbers.uniform(0.02, 0.05, shape))
    zero = g.constant(g.numbers.integers(-8, 8, shape) + 128 * (dtype == np.uint8), dtype)
    return g.DequantizeLinear(g.QuantizeLinear(x, scale, zero, axis=axis), scale, zero, axis=axis)


def quantised_weight(g, shape, axis, size):
    """`axis` is that of the results' channels. A fifth of the weights are left in float32."""
    if g.chance(0.2):
        return g.weight(*shape, scale=size)
    per_axis = g.opset >= 13 and g.chance(0.5)
    scales = g.numbers.uniform(0.7, 1.3, shape[axis] if per_axis else ()) * size / 36
    operands = g.constant(g.numbers.integers(-63, 64, shape), np.int8), g.measured(scales)
    return g.DequantizeLinear(*operands, g.constant(scales * 0, np.int8), axis=axis if per_axis else None)


def quantised(g, x):
    """Groups of DequantizeLinear, an operator and QuantizeLinear, which a runtime makes one integer operator."""
    require(g.dtype == np.float32)
    g.traits.add("quantised")
    is_image, dtype = len(g.sizes(x)) == 4, g.pick(np.uint8, np.uint8, np.int8)
    axis = 1 if is_image else 2
    width = g.width(x, axis)
    # ONNX Runtime's integer operators take one scale for an activation, and it has no such Tanh.
    if g.opset >= 13 and g.chance(0.25):
        x = g.Tanh(requantised(g, x, dtype, axis, width))
    y = requantised(g, x, dtype)
    for _ in range(g.pick(1, 1, 2)):
        form, out = g.pick("product", "product", "product", "Add", "Mul", "Sigmoid", "pool"), g.pick(8, 16)
        if form == "product" and is_image:
            w = quantised_weight(g, (out, width, 3, 3), 0, (9 * width) ** -0.5)
            y, width = g.Conv(y, w, pads=[1] * 4, strides=[g.pick(1, 2)] * 2), out
        elif form == "pool" and is_image:
            y = g.op(g.pick("MaxPool", "AveragePool"), y, kernel_shape=[3, 3], pads=[1] * 4)
        elif form in ("product", "pool"):
            y, width = g.MatMul(y, quantised_weight(g, (width, out), 1, width**-0.5)), out
        else:
            y = g.Sigmoid(y) if form == "Sigmoid" else g.op(form, y, requantised(g, g.Tanh(y), dtype))
        y = requantised(g, g.Relu(y) if g.chance(0.2) else y, dtype)
    return y
