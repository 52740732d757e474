"""The masks of one attention, in the forms that exporters write."""

import numpy as np

from .graph import require
from .spelling import cast, extent, positions, unsqueeze

LOWEST = float(np.finfo(np.float32).min)


class Masks:
    """For `queries` and `keys` of [batch, tokens, width], and scores of the graph's present type."""

    def __init__(self, g, queries, keys):
        self.g, self.queries, self.keys = g, queries, keys
        self.batch, self.rows = g.sizes(queries)[:2]
        self.columns = g.sizes(keys)[1]
        self.hides_rows = g.chance(0.35)  # otherwise the first key is never hidden

    def fill(self, is_added):
        g, is_half = self.g, self.g.dtype == np.float16
        # Whether a sum in fp16 is rounded is up to ONNX Runtime, and decides what a hidden row gives.
        if is_half and is_added and self.hides_rows:
            return -np.inf
        fill = g.pick(-np.inf, -65504.0, -1e4, *([] if is_half else [-np.inf, LOWEST, LOWEST, -1e9]))
        self.note(fill, is_added)
        return fill

    def note(self, fill, is_added):
        if self.hides_rows and np.isfinite(fill):
            self.g.traits.add("swamped rows")
            if is_added and fill > -1e5:  # the scores keep only the digits that the sum has room for
                self.g.tolerance = max(self.g.tolerance, float(np.spacing(np.float32(-fill))))

    def padded(self, shape):
        lengths = self.g.numbers.integers(not self.hides_rows, max(shape[-1], 1) + 1, (*shape[:-1], 1))
        if self.hides_rows and self.g.chance(0.5):
            lengths[:1] = 0
        keep = np.arange(shape[-1]) < lengths
        return keep[..., ::-1].copy() if self.hides_rows and self.g.chance(0.5) else keep

    def scattered(self, shape):
        keep = self.g.numbers.random(shape) < 0.7
        keep[..., :1] = True
        keep[..., 1::5, :] &= not self.hides_rows
        return keep

    def padding(self):
        g, dtype = self.g, self.g.pick(bool, np.int64, np.int32, np.float32)
        given = unsqueeze(g, g.input([self.batch, self.columns], lambda s: self.padded(s).astype(dtype)), [1, 2])
        if dtype is bool:
            return given
        return cast(g, given, bool) if g.chance(0.5) else g.Not(g.Equal(given, g.constant(0, dtype)))

    def lengths(self):
        most = max(*self.columns, 1)
        given = self.g.input([self.batch], lambda s: self.g.numbers.integers(not self.hides_rows, most + 1, s))
        return self.g.Less(positions(self.g, self.keys, 1), unsqueeze(self.g, given, [1, 2, 3]))

    def diagonal(self):
        return self.g.pick(0, 0, 0, 1, *[-1, -1] * self.hides_rows)

    def square(self):
        return self.g.Concat(*(extent(self.g, x, [1]) for x in (self.queries, self.keys)), axis=0)

    def triangle(self):
        g, dtype = self.g, self.g.pick(bool, np.float32, np.int64)
        lower = g.Trilu(g.Expand(g.constant(1, dtype), self.square()), g.constant(self.diagonal()), upper=0)
        return lower if dtype is bool else cast(g, lower, bool)

    def compared(self):
        g = self.g
        row, column = unsqueeze(g, positions(g, self.queries, 1), [1]), positions(g, self.keys, 1)
        if shift := self.diagonal():
            row = g.Add(row, g.constant(shift))
        keep = g.LessOrEqual(column, row) if g.chance(0.5) else g.Not(g.Greater(column, row))
        return g.And(keep, g.Less(g.Sub(row, column), g.constant(5))) if self.hides_rows and g.chance(0.3) else keep

    def stored(self):
        shape = self.g.width(self.queries, 1), self.g.width(self.keys, 1)
        return self.g.constant(np.tri(*shape, self.diagonal()) if self.g.chance(0.6) else self.scattered(shape), bool)

    def given(self, convert=lambda keep: keep):
        sizes = self.g.pick([self.batch, 1], [1, 1], []) + [self.rows, self.columns]
        return self.g.input(sizes, lambda shape: convert(self.scattered(shape)))

    def keep(self):
        """True for the keys that count."""
        forms = [self.padding, self.padding, self.given, self.stored]
        forms += [self.lengths, self.compared, self.compared] * (self.g.opset > 11)
        forms += [self.triangle] * 2 * (self.g.opset > 13)
        keep = self.g.pick(*forms)()
        return self.g.And(keep, self.g.pick(*forms)()) if self.g.chance(0.2) else keep

    def additive(self):
        g, fill = self.g, self.fill(is_added=True)
        form = g.pick("where", "where", "product", "input", "triangle")
        if form == "input":
            return self.given(lambda keep: np.where(keep, 0, fill).astype(g.dtype))
        if form == "triangle" and g.opset > 13:
            return g.Trilu(g.Expand(g.real(fill), self.square()), g.constant(self.diagonal() + 1))
        if form == "product" and np.isfinite(fill):
            return g.Mul(g.Sub(g.real(1), cast(g, self.keep(), g.dtype)), g.real(fill))
        return g.Where(self.keep(), g.real(0), g.real(fill))

    def bias(self):
        return self.g.input([self.g.pick(1, self.batch), 1, self.rows, self.columns])

    def apply(self, scores):
        g, form = self.g, self.g.pick(*["add"] * 5, "keep", "keep", "hide", "bias")
        if form in ("add", "bias"):
            terms = [scores, self.additive() if form == "add" else self.bias()]
            return g.Add(*terms[:: g.pick(1, 1, -1)])
        require(g.opset > 8)
        fill = g.real(self.fill(is_added=False))
        return g.Where(self.keep(), scores, fill) if form == "keep" else g.Where(g.Not(self.keep()), fill, scores)
