"""Steps for [batch, tokens, width], each spelled out or as one operator."""

import math

import numpy as np

from . import common
from .graph import MICROSOFT, require
from .spelling import crop, extent, halves, positions, project, reduce, unsqueeze


def linear(g, x, to=None):
    return project(g, x, g.width(x, 2), to or g.pick(8, 16, 32))


def square(g, x):
    return g.Mul(x, x) if g.chance(0.5) else g.Pow(x, g.real(2))


def divide_by_root(g, x, y):
    return g.Div(x, g.Sqrt(y)) if g.chance(0.6) else g.Mul(x, g.Reciprocal(g.Sqrt(y)))


def layer_norm(g, x):
    width, epsilon, form = g.width(x, 2), g.pick(1e-5, 1e-3, 0.1), g.pick("spelled", "operator", "skip")
    if form == "spelled":
        centred = g.Sub(x, reduce(g, "ReduceMean", x, [g.pick(2, -1) if g.opset > 10 else 2]))
        y = divide_by_root(g, centred, g.Add(reduce(g, "ReduceMean", square(g, centred), [2]), g.real(epsilon)))
        return g.Add(g.Mul(y, g.weight(width)), g.weight(width)) if g.chance(0.8) else y
    if form == "operator":
        return g.LayerNormalization(x, *(g.weight(width) for _ in range(g.pick(1, 2))), epsilon=epsilon)
    return skip_norm(g, x, "SkipLayerNormalization", g.pick(1, 2, 3), epsilon)


def skip_norm(g, x, op, weights, epsilon):
    """Its fourth result is the sum that it normalises."""
    operands = x, g.Tanh(x), *(g.weight(g.width(x, 2)) for _ in range(weights))
    if g.chance(0.5):
        return g.op(op, *operands, epsilon=epsilon, domain=MICROSOFT)
    y, _, _, total = g.op(op, *operands, epsilon=epsilon, domain=MICROSOFT, results=4)
    g.nodes[-1].output[1:3] = ["", ""]
    return g.Add(y, total)


def rms_norm(g, x):
    width, epsilon = g.width(x, 2), g.pick(1e-6, 1e-3, 0.1)
    form = g.pick("spelled", "spelled", "operator", "simplified", "skip")
    if form == "spelled":
        y = divide_by_root(g, x, g.Add(reduce(g, "ReduceMean", square(g, x), [2]), g.real(epsilon)))
        return g.Mul(g.weight(width), y) if g.chance(0.8) else y
    if form == "operator":
        return g.RMSNormalization(x, g.weight(width), epsilon=epsilon)
    if form == "simplified":
        return g.SimplifiedLayerNormalization(x, g.weight(width), epsilon=epsilon, axis=-1, domain="")
    return skip_norm(g, x, "SkipSimplifiedLayerNormalization", g.pick(1, 2), epsilon)


def gelu(g, x, width):
    form = g.pick("erf", "erf", "tanh", "tanh", "operator", "Gelu", "BiasGelu", "FastGelu", "QuickGelu")
    if form == "operator":
        return g.Gelu(x, approximate=g.pick(None, "tanh"))
    if form[0].isupper():
        has_bias = form == "BiasGelu" or (form == "FastGelu" and g.chance(0.5))
        return g.op(form, x, *[g.weight(width) for _ in range(has_bias)], domain=MICROSOFT)
    # A constant that is a little off must not be taken for the usual one.
    off = g.pick(1, 1, 1, 1, 1.1)
    if form == "erf":
        curve = g.Erf(g.Div(x, g.real(off * 2**0.5)) if g.chance(0.5) else g.Mul(x, g.real(off * 0.5**0.5)))
    else:
        cube = g.Pow(x, g.real(3)) if g.chance(0.5) else g.Mul(x, g.Mul(x, x))
        curve = g.Tanh(g.Mul(g.Add(x, g.Mul(cube, g.real(0.044715))), g.real(off * math.sqrt(2 / math.pi))))
    factors = [x, g.Add(curve, g.real(1)), g.real(0.5)]
    g.random.shuffle(factors)
    return g.Mul(g.Mul(*factors[:2]), factors[2])


def feed_forward(g, x):
    wide = g.pick(32, 48, 64)
    y = linear(g, x, wide)
    if g.chance(0.3):
        value, gate = halves(g, y, 2)
        return project(g, g.Mul(value, gelu(g, gate, wide // 2)), wide // 2, g.width(x, 2))
    return project(g, gelu(g, y, wide), wide, g.width(x, 2))


def rotary(g, heads, size, tokens):
    """Turns [batch, heads, tokens, size], which was made from the value `tokens`."""
    form, interleaved = g.pick("spelled", "spelled", "operator", "microsoft"), g.pick(0, 0, 1)
    angles = np.outer(np.arange(max(g.sizes(tokens)[1]) + 1), 100 ** -np.linspace(0, 1, size // 2))
    places = positions(g, tokens, 1)
    if form != "spelled":
        places = g.Expand(places, extent(g, tokens, [0, 1]))
        tables = g.real(np.cos(angles)), g.real(np.sin(angles))
        if form == "operator":
            return g.RotaryEmbedding(heads, *tables, places, interleaved=interleaved)
        require(min(g.sizes(tokens)[1]) > 0)  # the kernel divides by it
        return g.RotaryEmbedding(heads, places, *tables, interleaved=interleaved, domain=MICROSOFT)
    angles = np.repeat(angles, 2, 1) if interleaved else np.tile(angles, 2)
    cos, sin = (g.Gather(g.real(table(angles)), places) for table in (np.cos, np.sin))
    if interleaved:
        even, odd = (g.Slice(heads, *(g.constant([one]) for one in (first, size, 3, 2))) for first in (0, 1))
        pairs = g.Concat(unsqueeze(g, g.Neg(odd), [4]), unsqueeze(g, even, [4]), axis=4)
        turned = g.Reshape(pairs, g.constant([0, 0, 0, size]))
    else:
        turned = g.Concat(g.Neg(crop(g, heads, 3, size // 2, 2**63 - 1)), crop(g, heads, 3, 0, size // 2), axis=3)
    return g.Add(g.Mul(heads, cos), g.Mul(turned, sin))


STEPS = [*common.STEPS, linear, *[layer_norm, rms_norm, feed_forward] * 4]
