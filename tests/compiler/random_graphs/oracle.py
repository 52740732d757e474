"""Whether a fitted model, under ONNX Runtime's default optimizer, computes what its original does."""

import functools

import numpy as np
import onnx
from onnx import numpy_helper

from .graph import BEYOND, MIN
from .runtime import FAILURES, session

SHAKES = 4  # each is tried in both directions
SHAKE_SIZES = {"float32": 2**-18, "float16": 2**-9, "bfloat16": 2**-7}
CONVERTED_TOLERANCE = 1e-2
REQUANTISED_TOLERANCE = 0.1  # 16 bits tip so many quantisers by a step that a few shakes do not find them all


class Wrong(Exception):
    """The fitted model is at fault."""


class Unsure(Exception):
    """ONNX Runtime's optimizer changes what the original gives, so there is no one right answer."""


def difference(wanted, results, tolerance, slack=None):
    """What is wrong, or None. Errors count against the largest finite value, or 1; `slack` is added to each."""
    for i, (want, got) in enumerate(zip(wanted, results, strict=True)):
        if (want.shape, want.dtype) != (got.shape, got.dtype):
            return f"output {i} is {got.dtype}{list(got.shape)}, not {want.dtype}{list(want.shape)}"
        want, got = want.astype(float), got.astype(float)
        finite = np.isfinite(want) & np.isfinite(got)
        wrong = ~finite & (want != got) & ~(np.isnan(want) & np.isnan(got))
        errors = np.abs(np.where(finite, want, 0) - np.where(finite, got, 0))
        if not wrong.any():
            wrong = errors > tolerance * np.abs(want[finite]).max(initial=1) + (slack[i] if slack else 0)
        if wrong.any():
            worst = errors[wrong].argmax()
            return f"{wrong.sum()} of {wrong.size} wrong, such as {got[wrong][worst]:.4g} for {want[wrong][worst]:.4g}"
    return None


class Oracle:
    def __init__(self, g, model):
        self.g, self.model, self.tolerance = g, model, g.tolerance
        # A few steps of the coarsest type: more than another order of operations moves a value.
        self.shake = max(SHAKE_SIZES[kind] for kind in {"float32", *g.traits} & SHAKE_SIZES.keys())
        plain = session(model)
        self.wanted = [plain.run(None, g.feeds(point)) for point in range(g.points)]

    def allow_for(self, job):
        if job.get("fp16"):
            self.shake = SHAKE_SIZES["float16"]
            # Float16 has no room for a score beside a large fill, so such rows need only be finite.
            self.tolerance = np.inf if "swamped rows" in self.g.traits else max(self.tolerance, CONVERTED_TOLERANCE)
        if "quantised" in self.g.traits and self.shake > SHAKE_SIZES["float32"]:
            self.tolerance = max(self.tolerance, REQUANTISED_TOLERANCE)

    @functools.cached_property
    def optimized(self):
        return session(self.model, optimized=True)

    def shaken(self, seed, size, point):
        """The original's results when its weights and inputs are a little off. Masks are whole numbers, and stay."""
        numbers = np.random.default_rng(seed)

        def shake(array):
            moved = array * (1 + size * numbers.choice([-1, 1], array.shape))
            return np.where(array == np.trunc(array), array, moved).astype(array.dtype)

        model = onnx.ModelProto()
        model.CopyFrom(self.model)
        for weight in model.graph.initializer:
            if weight.name in self.g.inexact:
                weight.CopyFrom(numpy_helper.from_array(shake(numpy_helper.to_array(weight)), weight.name))
        feeds = {name: shake(x) if x.dtype.kind == "f" else x for name, x in self.g.feeds(point).items()}
        return session(model).run(None, feeds)

    def slack(self, point):
        """How far rounding alone moves each element: by a whole step where a quantiser is near a tie."""
        runs = [self.shaken(seed, sign * self.shake, point) for seed in range(SHAKES) for sign in (1, -1)]
        with np.errstate(invalid="ignore"):
            moves = [[np.abs(run[i].astype(float) - want) for run in runs] for i, want in enumerate(self.wanted[point])]
        return [2 * np.nan_to_num(np.max(move, axis=0), posinf=0) for move in moves]

    def second_opinion(self, point):
        try:
            return self.optimized.run(None, self.g.feeds(point))
        except FAILURES as error:
            raise Unsure(f"the optimised original fails: {error}") from error

    def compare(self, results, point):
        wanted = self.wanted[point]
        if not difference(wanted, results, self.tolerance):
            return
        other = self.second_opinion(point)
        if not difference(other, results, self.tolerance):
            return
        slack = self.slack(point)
        found = difference(wanted, results, self.tolerance, slack)
        if not found or not difference(other, results, self.tolerance, slack):
            return
        if disagreement := difference(wanted, other, self.tolerance, slack):
            raise Unsure(f"the optimised original has {disagreement}")
        raise Wrong(f"at point {point}, {found}")

    def check(self, fitted, optimized=True, kernels=False):
        try:
            model = session(fitted, optimized, kernels)
        except FAILURES as error:
            self.second_opinion(MIN)
            raise Wrong(f"it does not load: {error}") from error
        for point in range(self.g.points):
            try:
                results = model.run(None, self.g.feeds(point))
            except FAILURES as error:
                if point == BEYOND:  # outside the profile, failing loudly is allowed
                    continue
                self.second_opinion(point)
                raise Wrong(f"at point {point}, it does not run: {error}") from error
            self.compare(results, point)
