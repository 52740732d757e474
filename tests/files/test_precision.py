"""--fp16 and --bf16.

ONNX Runtime's CPU provider computes most float16 nodes in float32, which would hide overflow. ONNX's reference
evaluator rounds after every node, so the converted models run there.
"""

import numpy as np
import onnx
import onnx.reference
import pytest
from onnx import TensorProto
from twins import LIMIT, SHAPES, X, assert_computes_the_same, clean, expected, parse, run, save, save_external

RANDOM = np.random.default_rng(0)
W = (RANDOM.normal(size=(32, 32)) / 6).astype(np.float32)
HEADER = "g (float[256, 32] x{}) => (float[256, 32] y)"


def producers(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from producers(attribute.g)


def types_of(path):
    model = onnx.shape_inference.infer_shapes(onnx.load(path), strict_mode=True, check_type=True)
    values = [*model.graph.value_info, *model.graph.input, *model.graph.output]
    return {v.name: v.type.tensor_type.elem_type for v in values} | {
        t.name: t.data_type for t in model.graph.initializer
    }


def evaluate(path, feeds):
    onnx.checker.check_model(path, full_check=True)
    return onnx.reference.ReferenceEvaluator(str(path)).run(None, feeds)[0]


def assert_close(got, want, tolerance=4e-3):
    assert np.abs(got.astype(float) - want).max() <= tolerance * np.abs(want).max()


@pytest.fixture
def convert(cli, tmp_path):
    def converted(model, *flags):
        cli("fit", save(model, tmp_path / "m.onnx"), "-o", tmp_path / "out.onnx", *flags)
        return tmp_path / "out.onnx"

    return converted


def test_needs_no_profile_and_casts_only_at_the_ends(convert):
    out = convert(clean(), "--fp16")
    graph = onnx.load(out).graph
    assert [node.op_type for node in graph.node] == ["Cast", "MatMul", "Relu", "MatMul", "Cast"]
    assert graph.input == clean().graph.input and graph.output == clean().graph.output
    assert types_of(out)["up"] == types_of(out)["h"] == TensorProto.FLOAT16
    assert_close(evaluate(out, {"x": X}), expected())


def test_converts_and_fits(convert):
    assert_close(run(convert(clean(), "--fp16", *SHAPES, LIMIT), {"x": X})[0], expected())


def test_converts_inputs_and_outputs_on_request(convert):
    out = convert(clean(), "--fp16", "--convert-io")
    assert set(types_of(out).values()) == {TensorProto.FLOAT16} and {"x", "y"} < set(types_of(out))
    assert_close(evaluate(out, {"x": X.astype(np.float16)}), expected())


def test_bfloat16(convert):
    out = convert(clean(), "--bf16")
    assert types_of(out)["up"] == TensorProto.BFLOAT16
    assert_close(evaluate(out, {"x": X}), expected(), 3e-2)


@pytest.mark.parametrize("keep", ["--keep-nodes=h", "--keep-nodes=u*", "--keep-nodes=*/first"])
def test_keeps_named_nodes(convert, keep):
    model = clean()
    model.graph.node[0].name = "block/first"
    types = types_of(convert(model, "--fp16", keep))
    assert (types["up"], types["down"]) == (TensorProto.FLOAT, TensorProto.FLOAT16)


def test_keeps_operator_types(convert):
    assert_computes_the_same(convert(clean(), "--fp16", "--keep-ops=MatMul,Relu"))


# Each has a product `h` that must be converted, and something that would go wrong in float16.
HAZARDS = {
    "variance": """<float k = {900.0}, float two = {2.0}, float eps = {1e-6}> {
        h = MatMul(x, w)  big = Mul(h, k)  sq = Pow(big, two)  var = ReduceMean<axes = [1]>(sq)  v = Add(var, eps)
        std = Sqrt(v)  inverse = Reciprocal(std)  n = Mul(big, inverse)  y = MatMul(n, w) }""",
    "tiny_epsilon": """<float zero = {0.0}, float eps = {1e-12}> {
        h = MatMul(x, w)  none = Mul(h, zero)  v = Add(none, eps)  y = Log(v) }""",
    "sum_over_count": """<float k = {50.0}> {
        h = MatMul(x, w)  a = Add(h, k)  sum = ReduceSum(a)  n = Size(a)  f = Cast<to = 1>(n)  m = Div(sum, f)
        y = Add(m, h) }""",
    "large_scale": "<float k = {1e6}> { h = MatMul(x, w)  a = Mul(h, k)  y = Div(a, k) }",
    "exponential": """<float k = {4.0}, int64[1] axes = {1}> {
        h = MatMul(x, w)  a = Mul(h, k)  e = Exp(a)  s = ReduceSum(e, axes)  p = Div(e, s)  y = Add(p, h) }""",
    "phases": """<float k = {999.0}> { h = MatMul(x, w)  a = Mul(x, k)  s = Sin(a)  y = Add(s, h) }""",
    "running_sum": """<int64 n = {600}, bool go = {1}> {
        h = MatMul(x, w)
        y = Loop(n, go, h) <body = b (int64 i, bool c, float[256, 32] s) => (bool c2, float[256, 32] s2) {
            c2 = Identity(c)  s2 = Add(s, h) }> }""",
}


@pytest.mark.parametrize("name", HAZARDS)
def test_what_would_overflow_or_vanish_stays_in_float32(convert, tmp_path, name):
    out = convert(parse(HEADER.format("") + HAZARDS[name], w=W), "--fp16")
    assert types_of(out)["h"] == types_of(out)["w"] == TensorProto.FLOAT16
    assert_close(evaluate(out, {"x": X}), run(tmp_path / "m.onnx", {"x": X})[0])


def test_timestep_embeddings_and_shape_arithmetic_stay_in_float32(convert, tmp_path):
    text = """g (float[N, 32] x, int64[1] t) => (float[N, 32] y) {
        f = Cast<to = 1>(t)  phase = Mul(f, frequencies)  s = Sin(phase)  e = MatMul(s, w)  a = Add(x, e)
        shape = Shape(a)  real = Cast<to = 1>(shape)  whole = Floor(real)  back = Cast<to = 7>(whole)
        y = Reshape(a, back) }"""
    out = convert(parse(text, w=W, frequencies=np.geomspace(1, 1e-4, 32, dtype=np.float32)), "--fp16")
    feeds = {"x": np.resize(X, (2049, 32)), "t": np.array([981])}
    assert types_of(out)["a"] == TensorProto.FLOAT16
    assert_close(evaluate(out, feeds), run(tmp_path / "m.onnx", feeds)[0])


@pytest.mark.parametrize(
    "masking",
    [
        "f = Cast<to = 1>(hidden)  mask = Mul(f, least)  masked = Add(h, mask)",
        "masked = Where(hidden, least, h)",
    ],
)
def test_masks_stay_finite(convert, tmp_path, masking):
    body = f"<float least = {{-3.4028234e38}}> {{ h = MatMul(x, w)  {masking}  y = Softmax(masked) }}"
    out = convert(parse(HEADER.format(", bool[256, 32] hidden") + body, w=W), "--fp16")
    feeds = {"x": X, "hidden": RANDOM.random(X.shape) < 0.5}
    feeds["hidden"][0] = True
    assert types_of(out)["h"] == TensorProto.FLOAT16
    assert_close(evaluate(out, feeds), run(tmp_path / "m.onnx", feeds)[0])


ATTENTION_MASKS = {
    "an input": "m = Add(s, bias)",
    "stacked": "b = Where(hidden, low, zero)  m1 = Add(s, b)  m2 = Add(m1, b)  m = Add(m2, b)",
    "a fill": "m = Where(hidden, low, s)",
}


@pytest.mark.parametrize("masking", ATTENTION_MASKS)
def test_attention_is_narrow_and_a_row_that_is_all_masked_is_still_even(convert, tmp_path, masking):
    body = f"""<float low = {{-1e9}}, float zero = {{0}}> {{ h = MatMul(x, w)  t = Transpose(h)  s = MatMul(x, t)
        {ATTENTION_MASKS[masking]}  p = Softmax(m)  y = MatMul(p, h) }}"""
    model = parse(HEADER.format(", bool[256, 256] hidden, float[256, 256] bias") + body, w=W / 4)
    out = convert(model, "--fp16")
    hidden = np.triu(np.ones((256, 256), bool))
    feeds = {"x": X, "hidden": hidden, "bias": np.where(hidden, np.finfo(np.float32).min, np.float32(0))}
    (softmax,) = (node for node in onnx.load(out).graph.node if node.op_type == "Softmax")
    assert types_of(out)[softmax.input[0]] == TensorProto.FLOAT16
    assert_close(evaluate(out, feeds), run(tmp_path / "m.onnx", feeds)[0], 1e-2)


@pytest.mark.parametrize("loudness", [1e-4, 1, 32768])
def test_a_spectrum_stays_in_float32_until_its_logarithm(convert, tmp_path, loudness):
    text = f"""g (float[1, 1, 4096] audio) => (float[1, 7, 16] y)
        <float k = {{{loudness:f}}}, float floor = {{1e-20}}> {{
        a = Mul(audio, k)  re = Conv<strides = [512]>(a, cos)  im = Conv<strides = [512]>(a, sin)
        r2 = Mul(re, re)  i2 = Mul(im, im)  power = Add(r2, i2)  t = Transpose<perm = [0, 2, 1]>(power)
        bands = MatMul(t, filters)  c = Max(bands, floor)  log = Log(c)
        u = Tanh(log)  h = MatMul(u, w)  y = Add(h, log) }}"""
    angles = 2 * np.pi * np.arange(32)[:, None, None] * np.arange(1024) / 64
    cos, sin = ((wave(angles) * np.hanning(1024)).astype(np.float32) for wave in (np.cos, np.sin))
    filters = np.repeat(np.eye(16, dtype=np.float32), 2, 0)
    out = convert(parse(text, cos=cos, sin=sin, filters=filters, w=W[:16, :16]), "--fp16")
    tone = np.sin(2 * np.pi * np.arange(4096) / 16) + 1e-4 * RANDOM.normal(size=4096)
    feeds = {"audio": tone.astype(np.float32)[None, None]}
    assert types_of(out)["h"] == TensorProto.FLOAT16
    assert_close(evaluate(out, feeds), run(tmp_path / "m.onnx", feeds)[0], 1e-2)


# As in T5, whose feed-forward layers give over 65,504.
RESIDUAL = """<float eps = {1e-6}> { h = MatMul(x, w)  r = Relu(h)  f = MatMul(r, strong)  s = Add(h, f)  sq = Mul(s, s)
    v = ReduceMean<axes = [-1]>(sq)  e = Add(v, eps)  d = Sqrt(e)  n = Div(s, d)  o = MatMul(n, w)  y = Tanh(o) }"""


@pytest.mark.parametrize("columns", [slice(None), slice(3, 4)], ids=["all", "one"])
def test_weights_that_drive_a_value_past_the_range_keep_it_in_float32(convert, tmp_path, columns):
    strong = W.copy()
    strong[:, columns] = np.abs(strong[:, columns]) * 5e4  # of one sign, so that no sum cancels
    out = convert(parse(HEADER.format("") + RESIDUAL, w=W, strong=strong), "--fp16")
    assert [types_of(out)[name] for name in "hfso"] == [
        TensorProto.FLOAT16,
        *[TensorProto.FLOAT] * 2,
        TensorProto.FLOAT16,
    ]
    assert_close(evaluate(out, {"x": X}), run(tmp_path / "m.onnx", {"x": X})[0], 1e-2)


def test_a_sample_of_inputs_shows_what_the_weights_alone_do_not(cli, convert, tmp_path):
    model, feeds = parse(HEADER.format("") + RESIDUAL, w=W, strong=W * 50), {"x": X * 1000}
    assert types_of(convert(model, "--fp16"))["f"] == TensorProto.FLOAT16
    np.savez(tmp_path / "sample.npz", **feeds)
    out = convert(model, "--fp16", "--inputs", tmp_path / "sample.npz")
    assert [types_of(out)[name] for name in "hfo"] == [TensorProto.FLOAT16, TensorProto.FLOAT, TensorProto.FLOAT16]
    assert_close(evaluate(out, feeds), run(tmp_path / "m.onnx", feeds)[0], 1e-2)
    assert not cli.json("fit", tmp_path / "m.onnx", "-o", tmp_path / "o.onnx", "--inputs", tmp_path / "sample.npz")[
        "rewrites"
    ]


def test_an_input_far_from_zero_is_centred_in_float32(convert, tmp_path):
    body = "<float mean = {1000.0}> { d = Sub(x, mean)  y = MatMul(d, w) }"
    out = convert(parse(HEADER.format("") + body, w=W), "--fp16")
    assert types_of(out)["w"] == TensorProto.FLOAT16
    assert_close(evaluate(out, {"x": X + 1000}), run(tmp_path / "m.onnx", {"x": X + 1000})[0])


def test_a_weight_that_overflows_stays_in_float32(convert):
    large = np.full((32, 999), 1e5, np.float32)
    text = "g (float[1, 32] x) => (float[1, 999] y) { h = MatMul(x, w)  y = MatMul(h, large) }"
    types = types_of(convert(parse(text, w=W, large=large), "--fp16"))
    assert (types["w"], types["large"]) == (TensorProto.FLOAT16, TensorProto.FLOAT)


def test_redundant_casts_go(convert):
    body = """{ h = MatMul(x, w)  a = Cast<to = 1>(h)  b = Cast<to = 10>(a)  c = Relu(b)  d = Cast<to = 1>(c)
        y = MatMul(d, w) }"""
    out = convert(parse(HEADER.format("") + body, w=W), "--fp16")
    assert [node.op_type for node in onnx.load(out).graph.node] == ["Cast", "MatMul", "Relu", "MatMul", "Cast"]
    assert_close(evaluate(out, {"x": X}), np.maximum(X @ W, 0) @ W)


def test_subgraphs_with_external_constants(cli, tmp_path):
    body = """{ h = MatMul(x, w)  y = If(c) <
        then_branch = t () => (float[256, 32] a) { inner = Constant<value_float = 0.0>()  a = MatMul(h, inner) },
        else_branch = e () => (float[256, 32] b) { b = Exp(h) }> }"""
    model = parse(HEADER.format(", bool c") + body, w=W)
    constant = next(node for node in producers(model.graph) if node.op_type == "Constant")
    constant.attribute[0].CopyFrom(onnx.helper.make_attribute("value", onnx.numpy_helper.from_array(W.T)))
    path = save_external(model, tmp_path / "m.onnx", convert_attribute=True)
    assert cli.json("fit", path, "-o", tmp_path / "out.onnx", "--fp16")["weight_bytes"] == W.nbytes
    for taken in (True, False):
        feeds = {"x": X, "c": np.array(taken)}
        assert_close(run(tmp_path / "out.onnx", feeds)[0], X @ W @ W.T if taken else np.exp(X @ W))


def test_quantised_operators_keep_their_neighbours(convert):
    body = """<float s = {0.05}, int8 z = {0}> {
        q = QuantizeLinear(x, s, z)  d = DequantizeLinear(q, s, z)  v = DequantizeLinear(packed, s, z)
        m = MatMul(d, v)  r = Relu(m)  q2 = QuantizeLinear(r, s, z)  d2 = DequantizeLinear(q2, s, z)
        t = Tanh(d2)  y = MatMul(t, w) }"""
    out = convert(parse(HEADER.format("") + body, w=W, packed=(W * 20).astype(np.int8)), "--fp16")
    ops = [node.op_type for node in onnx.load(out).graph.node]
    assert ops[ops.index("Tanh") :] == ["Tanh", "Cast", "MatMul", "Cast"] and ops.count("Cast") == 2
