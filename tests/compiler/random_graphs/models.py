"""A whole model for each seed: a narrow input, a chain of wide steps, and narrow results."""

import functools

import numpy as np

from . import control, images, sequences, stretches
from .attention import attend
from .graph import Graph, require
from .spelling import project, reduce, reshape

TRIES = 12  # for each step


def as_tokens(g, x):
    """A step for sequences, on an image's pixels."""
    width = g.width(x, 1)
    y = g.pick(attend, attend, sequences.layer_norm, sequences.rms_norm, sequences.feed_forward)(
        g, g.Transpose(reshape(g, x, 0, width, -1), perm=[0, 2, 1])
    )
    require(g.width(y, 2) == width)
    return g.Reshape(g.Transpose(y, perm=[0, 2, 1]), g.Shape(x))


def with_stretches(steps):
    fp16 = functools.partial(stretches.in_float16, steps=steps)
    return [*steps, *control.STEPS, fp16, fp16, fp16, stretches.in_bfloat16, *[stretches.quantised] * 3]


IMAGE_STEPS = with_stretches([*images.STEPS, as_tokens, as_tokens, as_tokens])
SEQUENCE_STEPS = with_stretches([*sequences.STEPS, *[attend] * 20])


def begin(g, is_image):
    is_static, may_be_empty = g.chance(0.25), g.chance(0.15)

    def dimension(most, *least):
        return g.dimension(most if is_static else g.pick(*least, *[0, 0] * may_be_empty), most)

    def length(most):
        return dimension(most, most, 1, g.random.randint(2, 9), g.random.randint(2, 9))

    batch = dimension(g.pick(1, 2, 3), 1)
    if not is_image:
        return g.input([batch, length(g.random.randint(12, 48)), 4])
    height = length(g.random.randint(9, 24))
    return g.input([batch, 2, height, height if g.chance(0.15) else length(g.random.randint(9, 20))])


def mix(g, x, to):
    """Takes any value to another width."""
    if len(g.sizes(x)) != 4:
        return project(g, x, g.width(x, 2), to)
    width = g.width(x, 1)
    if g.values(x)[0].size:
        return g.Conv(x, g.weight(to, width, 1, 1, scale=width**-0.5))
    return g.Transpose(project(g, g.Transpose(x, perm=[0, 2, 3, 1]), width, to), perm=[0, 3, 1, 2])


def finish(g, x):
    rank = len(g.sizes(x))
    if not g.is_finite(x):  # what ONNX Runtime's maxima make of NaN depends on its place in a vector
        return reduce(g, "ReduceSum", x, [1 if rank == 4 else 2])
    if g.chance(0.7):
        return mix(g, x, 1)
    op = g.pick("ReduceSum", "ReduceMean", "ReduceMax", "ReduceL2", "ReduceL1")
    return reduce(g, op, x, g.random.sample(range(rank), g.pick(1, 1, 2)))


def any_of(g, steps, x):
    return next(filter(None, (g.attempt(g.pick(*steps), x) for _ in range(TRIES))), x)


def generate(seed):
    """Returns the graph and its model."""
    g = Graph(seed)
    if g.chance(0.08):
        g.dtype = np.float16
        g.rounds_to("float16")
    is_image = g.chance(0.55)
    g.chain.append(any_of(g, [functools.partial(mix, to=g.pick(8, 16))], begin(g, is_image)))
    for _ in range(g.pick(1, 2, 2, 3, 3, 4, 5) if is_image else g.pick(1, 1, 2, 2, 3, 4)):
        if g.is_finite(g.chain[-1]):
            g.chain.append(any_of(g, IMAGE_STEPS if is_image else SEQUENCE_STEPS, g.chain[-1]))
    ends = [g.chain[-1], *g.random.sample(g.chain, g.pick(0, 0, 0, 1))]
    return g, g.model(dict.fromkeys(any_of(g, [finish], x) for x in ends))
