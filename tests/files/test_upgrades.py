"""A model computes the same after its opset is upgraded."""

import numpy as np
import pytest
from twins import parse, run, save

IMAGE = np.random.default_rng(0).normal(size=(1, 4, 7, 9)).astype(np.float32)
GROW, MIXED = "<float[4] s = {1, 1, 2, 1.5}>", "<float[4] s = {1, 1, 0.6, 2.5}>"
CASES = [
    (7, '{ y = Upsample<mode = "linear", scales = [1.0, 1.0, 2.0, 3.0]>(x) }'),
    (9, GROW + '{ y = Upsample<mode = "linear">(x, s) }'),
    (9, GROW + '{ y = Upsample<mode = "nearest">(x, s) }'),
    (10, GROW + "{ y = Resize(x, s) }"),
    (10, MIXED + "{ y = Resize(x, s) }"),
    (10, MIXED + '{ y = Resize<mode = "linear">(x, s) }'),
    (9, "{ p = Pad<pads = [0, 0, 1, 2, 0, 0, 0, 1], value = 0.5>(x)  y = Clip<max = 0.7>(p) }"),
    (9, "{ s = Slice<axes = [2], starts = [1], ends = [-1]>(x)  y, i = TopK<k = 3>(s) }"),
    (9, "{ p = AveragePool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(x)  y = Softmax<axis = 2>(p) }"),
    (12, "{ m = ReduceMean<axes = [1], keepdims = 0>(x)  u = Unsqueeze<axes = [0]>(m)  y = LogSoftmax(u) }"),
    (17, "{ a, b = Split<axis = 1>(x)  y = Mul(a, b) }"),
]


@pytest.mark.parametrize("flags", [[], ["--target=tensorrt", "--attention-operator"]], ids=["least", "23"])
@pytest.mark.parametrize(("opset", "body"), CASES)
def test_results_stay(cli, tmp_path, opset, body, flags):
    path = save(parse(f"g (float[1, 4, 7, 9] x) => (float[A, B, C, D] y) {body}", opset), tmp_path / "m.onnx")
    cli("fit", path, "-o", tmp_path / "out.onnx", *flags)
    np.testing.assert_allclose(run(tmp_path / "out.onnx", {"x": IMAGE}), run(path, {"x": IMAGE}), atol=1e-5)


@pytest.mark.parametrize(
    ("opset", "op", "body"),
    [
        (12, "Hardmax", "{ y = Hardmax(x) }"),
        (18, "GroupNormalization", "<float[2] g = {2, 3}> { y = GroupNormalization<num_groups = 2>(x, g, g) }"),
    ],
)
def test_an_operator_whose_meaning_would_change_is_named(cli, tmp_path, opset, op, body):
    path = save(parse(f"g (float[1, 4, 7, 9] x) => (float[1, 4, 7, 9] y) {body}", opset), tmp_path / "m.onnx")
    done = cli("fit", path, "-o", tmp_path / "out.onnx", "--target=tensorrt", "--attention-operator", status=2)
    assert op in done.stderr


@pytest.mark.parametrize(("factor", "status"), [("3, 4", 0), ("3", 2)])
def test_an_old_gemm_needs_matrices(cli, tmp_path, factor, status):
    text = f"g (float[2, 3] x, float[{factor}] w, float[4] b) => (float[2, 4] y) {{ y = Gemm<broadcast = 1>(x, w, b) }}"
    done = cli("fit", save(parse(text, 6), tmp_path / "m.onnx"), "-o", tmp_path / "out.onnx", status=status)
    assert ("Gemm needs a matrix" in done.stderr) == bool(status)
