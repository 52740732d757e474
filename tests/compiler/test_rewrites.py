"""Each remedy on small graphs, with the traps that would make it silently wrong."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from dry_run import largest_tensors


class Fitted:
    """Fits a graph in ONNX's text syntax. Each axis with a name runs from 1 to its entry in `most`."""

    def __init__(self, cli, folder, text, most, *flags, opset=18, status=0):
        model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}]> {text}')
        self.original, self.path, self.inputs = folder / "original.onnx", folder / "fitted.onnx", model.graph.input
        self.most = most
        onnx.save(model, self.original)
        ends = {"min": dict.fromkeys(most, 1), "max": most}
        profile = [
            f"--{end}Shapes=" + ",".join(f"{n}:{'x'.join(map(str, s))}" for n, s in self.shapes(sizes).items())
            for end, sizes in ends.items()
        ]
        arguments = ["fit", self.original, "-o", self.path, *profile, *flags]
        if status:
            self.error = cli(*arguments, status=status).stderr
            return
        report = cli.json(*arguments)
        self.rewrites, self.warnings = report["rewrites"], report["warnings"]
        self.kinds = {rewrite["kind"] for rewrite in self.rewrites}
        self.ops = [node.op_type for node in onnx.load(self.path).graph.node]

    def shapes(self, sizes):
        return {
            i.name: tuple(d.dim_value or sizes[d.dim_param] for d in i.type.tensor_type.shape.dim) for i in self.inputs
        }

    def largest(self):
        return largest_tensors(str(self.path), self.shapes(self.most))[0].elements

    def run(self, path, shapes):
        random, feeds = np.random.default_rng(0), {}
        for value in self.inputs:
            data = random.normal(size=shapes[value.name]).astype(np.float32)
            feeds[value.name] = data > -0.5 if value.type.tensor_type.elem_type == onnx.TensorProto.BOOL else data
        return onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"]).run(None, feeds)

    def agrees_at(self, shapes):
        for want, got in zip(self.run(self.original, shapes), self.run(self.path, shapes), strict=True):
            np.testing.assert_allclose(got, want, rtol=1e-4, atol=2e-5)

    def agrees(self):
        for sizes in (dict.fromkeys(self.most, 1), {k: n // 2 + 1 for k, n in self.most.items()}, self.most):
            self.agrees_at(self.shapes(sizes))


@pytest.fixture
def fit(cli, tmp_path):
    return lambda *arguments, **options: Fitted(cli, tmp_path, *arguments, **options)


# Budgets of a few KiB need a runtime that takes nothing but its tensors.
PLAIN_RUNTIME = "--target", Path(__file__).parents[1] / "plain_runtime.json"
HEADS = "float[B,2,S,8] q, float[B,2,T,8] k, float[B,2,T,8] v"
LENGTHS = {"B": 2, "S": 70, "T": 90}
CONSTANTS = "float c = {0.4}, float zero = {0}, float low = {-inf}, int64 one = {1}, int64[3] fold = {-1,0,0}"
SCORES = "t = Transpose<perm=[0,1,3,2]>(k) s = MatMul(q, t)"
MIX = "p = Softmax(m) y = MatMul(p, v)"


def attention(body, inputs="", rank=4):
    return f"g ({HEADS}{inputs}) => (float[{','.join('?' * rank)}] y) <{CONSTANTS}> {{ {body} }}"


PLAIN = {
    "scale after": f"{SCORES} m = Mul(s, c) {MIX}",
    "scale split": f"a = Mul(q, c) t = Transpose<perm=[0,1,3,2]>(k) b = Div(t, c) m = MatMul(a, b) {MIX}",
    "scale from Shape": f"{SCORES} d = Shape<start=3>(q) f = Cast<to=1>(d) r = Sqrt(f) m = Div(s, r) {MIX}",
    "casts": f"{SCORES} m = Cast<to=11>(s) w = Softmax(m) p = Cast<to=1>(w) y = MatMul(p, v)",
    "einsum": 'm = Einsum<equation="bhjd,bhid->bhij">(k, q) p = Softmax(m) '
    'y = Einsum<equation="bhjd,bhij->dibh">(v, p)',
    "operator": "y = Attention(q, k, v)",
}
MASKED = {
    "additive": (f"{SCORES} m = Add(mask, s) {MIX}", ", float[B,1,S,T] mask"),
    "boolean": (
        f"{SCORES} m = Where(mask, s, low) w = Softmax(m) n = IsNaN(w) p = Where(n, zero, w) y = MatMul(p, v)",
        ", bool[B,1,1,T] mask",
    ),
    "causal": (f"{SCORES} d = Shape(s) e = Expand(low, d) u = Trilu(e, one) m = Add(s, u) {MIX}", ""),
    "causal, one key more": (
        f"{SCORES} d = Shape(s) e = Expand(low, d) two = Add(one, one) u = Trilu(e, two) m = Add(s, u) {MIX}",
        "",
    ),
}


@pytest.mark.parametrize("form", PLAIN)
def test_attention_is_recognised_by_its_meaning(fit, form):
    fitted = fit(attention(PLAIN[form]), LENGTHS, "--target", "ort-cpu", opset=23)
    assert fitted.ops.count("MultiHeadAttention") == 1 and "Softmax" not in fitted.ops
    fitted.agrees()


@pytest.mark.parametrize("form", MASKED)
@pytest.mark.parametrize("flags", [["--target", "ort-cpu"], ["--kernels"]])
def test_masked_attention_fits_whether_or_not_it_is_fused(fit, form, flags):
    fitted = fit(attention(*MASKED[form]), LENGTHS, "--max-elements", 13000, *flags)
    assert ("attention" in fitted.kinds) == ("--kernels" in flags)
    assert fitted.largest() <= 13000
    fitted.agrees()


def test_a_softmax_over_the_queries_is_not_attention(fit):
    fitted = fit(
        attention(f"{SCORES} p = Softmax<axis=2>(s) y = MatMul(p, v)"),
        LENGTHS,
        "--target",
        "ort-cpu",
        "--max-elements",
        4000,
    )
    assert fitted.kinds == {"tiles"}
    fitted.agrees()


def test_tensorrt_gets_attention_cut_only_as_far_as_it_must_be(fit):
    fitted = fit(attention(PLAIN["scale after"]), {"B": 2, "S": 30000, "T": 30000}, "--target", "tensorrt-10.3")
    assert fitted.ops.count("Softmax") == 2


def pairs(body):
    centres = ",".join(f"{np.sin(i):.3f}" for i in range(54))
    return f"""g (float[N,1,6,P] x, float[N,9,1,P] z) => (float[?,?,?] y)
               <int64[1] last = {{3}}, float[1,9,6,1] c = {{{centres}}}> {{ a = Sigmoid(z) d = Sub(x, c) {body} }}"""


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        ("m = Mul(d, a) y = ReduceSum<keepdims=0>(m, last)", "algebra"),
        ("n = Neg(d) m = Mul(a, n) y = ReduceMean<keepdims=0>(m, last)", "algebra"),
        ("y = ReduceSum<keepdims=0>(d, last)", "algebra"),  # c is summed over an axis that it lacks
        ("m = Mul(x, z) y = ReduceSum<keepdims=0>(m, last)", "algebra"),
        ("m = Mul(d, d) y = ReduceSum<keepdims=0>(m, last)", "tiles"),  # multiplied out, it would cancel
    ],
)
def test_sums_over_broadcasts(fit, body, kind):
    fitted = fit(pairs(body), {"N": 3, "P": 50}, "--max-elements", 1400)
    assert fitted.kinds == {kind}
    fitted.agrees()


def test_exact_only_reorders_no_sum(fit):
    fitted = fit(
        pairs("m = Mul(d, a) y = ReduceSum<keepdims=0>(m, last)"),
        {"N": 3, "P": 50},
        "--max-elements",
        1400,
        "--exact-only",
    )
    assert {rewrite["numerics"] for rewrite in fitted.rewrites} == {"same arithmetic"}
    fitted.agrees()


@pytest.mark.parametrize("read", ["y = Slice(t, from, to, axis)", "y = Gather<axis=2>(t, from)"])
def test_only_what_is_read_is_computed(fit, read):
    text = f"""g (float[1,2,L] x, float[64,2,5] w, float[64,64,3] u) => (float[?,?,?] y)
               <int64[1] from = {{-1}}, int64[1] to = {{9223372036854775807}}, int64[1] axis = {{2}}>
               {{ a = Conv<pads=[2,2], strides=[2]>(x, w) b = Conv<pads=[1,1]>(a, u) t = Tanh(b) {read} }}"""
    fitted = fit(text, {"L": 999}, "--max-elements", 16000)
    assert fitted.kinds == {"selection"} and fitted.largest() < 500
    fitted.agrees()


@pytest.mark.parametrize(
    "columns", ["Add(n, n) m = Sub(twice, one)", "Identity(n) m = Identity(n)"], ids=["whole", "spilling"]
)
def test_rows_that_a_reshape_skews_are_cut(fit, columns):
    """The relative shift, over 2n-1 positions as in Conformer, and over n as in Transformer-XL."""
    text = f"""g (float[N,1] x) => (float[?,?] y)
               <int64[1] zero = {{0}}, int64[1] one = {{1}}, int64[1] open = {{-1}},
                int64[1] far = {{9223372036854775807}}, int64[4] pads = {{0,1,0,0}},
                int64 from = {{0}}, int64 by = {{1}}>
               {{ n = Shape<end=1>(x) twice = {columns} to = Squeeze(m) r = Range(from, to, by) f = Cast<to=1>(r)
                  a = Sin(f) s = Mul(x, a) p = Pad(s, pads) tall = Concat<axis=0>(open, n) t = Reshape(p, tall)
                  u = Slice(t, one, far, zero) wide = Concat<axis=0>(n, open) w = Reshape(u, wide)
                  z = Slice(w, zero, n, one) y = MatMul(z, x) }}"""
    fitted = fit(text, {"N": 61}, "--max-elements", 900)
    assert "GatherElements" in fitted.ops and fitted.largest() <= 900
    fitted.agrees()


@pytest.mark.parametrize(("fill", "is_cut"), [(0, True), (2, False)])
def test_rows_that_are_skewed_through_padding_are_cut(fit, fill, is_cut):
    """From distances to keys and back, as in VITS. The way back reads the padding of the row before."""
    text = f"""g (float[2,N,1] x) => (float[2,?,1] y)
               <int64[1] zero = {{0}}, int64[1] one = {{1}}, int64[1] two = {{2}}, int64[1] last = {{-1}},
                int64[2] flat = {{2,-1}}, int64[2] column = {{0,1}}, int64[2] axes = {{1,2}},
                int64 from = {{0}}, int64 by = {{1}}, float fill = {{{fill}}}>
               {{ n = Shape<start=1, end=2>(x) less = Sub(n, one) more = Add(n, one) m = Add(n, less) even = Add(n, n)
                  to = Squeeze(m) r = Range(from, to, by) f = Cast<to=1>(r) a = Sin(f) s = Mul(x, a)
                  after = Concat<axis=0>(zero, less) before = Concat<axis=0>(n, zero)
                  p = Pad(s, column, , last) q = Reshape(p, flat) t = Pad(q, after, , last)
                  tall = Concat<axis=0>(two, more, m) u = Reshape(t, tall) ends = Concat<axis=0>(n, m)
                  keys = Slice(u, after, ends, axes) w = Softmax(keys)
                  b = Pad(w, after, fill, last) c = Reshape(b, flat) d = Pad(c, before, , last)
                  wide = Concat<axis=0>(two, n, even) e = Reshape(d, wide) z = Slice(e, one, even, two)
                  v = Unsqueeze(a, one) y = MatMul(z, v) }}"""
    if not is_cut:
        assert "over the limit" in fit(text, {"N": 61}, "--max-elements", 2000, status=1).error
        return
    fitted = fit(text, {"N": 61}, "--max-elements", 2000)
    assert fitted.largest() <= 2000
    fitted.agrees()


def test_a_split_is_cut_along_its_own_axis(fit):
    text = """g (float[1] x) => (float[1] y) <int64 from = {0}, int64 to = {6000}, int64 by = {1}>
              { r = Range(from, to, by) f = Cast<to=1>(r) m = Mul(f, x) s = Sin(m) a, b = Split<num_outputs=2>(s)
                d = Mul(a, b) y = ReduceMax(d) }"""
    fitted = fit(text, {}, "--max-elements", 1000)
    assert fitted.largest() <= 1000
    fitted.agrees()


WITHOUT_SLICES = {
    "Resize": """g (float[1,1,5,5] x) => (float[?,?,?,?] y) <int64[4] to = {1,1,97,89}>
                 { r = Resize<mode="linear", coordinate_transformation_mode="align_corners">(x, , , to)
                   s = Sin(r) y = ReduceMax(s) }""",
    "Tile": """g (float[7] x) => (float[1] y) <int64[1] often = {999}>
               { t = Tile(x, often) s = Sin(t) y = ReduceMax(s) }""",
    "Concat": """g (float[800] x, float[800] z) => (float[1] y)
                 { c = Concat<axis=0>(x, z, x, z) s = Sin(c) y = ReduceMax(s) }""",
    "Slice": """g (float[3000] x) => (float[1] y) <int64[1] from = {-1}, int64[1] to = {0}>
                { r = Slice(x, from, to, to, from) s = Sin(r) y = ReduceMax(s) }""",
    "Range": """g (float[1] x) => (float[1] y) <int64 from = {0}, int64 to = {6000}, int64 by = {1}>
                { r = Range(from, to, by) f = Cast<to=1>(r) m = Mul(f, x) s = Sin(m) y = ReduceMax(s) }""",
    "Trilu": """g (float[1,1] x) => (float[1,1] y) <int64[2] to = {97,89}>
                { e = Expand(x, to) t = Trilu(e) s = Sin(t) y = ReduceSum(s) }""",
    "EyeLike": """g (float[1,1] x) => (float[1,1] y) <int64[2] to = {97,89}>
                  { e = Expand(x, to) t = EyeLike(e) m = Mul(t, x) s = Sin(m) y = ReduceSum(s) }""",
    "weights": f"""g (float[2,1] x) => (float[1,1] y) <float[1,900] w = {{{",".join(map(str, range(900)))}}}>
                   {{ n = Neg(w) m = MatMul(x, n) s = Sin(m) y = ReduceMax(s) }}""",
}


@pytest.mark.parametrize("source", WITHOUT_SLICES)
def test_tiles_that_slice_no_stored_value_still_wait_their_turn(fit, source):
    fitted = fit(WITHOUT_SLICES[source], {}, "--max-elements", 880)
    tiles_before, turns = {}, []
    for node in onnx.load(fitted.path).graph.node:
        turn = max((tiles_before.get(name, 0) for name in node.input), default=0)
        if node.op_type == "Sin":
            turns.append(turn)
            turn += 1
        tiles_before.update(dict.fromkeys(node.output, turn))
    assert len(turns) > 2 and turns == list(range(len(turns)))
    fitted.agrees()


def test_a_value_that_is_needed_whole_is_not_computed_again_in_part(fit):
    text = """g (float[1,2,L] x, float[64,2,1] w) => (float[?,?,?] y, float[?,?,?] z)
              <int64[1] from = {0}, int64[3] often = {1,8,1}>
              { a = Conv(x, w) b = Sigmoid(a) t = Tile(b, often) y = Gather<axis=2>(t, from) z = ReduceMax(b) }"""
    fitted = fit(text, {"L": 999}, "--memory", "1MiB", *PLAIN_RUNTIME)
    assert fitted.kinds == {"selection"} and fitted.ops.count("Sigmoid") == 1
    fitted.agrees()


def test_a_batch_is_cut_first_and_then_what_is_still_too_large(fit):
    layer = (
        "t{i} = Transpose<perm=[0,2,1]>(x{i}) s{i} = MatMul(x{i}, t{i}) p{i} = Softmax(s{i}) x{j} = MatMul(p{i}, x{i})"
    )
    layers = " ".join(layer.format(i=i, j=i + 1) for i in range(3))
    text = f"""g (float[B,S,1] x, float[1,32] w) => (float[?,?,?] y) <int64[1] last = {{2}}>
               {{ m = MatMul(x, w) x0 = Tanh(m) {layers} y = ReduceMax(x3, last) }}"""
    fitted = fit(text, {"B": 8, "S": 128}, "--memory", "120KiB", *PLAIN_RUNTIME)
    assert "along B" in fitted.rewrites[0]["description"] and len(fitted.rewrites) > 1
    fitted.agrees()


def deep_masked_network(heads):
    layer = """t{i} = Transpose<perm=[0,1,3,2]>(x{i}) s{i} = MatMul(x{i}, t{i}) bias{i} = Where(mask, c, c)
               m{i} = Add(s{i}, bias{i}) p{i} = Softmax(m{i}) a{i} = MatMul(p{i}, x{i}) x{j} = Mean(a{i}, x{i})"""
    layers = " ".join(layer.format(i=i, j=i + 1) for i in range(70))
    return f"""g (float[B,{heads},32,32] x) => (float[?,?,?,?] y)
               <int64[1] last = {{3}}, int64[3] rest = {{1,32,32}}, float c = {{0.5}}, bool yes = {{1}}>
               {{ x0 = Tanh(x) batch = Shape<end=1>(x) size = Concat<axis=0>(batch, rest) mask = Expand(yes, size)
                  {layers} y = ReduceMax(x70, last) }}"""


def test_masks_made_from_the_size_of_a_batch_are_cut_with_it(fit):
    fitted = fit(deep_masked_network(128), {"B": 8}, "--memory", "7MiB", *PLAIN_RUNTIME)
    (rewrite,) = fitted.rewrites
    assert "along B" in rewrite["description"]
    fitted.agrees()


def test_a_deep_network_is_not_divided_where_its_input_leaves_no_room(fit):
    fit(deep_masked_network(64), {"B": 1}, "--memory", "800KiB", *PLAIN_RUNTIME).agrees()


def test_empty_tiles_pass_a_reshape_that_cannot_say_zero(fit):
    text = """g (float[1,1,H,W] x, float[8,1,3,3] w, float[2] s, float[2] b) => (float[?,?,?,?] y)
              <int64[3] view = {0,2,-1}>
              { c = Conv<pads=[1,1,1,1]>(x, w) d = Shape(c) v = Reshape(c, view)
                n = InstanceNormalization<epsilon=0.5>(v, s, b) r = Reshape(n, d) y = ReduceMax<axes=[1]>(r) }"""
    fit(text, {"H": 12, "W": 12}, "--max-elements", 150, opset=11).agrees()


def test_a_large_resize_is_spelled_as_copies_for_tensorrt(fit):
    text = """g (float[1,2,H,W] x) => (float[?,?,?,?] y) <float[4] scales = {1,1,2,3}>
              { r = Resize<coordinate_transformation_mode="asymmetric", nearest_mode="floor">(x, , scales)
                y = AveragePool<kernel_shape=[5,5], strides=[4,4], pads=[2,2,2,2]>(r) }"""
    fitted = fit(text, {"H": 30, "W": 20}, "--max-elements", 2000, "--target", "tensorrt")
    assert "Resize" not in fitted.ops and fitted.largest() <= 2000
    fitted.agrees()


def test_a_reshape_may_take_its_batch_from_a_namesake(fit):
    text = """g (float[B,6,8] x, float[B,1,1,1] z) => (float[?,?,?,?] y)
              <int64[3] rest = {-1,2,4}, int64[4] often = {1,1,1,9}>
              { b = Shape<end=1>(z) t = Concat<axis=0>(b, rest) r = Reshape(x, t) e = Tile(r, often)
                y = ReduceMax(e) }"""
    fitted = fit(text, {"B": 8}, "--max-elements", 500)
    assert fitted.rewrites[0]["elements_before"] == 8 * 6 * 8 * 9
    fitted.agrees()


def test_thousands_of_tiles_come_with_a_warning(fit):
    text = """g (float[1,1,1200] x, float[1200,1,1] w) => (float[1,1,1] y) { a = Conv(x, w) y = ReduceMax(a) }"""
    assert "1,200 convolutions" in fit(text, {}, "--max-elements", 1200).warnings[0]
    assert fit(text, {}, "--max-elements", 120_000).warnings == []


OUTER = "g (float[A,1] x, float[1,B] z) => (float[?,?] y) <int64[1] last = {{1}}> {{ m = Mul(x, z) {} }}"


def test_a_second_cut_follows_when_one_is_not_enough(fit):
    fitted = fit(OUTER.format("t = Tanh(m) y = ReduceMax(t)"), {"A": 40, "B": 40}, "--max-elements", 30)
    assert len(fitted.rewrites) > 1 and fitted.largest() <= 40
    fitted.agrees()


def test_a_refusal_names_what_blocks_each_cut_and_a_limit_that_works(fit):
    text = OUTER.format("n = MeanVarianceNormalization<axes=[0,1]>(m) y = ReduceMax(n, last)")
    error = fit(text, {"A": 30, "B": 40}, "--max-elements", 500, status=1).error
    assert "axis 1: MeanVarianceNormalization" in error and "--max-elements 1200" in error


def test_exactly_two_to_the_31_is_over_the_limit(fit):
    assert fit(OUTER.format("t = Tanh(m) y = ReduceMax(t, last)"), {"A": 2**16, "B": 2**15}).largest() < 2**31


def test_a_dimension_that_may_be_one_still_broadcasts(fit):
    text = """g (float[A,B,1] x, float[C,1,B] z) => (float[?,?,?] y) <int64[1] last = {2}>
              { m = Mul(x, z) t = Tanh(m) y = ReduceMax(t, last) }"""
    fitted = fit(text, {"A": 8, "B": 12, "C": 8}, "--max-elements", 300)
    for a, c in ((8, 8), (1, 5), (7, 1)):
        fitted.agrees_at({"x": (a, 11, 1), "z": (c, 1, 11)})


def test_outside_the_profile_a_broken_assumption_fails_loudly(fit):
    text = """g (float[A,1] x, float[1,B] z) => (float[?,?] y)
              <int64[1] zero = {0}, int64[1] end = {50}, int64[1] last = {1}>
              { s = Slice(x, zero, end, zero) m = Mul(s, z) t = Tanh(m) y = ReduceMax(t, last) }"""
    fitted = fit(text, {"A": 40, "B": 8}, "--max-elements", 100)
    fitted.agrees_at({"x": (50, 1), "z": (1, 9)})
    with pytest.raises(Exception, match="outside_the_fitted_profile"):
        fitted.run(fitted.path, {"x": (51, 1), "z": (1, 9)})


def test_random_values_are_never_computed_twice(fit):
    text = OUTER.format("r = RandomNormalLike(m) y = ReduceSum(r, last)")
    assert "RandomNormalLike" in fit(text, {"A": 30, "B": 40}, "--max-elements", 500, status=1).error


@pytest.mark.parametrize(
    ("copied", "copies", "merged", "is_in_place"),
    [
        ("2,1,16,8", "2,3,16,8", "6,16,8", True),
        ("1,2,16,8", "3,2,16,8", "6,16,8", True),
        ("2,3,16,1", "2,3,16,8", "6,16,8", False),
        ("2,1,8,16", "2,3,8,16", "6,16,8", False),
    ],
)
def test_repeated_heads_are_read_in_place_only_if_whole_matrices_repeat(fit, copied, copies, merged, is_in_place):
    text = f"""g (float[6,T,1] q, float[1,16] k, float[{copied}] v) => (float[6,T,8] y)
        <int64[4] copies = {{{copies}}}, int64[3] merged = {{{merged}}}> {{
        s = Mul(q, k)  p = Tanh(s)  e = Expand(v, copies)  r = Reshape(e, merged)  y = MatMul(p, r) }}"""
    model = fit(text, {"T": 64}, "--target=ort-cpu", "--max-elements=4000")
    assert ("Expand" not in model.ops) == is_in_place
    assert model.largest() <= 4000
    model.agrees()
