"""Models on which a rewrite could silently give another result, or a file that does not load."""

import re
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

TIGHT = "--max-elements=1024"
LOWEST = float(np.finfo(np.float32).min)
# An output that needs 4,096 elements on its way, so that TIGHT has the model rewritten.
BALLAST = "wide = MatMul(ballast, spread)  bent = Tanh(wide)  extra = ReduceMax(bent, second)"


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(shape).normal(size=shape).astype(dtype)


def run(path, feeds):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"]).run(None, feeds)


class Pair:
    """A graph in ONNX's text syntax and its fitted twin. Keywords are constants, of the usual types."""

    def __init__(self, cli, folder, header, body, feeds, opset=18, ballast=False, **constants):
        self.cli, self.feeds = cli, feeds
        self.original, self.fitted = folder / "original.onnx", folder / "fitted.onnx"
        if ballast:
            header = header.replace(") => (", ", float[64,4] ballast) => (float[64,1] extra, ")
            body, self.feeds = f"{body} {BALLAST}", feeds | {"ballast": normal(64, 4)}
            constants |= {"spread": normal(4, 64), "second": [1]}
        imports = f'"": {opset}, "com.microsoft": 1'
        model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{imports}]> g {header} {{ {body} }}")
        for name, value in constants.items():
            array = np.asarray(value)
            array = array.astype(np.float32) if array.dtype == float else array
            model.graph.initializer.append(numpy_helper.from_array(array, name))
        onnx.save(model, self.original)

    def fit(self, *flags, status=0):
        self.report = self.cli.json("fit", self.original, "-o", self.fitted, *flags, status=status)
        return self

    def nodes(self, op):
        return [node for node in onnx.load(self.fitted).graph.node if node.op_type == op]

    def kinds(self):
        return {rewrite["kind"] for rewrite in self.report["rewrites"]}

    def agrees(self, tolerance=1e-4, **changes):
        feeds = self.feeds | changes
        for want, got in zip(run(self.original, feeds), run(self.fitted, feeds), strict=True):
            assert want.shape == got.shape
            size = np.abs(want[np.isfinite(want)]).max(initial=0)
            np.testing.assert_allclose(got.astype(float), want.astype(float), rtol=0, atol=tolerance * size)
        return self

    def stops(self, **changes):
        run(self.original, self.feeds | changes)
        with pytest.raises(Exception, match="outside_the_fitted_profile"):
            run(self.fitted, self.feeds | changes)


@pytest.fixture
def pair(cli, tmp_path):
    return lambda *arguments, **options: Pair(cli, tmp_path, *arguments, **options)


# Masks

MASKINGS = {
    "fill": "m = Where(keep, s, low)",
    "bias": "b = Where(keep, zero, low)  m = Add(s, b)",
    "fill after a bias": "a = Add(s, ramp)  m = Where(keep, a, low)",
    "fill and a triangle": "f = Where(keep, s, low)  m = Where(earlier, f, never)",
}


@pytest.mark.parametrize("masking", MASKINGS)
@pytest.mark.parametrize("low", [-np.inf, LOWEST, -1e9])
@pytest.mark.parametrize("narrow", [False, True], ids=["float32", "float16 around float32 scores"])
def test_a_fused_row_that_is_all_masked_gives_what_it_gave(pair, masking, low, narrow):
    kind, number, dtype = ("float16", 10, np.float16) if narrow else ("float", 1, np.float32)
    body = f"""t = Transpose<perm=[0,1,3,2]>(k)  p = MatMul(q, t)  s = Cast<to=1>(p)
        ones = Expand(yes, square)  earlier = Trilu<upper=0>(ones)  {MASKINGS[masking]}
        w = Softmax(m)  n = Cast<to={number}>(w)  y = MatMul(n, v)"""
    keep = np.random.default_rng(0).random((1, 1, 16, 16)) < 0.5
    keep[..., 5, :], keep[..., :3, :3] = False, False
    q, k, v = normal(3, 1, 2, 16, 8, dtype=dtype) + np.array([0, 0, 3], dtype)[:, None, None, None, None]
    heads = f"{kind}[1,2,16,8]"
    model = pair(
        f"({heads} q, {heads} k, {heads} v, bool[1,1,16,16] keep) => ({heads} y)",
        body,
        {"q": q, "k": k, "v": v, "keep": keep},
        **{"low": low, "zero": 0.0, "never": -np.inf, "ramp": normal(16), "yes": True, "square": [16, 16]},
    )
    assert model.fit("--kernels").kinds() == {"attention"}
    model.agrees(1e-2 if narrow else 1e-4)


# Algebra

RESIDUALS = "(float[1,256,4] x, float[32,256,1] logits) => (float[32,1,4] y)"


@pytest.mark.parametrize(
    ("weights", "offset", "spread", "kind"),
    [
        ("Softmax<axis=0>", 0, 1, "algebra"),
        ("Abs", 0, 1, "tiles"),  # a weight may be infinite
        ("Softmax<axis=0>", 1e5, 1, "tiles"),
        ("Softmax<axis=0>", 8, 1e-3, "tiles"),
        ("Softmax<axis=0>", 0, 1e5, "tiles"),
    ],
)
def test_sums_of_residuals_keep_their_digits_and_infinities(pair, weights, offset, spread, kind):
    x, logits = offset + spread * normal(1, 256, 4), normal(32, 256, 1)
    body = f"a = {weights}(logits)  d = Sub(x, c)  m = Mul(d, a)  y = ReduceSum(m, second)"
    model = pair(RESIDUALS, body, {"x": x, "logits": logits}, c=offset + spread * normal(32, 1, 4), second=[1])
    assert model.fit("--max-elements=9000").kinds() == {kind}
    model.agrees()
    model.agrees(x=np.where(np.arange(4) == 1, np.float32(np.inf), x))
    logits[0, 0] = np.inf
    model.agrees()


def test_a_float16_sum_of_many_copies_is_finite(pair):
    feeds = {"x": np.full((4, 1), 2**-10, np.float16)}
    body = "e = Expand(x, to)  y = ReduceSum(e, second)"
    pair("(float16[4,1] x) => (float16[4,1] y)", body, feeds, to=[4, 70_000], second=[1]).fit(TIGHT).agrees(1e-2)


# Sizes on which a runtime and the standard disagree

DIVIDED = "n = Size(t)  f = Cast<to=1>(n)  y = Div(t, f)"
DISPUTED = {
    "window over its input": "t = MaxPool<kernel_shape=[3,3], strides=[2,2]>(x)",
    "dilated pool": 't = AveragePool<kernel_shape=[1,3], dilations=[1,2], auto_pad="SAME_UPPER">(x)',
    "short transposed kernel": 't = ConvTranspose<strides=[3,3], auto_pad="SAME_UPPER">(x, w)',
    "backward to the end": "t = Slice(x, back, end, last, back)",
}


@pytest.mark.parametrize("name", DISPUTED)
def test_a_disputed_size_is_the_runtimes(pair, name):
    constants = {"w": normal(2, 2, 2, 2), "back": [-1], "end": [2**63 - 1], "last": [3]}
    header, feeds = "(float[1,2,2,8] x) => (float[?,?,?,?] y)", {"x": normal(1, 2, 2, 8)}
    pair(header, f"{DISPUTED[name]} {DIVIDED}", feeds, 19, True, **constants).fit(TIGHT).agrees()


@pytest.mark.parametrize(
    ("resize", "shape", "columns"),
    [('Resize<mode="linear">(x, , scales)', (1, 1, 200, 10), 10), ("Resize(x, , , sizes)", (1, 1, 20, 64), 64)],
    ids=["a length that stays", "ties"],
)
def test_tiles_of_a_resize_sample_where_the_whole_does(pair, resize, shape, columns):
    constants = {"scales": [1, 1, 1.5, 1.05], "sizes": [1, 1, 42, 64], "w": normal(columns, 2)}
    header = f"(float{list(shape)} x) => (float[?,?,?,?] y)"
    pair(header, f"r = {resize}  y = MatMul(r, w)", {"x": normal(*shape)}, **constants).fit(TIGHT).agrees()


@pytest.mark.parametrize("clamp", ["Identity", "Relu"])
def test_tiles_of_a_quantised_group_give_the_same_integers(pair, clamp):
    body = f"""q = QuantizeLinear(x, fine, zero)  d = DequantizeLinear(q, fine, zero)  c = Conv<pads=[1,1,1,1]>(d, w, b)
        {"r = Relu(c)  p = QuantizeLinear(r" if clamp == "Relu" else "p = QuantizeLinear(c"}, coarse, zero)
        e = DequantizeLinear(p, coarse, zero)  y = ReduceMax(e, axes)"""
    constants = {"fine": 0.03, "coarse": 0.2, "zero": np.uint8(128), "w": normal(8, 4, 3, 3), "b": normal(8)}
    model = pair(
        "(float[1,4,64,16] x) => (float[?,?,?,?] y)", body, {"x": normal(1, 4, 64, 16)}, axes=[1, 3], **constants
    )
    model.fit(TIGHT).agrees(0)


# Empty axes and loops

EMPTY = {
    "mean": "m = Mul(x, w)  y = ReduceMean(m, first)",
    "tile": "t = Tile(x, often)  y = Neg(t)",
    "loop": """s = Shape<end=1>(x)  n = Squeeze(s)
        l = Loop(n, yes) <body = b (int64 i, bool go) => (bool on, float[?,?] row) {
            on = Identity(go)  one = Gather(x, i)  a = Mul(one, column)  m = Mul(a, w)
            t = Tanh(m)  row = ReduceMax(t, second) }>
        y = Squeeze(l, last)""",
}


@pytest.mark.parametrize("name", EMPTY)
def test_an_axis_may_be_empty(pair, name):
    body = EMPTY[name].replace("y = Neg(t)", "m = Mul(t, w)  y = ReduceMax(m, second)")
    constants = {"w": normal(1, 64), "column": normal(64, 1), "often": [4, 1], "yes": True}
    model = pair("(float[N,1] x) => (float[?,?] y)", body, {}, first=[0], second=[1], last=[2], **constants)
    most = 8 if name == "loop" else 64
    model.fit(TIGHT, "--minShapes=x:0x1", f"--maxShapes=x:{most}x1").agrees(x=normal(0, 1)).agrees(x=normal(most, 1))


def test_a_loop_may_declare_its_counter_as_a_vector(pair):
    body = """l = Loop(five, yes) <body = b (int64[1] i, bool go) => (bool on, int64[?] j) {
        on = Identity(go)  j = Add(i, five) }>
        f = Cast<to=1>(l)  y = Add(f, x)"""
    pair("(float[1] x) => (float[?,?] y)", body, {"x": normal(1)}, ballast=True, five=5, yes=True).fit(TIGHT).agrees()


# The guard

MEAN_OF_FIRST_ROWS = """r = Slice(x, first, hundred)  s = Shape<end=1>(r)  n = Cast<to=1>(s)
    m = MatMul(r, w)  t = Tanh(m)
    total = ReduceSum(t, first)  mean = Div(total, n)  square = Reshape(mean, eight)"""


@pytest.mark.parametrize(
    ("kind", "last"),
    [("float", "Identity"), ("float", "com.microsoft.Inverse"), ("uint8", "Cast<to=2>"), ("bool", "Cast<to=9>")],
)
def test_the_guard_outlives_the_optimizer_however_the_model_ends(pair, kind, last):
    constants = {"first": [0], "hundred": [100], "w": normal(4, 64), "eight": [8, 8]}
    model = pair(f"(float[N,4] x) => ({kind}[8,8] y)", f"{MEAN_OF_FIRST_ROWS} y = {last}(square)", {}, **constants)
    model.fit(TIGHT, "--minShapes=x:1x4", "--maxShapes=x:64x4").agrees(1e-2, x=normal(64, 4)).stops(x=normal(200, 4))


@pytest.mark.parametrize(
    "use",
    [
        "n = Size(steps)  f = Cast<to=1>(n)  y = Div(column, f)",
        "u = Unsqueeze(steps, last)  m = Mul(u, row)  t = Sin(m)  r = ReduceMax(t, last)  y = ReduceSum(r)",
    ],
    ids=["only measured", "cut"],
)
@pytest.mark.parametrize("inside", [False, True], ids=["main graph", "branch"])
def test_a_size_that_only_the_file_declares_is_checked(pair, use, inside):
    declared, body = "<float[256] steps>", f"steps = Range(zero, limit, one)  {use}"
    if inside:
        body = f"""c = Greater(limit, zero)  y = If(c) <
            then_branch = a () => (float[?,?] z) {declared} {{ {body.replace("y =", "z =")} }},
            else_branch = b () => (float[?,?] other) {{ other = Identity(column) }}>"""
    constants = {"zero": 0.0, "one": 1.0, "last": [1], "row": normal(1, 64) / 99, "column": normal(4, 1)}
    header = f"(float limit) => (float[?,?] y) {'' if inside else declared}"
    model = pair(header, body, {"limit": np.array(256, np.float32)}, ballast=True, **constants)
    model.fit(TIGHT).agrees().stops(limit=np.array(300, np.float32))


def test_a_default_may_be_overridden_with_another_length(pair):
    body = "s = ReduceSum(w)  n = Shape(w)  f = Cast<to=1>(n)  y = Div(s, f)"
    pair("(float[N] w) => (float[1] y)", body, {}, ballast=True, w=normal(4)).fit(TIGHT).agrees().agrees(w=normal(6))


NAMESAKES = "(float[N,4] a, float[N,4] b) => (float[?,?] y)"
BOTH = ["--minShapes=a:1x4,b:1x4", "--maxShapes=a:64x4,b:64x4"]
WIDENED = "s = Add(a, b)  m = MatMul(s, w)  t = Tanh(m)  r = ReduceMax(t, second)"


def test_dimensions_of_one_name_still_broadcast(pair):
    model = pair(NAMESAKES, f"{WIDENED} y = Neg(r)", {}, w=normal(4, 64), second=[1]).fit(TIGHT, *BOTH)
    for rows in ((64, 1), (1, 50), (9, 9)):
        model.agrees(a=normal(rows[0], 4), b=normal(rows[1], 4))


def test_an_input_that_is_summed_by_itself_is_never_expanded(pair):
    model = pair(NAMESAKES, f"{WIDENED} all = ReduceSum(b)  y = Add(r, all)", {}, w=normal(4, 64), second=[1])
    model.fit(TIGHT, *BOTH).agrees(a=normal(1, 4), b=normal(64, 4)).stops(a=normal(64, 4), b=normal(1, 4))


def test_the_largest_shapes_alone_serve_smaller_ones(pair):
    body = "latest = Slice(x, back, end)  m = MatMul(latest, w)  t = Tanh(m)  y = ReduceMax(t, second)"
    model = pair(
        "(float[N,4] x) => (float[?,?] y)", body, {}, back=[-128], end=[2**63 - 1], w=normal(4, 64), second=[1]
    )
    assert model.fit(TIGHT, "--maxShapes=x:256x4").report["profile"]["min"] == {"x": [1, 4]}
    for rows in (1, 100, 256):
        model.agrees(x=normal(rows, 4))


def test_the_smallest_shapes_keep_the_graphs_ties(pair):
    body = "d = MaxPool<kernel_shape=[4], strides=[4]>(x)  u = Resize(d, , scales)  y = Concat<axis=1>(x, u)"
    model = pair("(float[B,2,L] x) => (float[?,?,?] y)", body, {}, scales=[1.0, 1, 4])
    assert model.fit("--maxShapes=x:8x2x64").report["profile"]["min"] == {"x": [1, 2, 4]}


# What runtimes lack


@pytest.mark.parametrize(("number", "opset"), [(16, 18), (10, 18), (1, 19)])
def test_tiles_take_their_turn_without_a_size_that_has_no_kernel(pair, number, opset):
    body = f"""m = MatMul(x, w)  t = Tanh(m)  c = Cast<to={number}>(t)  p = Gather<axis=1>(c, some)
        u = Gather(p, backward)  y = Cast<to=1>(u)"""
    constants = {"w": normal(4, 256), "some": [0, 5], "backward": list(range(255, -1, -1))}
    model = pair("(float[256,4] x) => (float[?,?] y)", body, {"x": normal(256, 4)}, opset, **constants)
    model.fit(TIGHT).agrees(1e-2)
    sizes = {t["name"]: t for t in model.cli.json("inspect", model.fitted)["tensors"]}
    measured = [sizes[node.input[0]] for node in model.nodes("Size")]
    assert measured and all((t["type"], t["elements"]) == ("float32", 1) for t in measured)


@pytest.mark.parametrize(("opset", "loops"), [(20, 1), (21, 0)])
def test_cuda_gets_a_loop_only_where_every_release_has_one(pair, opset, loops):
    model = pair(
        "(float[999,1] x) => (float[?,?] y)",
        "m = Sub(x, w)  y = ReduceMax(m, second)",
        {},
        opset,
        w=normal(1, 500),
        second=[1],
    )
    assert len(model.fit(TIGHT, "--target=ort-cuda").nodes("Loop")) == loops


def test_a_convolution_cut_along_its_channels_names_its_kernel(pair):
    body = "c = Conv(x, w)  t = Tanh(c)  y = Conv(t, v)"
    model = pair(
        "(float[1,1,3] x) => (float[1,1,1] y)", body, {"x": normal(1, 1, 3)}, w=normal(2000, 1, 3), v=normal(1, 2000, 1)
    )
    convolutions = model.fit(TIGHT).agrees().nodes("Conv")
    assert len(convolutions) > 2 and all("kernel_shape" in [a.name for a in node.attribute] for node in convolutions)


def test_a_simplified_norm_gives_its_inverse_deviation_and_the_scales_type(pair):
    header = "(float[2,8] x) => (float16[2,8] y, float[2,1] inverse)"
    model = pair(
        header, "y, inverse = SimplifiedLayerNormalization(x, w)", {"x": normal(2, 8)}, w=normal(8, dtype=np.float16)
    )
    assert model.fit("--target=tensorrt").agrees(2e-3).nodes("SimplifiedLayerNormalization") == []


# Nodes that no rule covers


def test_an_unknown_attribute_is_named_and_its_node_is_left(pair):
    heads = "float[1,1,64,8]"
    model = pair(f"({heads} q) => ({heads} y)", "y = Attention<left_window_size=3>(q, q, q)", {}, 25)
    (opaque,) = model.fit(TIGHT, "--kernels", "--fp16").report["opaque"]
    assert "left_window_size" in opaque["reason"] and opaque["op"] == "Attention"
    (before,), (after,) = (onnx.load(path).graph.node for path in (model.original, model.fitted))
    assert (after.op_type, after.input, after.attribute) == (before.op_type, before.input, before.attribute)
    assert "left_window_size" in model.cli("inspect", model.original).stdout


def test_only_the_operators_and_the_matchers_test_an_operators_name():
    source = Path(__file__).parents[2] / "src"
    folders = ("driver", "fuse", "lower", "precision", "rewrite", "tile")
    files = [path for folder in folders for path in (source / folder).iterdir()]
    assert len(files) > 50
    assert [
        path.name for path in files if re.search(r'\bis\("|\bop [!=]= "|\bop\.(starts|ends)_with', path.read_text())
    ] == []


def test_no_two_headers_define_a_type_of_one_name():
    """The linker would keep one of their destructors for both, without a word."""
    texts = [path.read_text() for path in (Path(__file__).parents[2] / "src").glob("**/*.h")]
    definition = re.compile(r"^(?:struct|class|enum class) (\w+)(?: : [^{;]*)? \{", re.MULTILINE)
    names = [name for text in texts if "namespace onnxfit {" in text for name in definition.findall(text)]
    assert len(names) > 100 and {name for name in names if names.count(name) > 1} == set()


# Finding a fault


def test_a_run_can_be_stopped_after_each_rewrite(pair):
    body = "m = Sub(x, w)  t = ReduceMax(m, second)  c = CumSum(t, first)  n = Mul(c, w)  y = ReduceMax(n, second)"
    model = pair("(float[64,1] x) => (float[?,?] y)", body, {"x": normal(64, 1)}, w=normal(1, 64), second=[1], first=0)
    for count in range(4):
        model.fit(TIGHT, f"--stop-after={count}", status=int(count < 2)).agrees()
        assert len(model.report["rewrites"]) == min(count, 2)


def test_the_graph_can_be_printed_after_any_pass(pair):
    model = pair("(float[N,4] x) => (float[N,4] y)", "y = Gelu(x)", {}, 20)
    command = ["fit", model.original, "-o", model.fitted, "--maxShapes=x:9x4", "--dump-after"]
    assert "y: float32[N, 4] = onnxfit.form.Gelu" in model.cli(*command, "raise").stderr
    names = re.findall("# after (.*)", model.cli(*command, "all").stderr)
    manual = (Path(__file__).parents[2] / "docs" / "passes.md").read_text()
    assert names == re.findall(r"^\| `([a-z]+)` \|", manual, re.MULTILINE)
    assert ", ".join(names) in model.cli(*command, "rise", status=2).stderr
