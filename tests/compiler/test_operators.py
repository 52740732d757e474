"""Operators that are opened or welded before they are cut. cut_cases.cpp has those that are cut as they are."""

from functools import partial

import numpy as np
import onnx
import onnxruntime
import pytest

random = np.random.default_rng(0)
WAYS = {
    "unrolled": ("--max-elements=4096", "--target=portable"),
    "stacked": ("--max-elements=4096", "--target=ort-cpu"),
    "sequences": ("--max-elements=4096", "--target=ort-cpu", "--memory=64MiB"),
}


def normal(*shape, scale=1.0):
    return (scale * random.normal(size=shape)).astype(np.float32)


def octets(*shape):
    return random.integers(0, 128, shape, np.uint8)


def mask(*shape):
    """The first key is hidden, as in a text that is padded on the left."""
    return ((random.random(shape) < 0.8) & (np.arange(shape[-1]) > 0)).astype(np.int32)


def run(path, feeds):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"]).run(None, feeds)


def compare(cli, folder, flags, text, weights, requests, opset=18, tolerance=2e-5):
    """Fits a graph for all of `requests`, and compares the results of each with the original's."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1]> {text}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(w), n) for n, w in weights.items())
    original, fitted = folder / "original.onnx", folder / "fitted.onnx"
    onnx.save(model, original)
    shapes = {name: np.array([feeds[name].shape for feeds in requests]) for name in requests[0]}
    profile = [
        f"--{end.__name__}Shapes=" + ",".join(f"{n}:{'x'.join(map(str, end(s, axis=0)))}" for n, s in shapes.items())
        for end in (np.min, np.max)
    ]
    report = cli.json("fit", original, "-o", fitted, *profile, *flags)
    assert {"tiles", "selection"} & {rewrite["kind"] for rewrite in report["rewrites"]}
    for feeds in requests:
        for want, got in zip(run(original, feeds), run(fitted, feeds), strict=True):
            np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance, strict=True)


@pytest.fixture(params=WAYS)
def check(request, cli, tmp_path):
    return partial(compare, cli, tmp_path, WAYS[request.param])


@pytest.mark.parametrize("causal", [0, 1])
@pytest.mark.parametrize("kind", ["ends", "keys", "pairs"])
def test_attention_with_a_padding_mask_is_cut_along_its_queries(check, kind, causal):
    dims, make = {
        "ends": ("b", lambda b, n: np.full(b, n // 2 + 1, np.int32)),
        "keys": ("b,n", mask),
        "pairs": ("b,n,n", lambda b, n: mask(b, n, n)),
    }[kind]
    # A query that sees only hidden keys has scores near -10,000, where a float32 step is 0.001.
    check(
        f"""g (float[b,n,4] x, int32[{dims}] m) => (float[b,n,8] y) {{
          y = com.microsoft.Attention<num_heads=4, unidirectional={causal}, qkv_hidden_sizes=[4,4,8]>(x, w, c, m) }}""",
        {"w": normal(4, 16, scale=0.5), "c": normal(16)},
        [{"x": normal(b, n, 4), "m": make(b, n)} for b, n in ((1, 1), (2, 17), (2, 40))],
        tolerance=1e-3 if causal else 2e-5,
    )


def test_attention_with_a_cache_is_cut_and_still_gives_the_cache(check):
    check(
        """g (float[1,n,4] x, float[2,1,2,p,4] past) => (float[1,n,8] y, float[2,1,2,t,4] present) {
          y, present = com.microsoft.Attention<num_heads=2, unidirectional=1>(x, w, c, , past) }""",
        {"w": normal(4, 24, scale=0.5), "c": normal(24)},
        [{"x": normal(1, n, 4), "past": normal(2, 1, 2, p, 4)} for n, p in ((1, 0), (1, 9), (33, 0), (60, 20))],
    )


def test_multi_head_attention_with_caches_and_a_bias_is_cut(check):
    check(
        """g (float[1,n,8] x, float[1,2,p,4] past, float[1,1,n,t] bias)
          => (float[1,n,8] y, float[1,2,t,4] k, float[1,2,t,4] v) {
          y, k, v = com.microsoft.MultiHeadAttention<num_heads=2, unidirectional=1>(x, x, x, c, , bias, past, past)
        }""",
        {"c": normal(24)},
        [
            {"x": normal(1, n, 8), "past": normal(1, 2, p, 4), "bias": normal(1, 1, n, n + p)}
            for n, p in ((1, 0), (1, 9), (33, 0), (50, 20))
        ],
    )


def test_quantized_attention_is_cut_with_the_range_of_the_whole(check):
    check(
        """g (float[1,n,4] x, int32[1,n] m) => (float[1,n,8] y) {
          q, s, z = DynamicQuantizeLinear(x)
          y = com.microsoft.QAttention<num_heads=2>(q, w, c, s, scales, m, z, zeros) }""",
        {"w": octets(4, 24), "c": normal(24), "scales": abs(normal(24, scale=0.01)), "zeros": octets(24)},
        [{"x": normal(1, n, 4), "m": mask(1, n)} for n in (1, 37, 80)],
    )


@pytest.mark.parametrize("attributes", ["do_rotary=1", "softcap=2.0", "smooth_softmax=1, rotary_interleaved=1"])
@pytest.mark.parametrize("batch", [1, 2])
def test_grouped_attention_serves_prompts_steps_padding_and_buffers(check, attributes, batch):
    def request(rows, tokens, past, room=0, padding=0):
        visible = np.ones((rows, past + tokens), np.int64)
        visible[0, past + tokens - padding :] = 0
        return {"x": normal(rows, tokens, 4), "m": visible, "past": normal(rows, 1, past + room, 16)}

    check(
        f"""g (float[b,n,4] x, int64[b,t] m, float[b,1,p,16] past)
          => (float[b,n,2] y, float[b,1,u,16] k, float[b,1,u,16] v) {{
          seen = ReduceSum(m, one) l = Sub(seen, one) last = Cast<to=6>(l)
          t = Shape<start=1>(m) total = Cast<to=6>(t) qkv = MatMul(x, w)
          a, k, v = com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=1, {attributes}>(
            qkv, , , past, past, last, total, cos, sin)
          y = MatMul(a, o) }}""",
        {"one": [1], "w": normal(4, 64, scale=0.4), "o": normal(32, 2), "cos": normal(96, 8), "sin": normal(96, 8)},
        [
            *(request(1, 1, 0), request(batch, 1, 30), request(1, 2, 0), request(1, 21, 9), request(1, 25, 5, room=55)),
            *(request(batch, 29, 0, padding=20), request(batch, 32, 0, room=64, padding=3)),
            request(1, 32, 64),
            request(batch, 32, 0, room=96),
        ],
        tolerance=1e-4,
    )


@pytest.mark.parametrize(("op", "gates"), [("LSTM", 4), ("GRU", 3)])
def test_a_recurrent_layer_is_cut_along_time(check, op, gates):
    check(
        f"""g (float[n,1,2] x, float[1,1,4] h) => (float[n,1,1,4] y, float[1,1,4] last) {{
          wide = MatMul(x, up) y, last = {op}<hidden_size=4>(wide, w, r, , , h) }}""",
        {"up": normal(2, 64), "w": normal(1, 4 * gates, 64, scale=0.05), "r": normal(1, 4 * gates, 4) / 2},
        [{"x": normal(n, 1, 2), "h": normal(1, 1, 4)} for n in (1, 3, 157, 400)],
    )


@pytest.mark.parametrize(("direction", "count", "budget"), [("reverse", 1, 28), ("bidirectional", 2, 48)])
def test_a_layer_that_runs_backward_holds_the_gates_of_one_tile(cli, tmp_path, direction, count, budget):
    """Uncut, the gates alone take 20 MiB in each direction, and the result 5."""
    compare(
        cli,
        tmp_path,
        ("--target=ort-cpu", f"--memory={budget}MiB"),
        f"""g (float[n,1,2] x, float[{count},1,64] h) => (float[n,{count},1,1] y, float[{count},1,64] cell) {{
          all, last, cell = LSTM<hidden_size=64, direction="{direction}">(x, w, r, b, , h, h) y = MatMul(all, o) }}""",
        {"w": normal(count, 256, 2), "r": normal(count, 256, 64) / 16, "b": normal(count, 512), "o": normal(64, 1)},
        [{"x": normal(n, 1, 2), "h": normal(count, 1, 64)} for n in (1, 157, 20480)],
    )


def test_a_window_after_a_recurrent_layer_reads_true_neighbours(check):
    check(
        """g (float[n,1,2] x) => (float[1,1,n] y) {
          wide = MatMul(x, up) h = GRU<hidden_size=4>(wide, w, r) s = Squeeze(h, one) t = Transpose<perm=[1,2,0]>(s)
          c = Conv<pads=[2,2]>(t, filters) y = ReduceMax(c, one) }""",
        {"up": normal(2, 64), "w": normal(1, 12, 64, scale=0.05), "r": normal(1, 12, 4) / 2, "one": [1]}
        | {"filters": normal(64, 4, 5)},
        [{"x": normal(n, 1, 2)} for n in (1, 157, 400)],
    )


@pytest.mark.parametrize("shift", [-9.0, 0.0, 9.0])
def test_dynamic_quantization_gives_the_same_integers(check, shift):
    check(
        """g (float[n,1] x) => (int32[n,3] y, float scale, uint8 zero, float[n,3] z) {
          h = Mul(x, up) s = Add(h, shift) q, scale, zero = DynamicQuantizeLinear(s) y = MatMulInteger(q, w, zero)
          z = com.microsoft.DynamicQuantizeMatMul(s, w, step) }""",
        {"up": normal(64), "shift": np.float32(shift), "w": octets(64, 3), "step": np.float32(0.1)},
        [{"x": normal(n, 1)} for n in (1, 157, 400)],
        tolerance=0,
    )


def test_what_a_runtime_fuses_before_a_quantization_rounds_as_it_did(cli, tmp_path):
    compare(
        cli,
        tmp_path,
        ("--target=ort-cpu", "--memory=min"),
        """g (float[1,n,1] x) => (float[1,n,3] y) {
          h = Mul(x, up) e = Add(h, c)
          mean = ReduceMean<axes=[-1]>(e) d = Sub(e, mean) p = Pow(d, two) variance = ReduceMean<axes=[-1]>(p)
          v = Add(variance, epsilon) root = Sqrt(v) unit = Div(d, root) g = Mul(unit, up) normed = Add(g, c)
          gate = Sigmoid(normed) a = Mul(normed, gate)
          q, scale, zero = DynamicQuantizeLinear(a) sums = MatMulInteger(q, w, zero) real = Cast<to=1>(sums)
          both = Mul(scale, epsilon) y = Mul(real, both) }""",
        {"up": normal(64), "c": normal(64), "two": np.float32(2), "epsilon": np.float32(1e-3), "w": octets(64, 3)},
        [{"x": normal(1, n, 1)} for n in (1, 157, 40000)],
        opset=14,
        tolerance=0,
    )


@pytest.mark.parametrize("length", ["n", "40000"])
def test_a_norm_before_a_quantization_stays_fused_with_its_skip_connection(cli, tmp_path, length):
    compare(
        cli,
        tmp_path,
        ("--target=ort-cpu", "--memory=min"),
        f"""g (float[1,{length},1] x) => (float[1,{length},1] y, uint8[1,{length},1] q)
          <float[1,{length},64] h, float[1,{length},64] t> {{
          h = Mul(x, up) t = Tanh(h) s = Add(h, t) normed = LayerNormalization(s, up, c) y = ReduceMax<axes=[2]>(normed)
          q, scale, zero = DynamicQuantizeLinear(y) }}""",
        {"up": normal(64), "c": normal(64)},
        [{"x": normal(1, n, 1)} for n in ((1, 157, 40000) if length == "n" else (40000,))],
        opset=17,
        tolerance=0,
    )


def test_attention_before_a_quantization_keeps_its_scale_in_the_product(cli, tmp_path):
    compare(
        cli,
        tmp_path,
        ("--target=ort-cpu", "--max-elements=1000000"),
        """g (float[1,2,n,24] x) => (float[1,2,n,24] y, uint8[1,2,n,24] integers) {
          q = Mul(x, c) k = Transpose<perm=[0,1,3,2]>(x) s = MatMul(q, k) p = Softmax(s) y = MatMul(p, x)
          integers, scale, zero = DynamicQuantizeLinear(y) }""",
        {"c": np.float32(0.2)},
        [{"x": normal(1, 2, n, 24)} for n in (16, 2048)],
        tolerance=0,
    )


def test_experts_are_cut_along_the_tokens_of_a_batch(check):
    check(
        """g (float[b,n,1] x) => (float[b,n,1] y) {
          h = Mul(x, up) flat = Reshape(h, rows) p = MatMul(flat, router)
          e = com.microsoft.MoE<k=2>(h, p, first, , second) y = MatMul(e, down) }""",
        {"up": normal(32), "rows": [-1, 32], "router": normal(32, 3), "down": normal(32, 1)}
        | {"first": normal(3, 8, 32, scale=0.1), "second": normal(3, 32, 8, scale=0.1)},
        [{"x": normal(b, n, 1)} for b, n in ((1, 1), (2, 57), (3, 200))],
    )


@pytest.mark.parametrize("corners", [0, 1])
@pytest.mark.parametrize("size", [(70, 90), (9, 30, 20)])
def test_an_affine_grid_is_cut(check, size, corners):
    count = len(size)
    check(
        f"""g (float[1,{count},{count + 1}] theta) => (float[1,{size[0]},{count}] y) {{
          grid = AffineGrid<align_corners={corners}>(theta, size)
          t = Tanh(grid) y = ReduceMean<keepdims=0>(t, axes) }}""",
        {"size": [1, 1, *size], "axes": list(range(2, count + 1))},
        [{"theta": normal(1, count, count + 1)}],
        opset=20,
    )


@pytest.mark.parametrize(
    "nodes",
    [
        "s = SplitToSequence<axis=1>(h, sixty) p = SequenceAt(s, last)",
        "s = SplitToSequence<axis=1>(h, lengths) p = SequenceAt(s, zero)",
        "s = SplitToSequence<axis=1, keepdims=0>(h) c = SequenceAt(s, sixty) p = Unsqueeze(c, one)",
        "s = SplitToSequence<axis=1>(h, sixty) t = SequenceInsert(s, x, zero) p = ConcatFromSequence<axis=1>(t)",
        "n = Neg(h) s = SequenceConstruct(h, n) c = ConcatFromSequence<axis=1, new_axis=1>(s) p = Flatten(c)",
    ],
)
def test_a_sequence_of_known_length_is_cut_through(check, nodes):
    check(
        f"g (float[n,1] x) => (float[n,1] y) {{ h = Mul(x, up) {nodes} y = ReduceMax(p, one) }}",
        {"up": normal(64), "sixty": 60, "lengths": [40, 24], "last": -1, "zero": 0, "one": [1]},
        [{"x": normal(n, 1)} for n in (1, 157, 400)],
    )


def test_a_scan_without_a_changing_state_is_cut(check):
    check(
        """g (float[n,4] x) => (float[1,n] y) {
          same, distances = Scan<num_scan_inputs=1, body=b (float[n,4] all, float[4] point) => (float[] on, float[] d) {
            on = Identity(all) gap = Sub(all, point) size = Abs(gap) d = ReduceSum<keepdims=0>(size, one) }>(x, points)
          y = ReduceMin(distances, zero) }""",
        {"points": normal(96, 4), "one": [1], "zero": [0]},
        [{"x": normal(n, 4)} for n in (1, 157, 400)],
    )


def test_a_model_without_standard_operators_is_cut(cli, tmp_path):
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["ai.onnx.ml": 1]>
      g (int64[5000] x) => (float[5000,1] y) {
      hot = ai.onnx.ml.OneHotEncoder<cats_int64s=[0,1,2,3]>(x)
      y = ai.onnx.ml.LinearRegressor<coefficients=[1.0,2.0,3.0,4.0], intercepts=[0.5]>(hot) }""")
    onnx.save(model, tmp_path / "original.onnx")
    feeds = {"x": random.integers(0, 4, 5000)}
    for flags in ((), ("--target=ort-cpu", "--memory=min")):
        cli("fit", tmp_path / "original.onnx", "-o", tmp_path / "fitted.onnx", "--max-elements=8000", *flags)
        np.testing.assert_array_equal(run(tmp_path / "fitted.onnx", feeds)[0][:, 0], feeds["x"] + 1.5)
