"""A model computes the same after its opset is upgraded."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from twins import parse, run, save

IMAGE = np.random.default_rng(0).normal(size=(1, 4, 7, 9)).astype(np.float16).astype(np.float32)
TO_23 = [f"--target={Path(__file__).with_name('tensorrt_with_plugins.json')}", "--attention-operator"]
GROW, MIXED = "<float[4] s = {1, 1, 2, 1.5}>", "<float[4] s = {1, 1, 0.6, 2.5}>"
PADS = "pads = [0, 0, 1, 2, 0, 0, 0, 1]"
CHANNELS = "<float[4] c = {1, 2, 3, 4}>"
REDUCTIONS = ["Sum", "Mean", "Max", "Min", "Prod", "L1", "L2", "SumSquare", "LogSum", "LogSumExp"]


def in_type(code, body):
    return f"{{ a = Cast<to = {code}>(x)  {body}  y = Cast<to = 1>(b) }}"


def in_branch(body):
    branches = f"then_branch = t () => (float[A, B, C, D] p) {{ {body} }}, "
    branches += "else_branch = e () => (float[A, B, C, D] q) { q = Neg(x) }"
    return f"<bool yes = {{1}}> {{ n = Softmax<axis = 2>(x)  y = If<{branches}>(yes) }}"


CASES = [
    (7, '{ y = Upsample<mode = "linear", scales = [1.0, 1.0, 2.0, 3.0]>(x) }'),
    (8, "{ y = Upsample<scales = [1.0, 1.0, 1.7, 3.0]>(x) }"),
    (9, GROW + '{ y = Upsample<mode = "linear">(x, s) }'),
    (9, GROW + '{ y = Upsample<mode = "nearest">(x, s) }'),
    (10, GROW + "{ y = Resize(x, s) }"),
    (10, MIXED + "{ y = Resize(x, s) }"),
    (10, MIXED + "{ t = Abs(s)  r = Resize(x, t)  y = ReduceMean<axes = [2, 3]>(r) }"),
    (10, "<float[4] s = {1, 1, 0.6, 1.05}> { y = Resize(x, s) }"),
    (10, "<float[4] s = {1, 1, 0.6, 0.75}> { y = Resize(x, s) }"),
    (10, MIXED + '{ y = Resize<mode = "linear">(x, s) }'),
    (9, f"{{ p = Pad<{PADS}, value = 0.5>(x)  y = Clip<max = 0.7>(p) }}"),
    (10, f'{{ y = Pad<{PADS}, mode = "reflect", value = 0.5>(x) }}'),
    (10, in_type(10, f"p = Pad<{PADS}, value = 0.5>(a)  b = Clip<min = -0.25, max = 1e9>(p)")),
    (10, in_type(11, f"b = Pad<{PADS}, value = 0.5>(a)")),
    (10, "{ g = com.microsoft.Gelu(x)  y = Clip<min = 0.1>(g) }"),
    (9, "{ s = Slice<axes = [2], starts = [1], ends = [-1]>(x)  y, i = TopK<k = 3>(s) }"),
    (9, "{ y = Slice<starts = [0, 1], ends = [1, 3]>(x) }"),
    (9, "{ i = ArgMax<axis = 3>(x)  u = ReduceMin<axes = [3]>(x)  y = Scatter<axis = 3>(x, i, u) }"),
    (9, "{ p = AveragePool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(x)  y = Softmax<axis = 2>(p) }"),
    (7, CHANNELS + "{ y = BatchNormalization<spatial = 1>(x, c, c, c, c) }"),
    (7, "<float[1, 4, 7, 9] mask> { y, mask = Dropout<ratio = 0.3>(x) }"),
    (11, "{ y = Dropout<ratio = 0.3>(x) }"),
    (9, "{ y = ThresholdedRelu<alpha = 0.5>(x) }"),
    (9, "<float[1] c = {2}> { m = ReduceMax<axes = [2]>(x)  t = Transpose(m)  r = ReduceMax<axes = [1, 2, 3], "
     "keepdims = 0>(t)  y = SimplifiedLayerNormalization<axis = -1>(x, r) }"),
    (10, in_branch("c = Clip<max = 0.05>(n)  p = Pad<pads = [0, 0, 1, 0, 0, 0, -1, 0], value = 2.0>(c)")),
    (12, in_branch("m = ReduceSum<axes = [1]>(n)  p = LogSoftmax<axis = 1>(m)")),
    (12, "{ m = ReduceMean<axes = [1], keepdims = 0>(x)  u = Unsqueeze<axes = [0]>(m)  y = LogSoftmax(u) }"),
    (12, "{ s = Squeeze<axes = [0]>(x)  u = Unsqueeze<axes = [-1]>(s)  y = Softmax<axis = -2>(u) }"),
    (12, "{ h = Hardmax(x)  y = Softmax<axis = 3>(h) }"),
    (11, "<int64[1] z = {0}, int64[1] a = {1}> { e = Slice(x, z, z, a)  s = Softmax<axis = 2>(e)  "
     "y = Concat<axis = 1>(s, x) }"),
    (12, "{ y, b = Split<axis = 1, split = [1, 3]>(x) }"),
    (17, "{ a, b = Split<axis = 1>(x)  y = Mul(a, b) }"),
    *((12, f"{{ a = Abs(x)  y = Reduce{op}<axes = [1, -1]>(a) }}") for op in REDUCTIONS),
    (17, "<int64[4] s = {4, 7, 9, 1}> { r = Reshape(x, s)  a = DFT(r)  y = DFT<axis = 2>(a) }"),
    (16, '<int64[4] s = {1, 14, 9, 2}> { g = Reshape(x, s)  a = GridSample<mode = "bicubic">(x, g)  '
     'y = GridSample<mode = "bilinear">(a, g) }'),
]  # fmt: skip


def written(tmp_path, opset, body):
    return save(parse(f"g (float[1, 4, 7, 9] x) => (float[A, B, C, D] y) {body}", opset), tmp_path / "m.onnx")


def opset_of(path):
    return next(entry.version for entry in onnx.load(path).opset_import if not entry.domain)


@pytest.mark.parametrize(("flags", "least"), [([], 11), (TO_23, 23)], ids=["least", "23"])
@pytest.mark.parametrize(("opset", "body"), CASES)
def test_results_stay(cli, tmp_path, opset, body, flags, least):
    path, out = written(tmp_path, opset, body), tmp_path / "out.onnx"
    cli("fit", path, "-o", out, *flags)
    assert opset_of(out) == max(opset, least)
    if "Simplified" not in body:  # which only ONNX Runtime knows
        onnx.checker.check_model(out, full_check=True)
    np.testing.assert_allclose(run(out, {"x": IMAGE}), run(path, {"x": IMAGE}), atol=1e-5)


@pytest.mark.parametrize(
    "body",
    [
        "<float[1, 4] r = {1, 1, 6, 5}, int64[1] i = {0}> { y = RoiAlign<output_height = 2>(x, r, i) }",
        "<float[1, 5] r = {0, 1, 1, 6, 5}> { y = MaxRoiPool<pooled_shape = [2, 2]>(x, r) }",
        "{ y = GlobalLpPool(x) }",
        "{ y = RandomNormalLike<seed = 1.0>(x) }",
    ],
)
def test_the_opset_stays_where_onnx_runtime_has_no_later_kernel(cli, tmp_path, body):
    path, out = written(tmp_path, 13, body), tmp_path / "out.onnx"
    cli("fit", path, "-o", out, *TO_23)
    np.testing.assert_array_equal(run(out, {"x": IMAGE}), run(path, {"x": IMAGE}))


@pytest.mark.parametrize(
    ("opset", "op", "body"),
    [
        (18, "GroupNormalization", "<float[2] g = {2, 3}> { y = GroupNormalization<num_groups = 2>(x, g, g) }"),
        (7, "BatchNormalization", CHANNELS + "{ y = BatchNormalization<spatial = 0>(x, c, c, c, c) }"),
        (13, "BatchNormalization", CHANNELS + "{ y, m, v = BatchNormalization(x, c, c, c, c) }"),
        (9, "Dropout", "{ d, y = Dropout(x) }"),
        (6, "Dropout", "{ y = Dropout<is_test = 0>(x) }"),
        (8, "MeanVarianceNormalization", "{ y = MeanVarianceNormalization(x) }"),
        (9, "ImageScaler", "{ y = ImageScaler<scale = 2.0>(x) }"),
        (1, "Pad", "{ y = Pad<paddings = [0, 0, 0, 0, 1, 1, 1, 1]>(x) }"),
        (11, "Resize", GROW + '{ y = Resize<coordinate_transformation_mode = "tf_half_pixel_for_nn">(x, s, s) }'),
        (
            10,
            "Clip",
            "{ h = Cast<to = 10>(x)  g = com.microsoft.Gelu(h)  c = Clip<min = 0.1>(g)  y = Cast<to = 1>(c) }",
        ),
    ],
)
def test_an_operator_whose_meaning_would_change_is_named(cli, tmp_path, opset, op, body):
    done = cli("fit", written(tmp_path, opset, body), "-o", tmp_path / "out.onnx", *TO_23, status=2)
    assert f"{op} '" in done.stderr and "export the model at opset" in done.stderr


# ONNX Runtime runs nothing below opset 7, so these are compared with what the standard said.
@pytest.mark.parametrize(
    ("opset", "body", "expected"),
    [
        (6, CHANNELS + "{ y = Sub<broadcast = 1, axis = 1>(x, c) }", lambda x, c: x - c),
        (6, CHANNELS + "{ g = Less<broadcast = 1, axis = 1>(x, c)  y = Cast<to = 1>(g) }", lambda x, c: x < c),
        (6, CHANNELS + "{ y = PRelu(x, c) }", lambda x, c: np.where(x < 0, x * c, x)),
        (5, "{ y = Selu<consumed_inputs = [0]>(x) }", lambda x, c: 1.0507 * np.where(x < 0, 1.6732 * np.expm1(x), x)),
        (4, "{ y = Reshape<shape = [0, 2, -1, 3]>(x) }", lambda x, c: x.reshape(1, 2, -1, 3)),
        (3, "{ y = Concat(x, x) }", lambda x, c: np.concatenate([x, x], 1)),
        (6, "{ y = Upsample<height_scale = 2.0, width_scale = 3.0>(x) }", lambda x, c: x.repeat(2, 2).repeat(3, 3)),
    ],
)
def test_the_first_opsets_keep_their_meaning(cli, tmp_path, opset, body, expected):
    cli("fit", written(tmp_path, opset, body), "-o", tmp_path / "out.onnx")
    want = expected(IMAGE, np.arange(1, 5).reshape(4, 1, 1))
    np.testing.assert_allclose(run(tmp_path / "out.onnx", {"x": IMAGE})[0], want, atol=1e-5)


def test_pytorchs_exports_of_opset_6_give_their_stored_results(cli, tmp_path):
    cases = sorted((Path(onnx.__file__).parent / "backend/test/data").glob("pytorch-*/test_*"))
    assert len(cases) > 100
    for case in cases:
        cli("fit", case / "model.onnx", "-o", tmp_path / "out.onnx")
        onnx.checker.check_model(tmp_path / "out.onnx", full_check=True)
        inputs, outputs = (
            [numpy_helper.to_array(onnx.load_tensor(path)) for path in sorted(case.glob(f"*_0/{kind}_*.pb"))]
            for kind in ("input", "output")
        )
        feeds = dict(zip((value.name for value in onnx.load(tmp_path / "out.onnx").graph.input), inputs, strict=True))
        for got, want in zip(run(tmp_path / "out.onnx", feeds), outputs, strict=True):
            np.testing.assert_allclose(got, want, rtol=1e-3, atol=1e-5, err_msg=case.name)


@pytest.mark.parametrize(("factor", "status"), [("3, 4", 0), ("3", 2)])
def test_an_old_gemm_needs_matrices(cli, tmp_path, factor, status):
    text = f"g (float[2, 3] x, float[{factor}] w, float[4] b) => (float[2, 4] y) {{ y = Gemm<broadcast = 1>(x, w, b) }}"
    done = cli("fit", save(parse(text, 6), tmp_path / "m.onnx"), "-o", tmp_path / "out.onnx", status=status)
    assert ("Gemm needs a matrix" in done.stderr) == bool(status)
