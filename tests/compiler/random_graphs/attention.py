"""Attention over [batch, tokens, width]: spelled out, as opset 23's operator, or as MultiHeadAttention."""

import numpy as np

from .graph import MAX, MICROSOFT, require
from .masks import Masks
from .sequences import rotary
from .spelling import cast, project, reshape, unsqueeze


class Attention:
    def __init__(self, g, x):
        require(g.sizes(x)[1][MAX] <= 80)
        self.g, self.x, self.context = g, x, x
        self.heads, self.size = g.pick(1, 2, 2, 4), g.pick(8, 8, 8, 16, 4)
        self.key_heads = g.pick(self.heads, self.heads, self.heads, max(self.heads // 2, 1))
        self.value_size = g.pick(self.size, self.size, self.size, 8)
        if g.chance(0.3):
            self.context = g.input([g.sizes(x)[0], g.dimension(g.pick(1, 3, 20), g.pick(20, 33)), 4])
        self.masks = Masks(g, x, self.context)

    def operands(self):
        g, widths = self.g, [self.heads * self.size, self.key_heads * self.size, self.key_heads * self.value_size]
        sources = zip((self.x, self.context, self.context), widths, strict=True)
        return [project(g, g.Tanh(x), g.width(x, 2), width) for x, width in sources]

    def by_head(self):
        g, dims = self.g, [(self.heads, self.size), (self.key_heads, self.size), (self.key_heads, self.value_size)]
        split = (reshape(g, x, 0, 0, *last) for x, last in zip(self.operands(), dims, strict=True))
        q, k, v = (g.Transpose(x, perm=[0, 2, 1, 3]) for x in split)
        if g.opset > 10 and g.chance(0.3):
            q, k = rotary(g, q, self.size, self.x), rotary(g, k, self.size, self.context)
        return q, k, v

    def merged(self, y):
        return reshape(self.g, self.g.Transpose(y, perm=[0, 2, 1, 3]), 0, 0, self.heads * self.value_size)

    def repeated(self, x, size):
        g, times = self.g, self.heads // self.key_heads
        if times == 1:
            return x
        if g.chance(0.3):
            return g.Tile(x, g.constant([1, times, 1, 1]))
        return reshape(g, g.Expand(unsqueeze(g, x, [2]), g.constant([times, 1, 1])), 0, self.heads, -1, size)

    def spelled(self):
        g, (q, k, v), dtype = self.g, self.by_head(), self.g.dtype
        k, v = g.Transpose(self.repeated(k, self.size), perm=[0, 1, 3, 2]), self.repeated(v, self.value_size)
        scale, place = g.pick(self.size**-0.5, self.size**-0.5, 0.7), g.pick("product", "quotient", "q", "both", "none")
        if place == "q":
            q = g.Mul(q, g.real(scale))
        if place == "both":
            q, k = (g.Mul(x, g.real(scale**0.5)) for x in (q, k))
        scores = g.MatMul(q, k)
        if place in ("product", "quotient"):
            scores = g.Mul(scores, g.real(scale)) if place == "product" else g.Div(scores, g.real(1 / scale))
        widened = g.pick("never", "before masks", "after masks") if dtype == np.float16 else "never"
        if widened == "before masks":
            scores, g.dtype = cast(g, scores, np.float32), np.float32
        for _ in range(g.pick(0, 1, 1, 1, 1, 2, 3)):
            scores = self.masks.apply(scores)
        if widened == "after masks":
            scores, g.dtype = cast(g, scores, np.float32), np.float32
        weights = g.Softmax(scores, axis=g.pick(3, -1) if g.opset > 10 else 3)
        if g.opset > 8 and g.chance(0.3):
            weights = g.Where(g.IsNaN(weights), g.real(0), weights)
        g.dtype = dtype
        return self.merged(g.MatMul(weights if widened == "never" else cast(g, weights, dtype), v))

    def whole_mask(self, mask):
        return self.g.Expand(mask, self.g.Concat(self.g.constant([1, 1]), self.masks.square(), axis=0))

    def standard(self):
        g = self.g
        attributes = {"is_causal": g.pick(None, 1), "scale": g.pick(None, None, 0.7)}
        attributes["softcap"] = g.pick(None, None, None, 2.0)
        mask = [self.whole_mask(g.pick(self.masks.keep, self.masks.additive)())] if g.chance(0.7) else []
        if g.chance(0.6):
            return self.merged(g.Attention(*self.by_head(), *mask, **attributes))
        return g.Attention(*self.operands(), *mask, q_num_heads=self.heads, kv_num_heads=self.key_heads, **attributes)

    def microsoft(self):
        g, masks, self.key_heads = self.g, self.masks, self.heads
        bias = g.weight(self.heads * (2 * self.size + self.value_size), scale=0.3) if g.chance(0.3) else ""
        attributes = {"num_heads": self.heads, "scale": g.pick(None, None, 0.7)}
        attributes["unidirectional"] = g.pick(None, None, 1) if self.context == self.x else None
        padding, added = "", self.whole_mask(masks.additive()) if g.chance(0.3) else ""
        if g.chance(0.4):
            padding = g.input([masks.batch, masks.columns], lambda shape: masks.padded(shape).astype(np.int32))
            masks.note(-1e4, is_added=True)  # the operator's own fill
        return g.MultiHeadAttention(*self.operands(), bias, padding, added, domain=MICROSOFT, **attributes)


def attend(g, x):
    block = Attention(g, x)
    forms = [block.spelled] * 4 + ([block.microsoft] + [block.standard] * 4 * (g.opset >= 23)) * g.is_filled(x)
    y = g.pick(*forms)()
    return project(g, y, block.heads * block.value_size, g.width(x, 2)) if g.chance(0.6) else y
