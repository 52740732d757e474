"""Steps for values of any rank."""

import math

import numpy as np

from .graph import BETWEEN, MAX, MIN, require
from .spelling import crop, halves, reduce, unsqueeze


def unary(g, x):
    if g.chance(0.15):
        return g.Clip(x, min=-0.5, max=g.pick(None, 1.0)) if g.opset < 11 else g.Clip(x, g.real(-0.5), g.real(1))
    return g.op(g.pick("Relu", "Tanh", "Sigmoid", "Neg", "Erf", "Softplus", "LeakyRelu", "HardSwish", "Mish"), x)


def some_axis(g, x, first=1):
    return g.random.randrange(first, len(g.sizes(x)))


def select(g, x):
    axis = some_axis(g, x)
    if g.chance(0.2):
        least = min(g.sizes(x)[axis])
        require(least > 0)
        return g.Gather(x, g.constant(g.numbers.integers(-least * (g.opset > 10), least, 4)), axis=axis)
    start, end, step = g.random.randint(0, 3), g.pick(2**63 - 1, 2**63 - 1, -1, 8), g.pick(1, 1, 2)
    if g.opset < 10:
        return crop(g, x, axis, start, end)
    if g.chance(0.25):
        start, end, step = -1, g.pick(-(2**63) + 1, -(2**63) + 1, 1, 2**63 - 1), g.pick(-1, -1, -2)
    return g.Slice(x, *(g.constant([one]) for one in (start, end, axis, step)))


def gate(g, x):
    axis = some_axis(g, x)
    require(g.width(x, axis) % 2 == 0)
    a, b = halves(g, x, axis)
    return g.Mul(a, g.Sigmoid(b))


def stack(g, x):
    axis = some_axis(g, x)
    if g.chance(0.4):
        return g.Tile(x, g.constant([g.pick(2, 3) if i == axis else 1 for i in range(len(g.sizes(x)))]))
    return g.Concat(x, unary(g, x), axis=axis)


def softmax(g, x):
    return g.op(g.pick("Softmax", "LogSoftmax"), x, axis=some_axis(g, x))


def centre(g, x):
    axes = g.random.sample(range(len(g.sizes(x))), g.random.randint(1, 3))
    op = g.pick("ReduceMean", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceLogSumExp")
    return g.Add(x, g.Tanh(reduce(g, op, x, axes)))


def outer(g, x):
    """A broadcast product of the tensor with itself, summed again."""
    rank, shape = len(g.sizes(x)), g.values(x)[MAX].shape
    require(math.prod(shape) * shape[-1] < 100_000)
    soft = g.Tanh(x)
    a, b = unsqueeze(g, soft, [rank]), unsqueeze(g, soft, [rank - 1])
    pairs = g.op(g.pick("Sub", "Add", "Mul"), a, b)
    pairs = g.Mul(pairs, g.pick(a, b, pairs))
    return reduce(g, g.pick("ReduceMean", "ReduceSum"), pairs, [g.pick(rank - 1, rank)], keepdims=0)


def residual(g, x):
    alike = [y for y in g.chain if y != x and g.sizes(y) == g.sizes(x) and g.values(y)[0].dtype == g.dtype]
    require(alike)
    return g.op(g.pick("Add", "Sub", "Max"), x, g.pick(*alike))


def second_input(g, x):
    """Its dimensions have the names of the first input's. One of them may be 1 where the other is not."""
    sizes = g.sizes(x)
    sizes[1 if len(sizes) == 4 else 2] = (1,) * g.points
    other = g.input(sizes)
    ones = [axis for axis, size in enumerate(sizes) if size[MIN] == 1 < size[BETWEEN]]
    if ones and g.chance(0.3):
        g.arrays[other][BETWEEN] = np.take(g.arrays[other][BETWEEN], [0], g.pick(*ones))
    return g.op(g.pick("Add", "Mul"), x, other)


STEPS = [unary, unary, select, gate, stack, softmax, centre, outer, residual, residual, second_input]
