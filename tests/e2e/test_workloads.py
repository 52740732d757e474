"""Real exports, judged by tools that share no code with onnxfit."""

import check_fit
import pytest
from dry_run import largest_tensors, parse_shapes
from graphs import EXAMPLES, FIXTURES, described, profile_flags

every_model = pytest.mark.parametrize("model", EXAMPLES + FIXTURES, ids=lambda path: path.stem)


@every_model
def test_inspect_agrees_with_a_dry_run(cli, model):
    report = cli.json("inspect", model, *profile_flags(model), status=None)
    sizes = {tensor["name"]: tensor["elements"] for tensor in report["tensors"]}
    expected = {t.name: t.elements for t in largest_tensors(str(model), parse_shapes(described(model)["max"]))}
    assert report["unknown"] == []
    assert {name: sizes.get(name) for name in expected} == expected
    assert {t["name"] for t in report["oversize"]} == {name for name, size in expected.items() if size >= 2**31}


@every_model
@pytest.mark.parametrize("target", ["portable", "ort-cpu"])
def test_fitted_model_keeps_its_limits_and_results(model, target, tmp_path):
    check_fit.check(model, described(model), target, [], tmp_path)


@pytest.mark.parametrize("model", EXAMPLES, ids=lambda path: path.stem)
def test_examples_fit_the_oldest_tensorrt(model, tmp_path):
    check_fit.check(model, described(model), "tensorrt-8.5", [], tmp_path)


@pytest.mark.parametrize("model", FIXTURES, ids=lambda path: path.stem)
def test_verify_passes_a_right_fit_where_the_original_cannot_run(cli, model, tmp_path):
    profile = [f"--minShapes={described(model)['min']}", f"--maxShapes={described(model)['medium']}"]
    largest = cli.json("inspect", model, *profile)["largest_elements"]
    cli("fit", model, "-o", tmp_path / "fitted.onnx", *profile, "--max-elements", largest // 16)
    report = cli.json("verify", model, tmp_path / "fitted.onnx", *profile, "--memory", "500MiB")
    assert [check["label"] for check in report["checks"]][:3] == ["min", "awkward", "largest"]
    assert not [gap for gap in report["not_checked"] if "the region that ends" in gap]
