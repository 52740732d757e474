"""Models and target files that version 0.1.0 wrote open whole in this one."""

import contextlib
import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument, RuntimeException
from originals import ORIGINALS, STORED, TARGETS

KERNELS = {"OnnxfitAttention", "OnnxfitBiasedAttention", "OnnxfitMaskedAttention"}


@pytest.fixture(params=ORIGINALS)
def name(request):
    return request.param


@pytest.fixture
def original(name, tmp_path):
    return ORIGINALS[name].save(tmp_path / "original.onnx")


def feeds_at(shapes):
    random = np.random.default_rng(0)
    feeds = {}
    for entry in shapes.split(","):
        name, dims = entry.split(":")
        feeds[name] = random.normal(size=[int(size) for size in dims.split("x")]).astype(np.float32)
    if "mask" in feeds:
        feeds["mask"] = feeds["mask"] > 0
        feeds["mask"][..., 0] = True
    return feeds


def run(path, feeds, options=None):
    options = options or onnxruntime.SessionOptions()
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"]).run(None, feeds)[0]


def assert_computes_the_same(name, original, fitted, options=None):
    for feeds in map(feeds_at, (ORIGINALS[name].least, ORIGINALS[name].most)):
        np.testing.assert_allclose(run(fitted, feeds, options), run(original, feeds), atol=1e-4, rtol=1e-4)


def test_the_models_hold_what_they_are_here_for():
    nodes = {name: onnx.load(STORED / f"{name}.onnx").graph.node for name in ORIGINALS}
    assert {node.op_type for node in nodes["kernels"] if node.domain == "ai.onnxfit"} == KERNELS
    assert any("outside_the_fitted_profile" in node.name for node in nodes["guarded"])
    assert any(node.op_type == "Loop" for node in nodes["loop"])
    assert (STORED / "external.onnx.data").exists()


def test_a_model_still_fits(cli, name):
    report = cli.json("inspect", STORED / f"{name}.onnx", *ORIGINALS[name].profile, *ORIGINALS[name].limits)
    assert report["fits"] and report["unknown"] == []


def test_a_model_is_verified_against_its_original(cli, name, original):
    report = cli.json("verify", original, STORED / f"{name}.onnx", *ORIGINALS[name].profile)
    assert report["agrees"] and report["checks"]


def test_a_model_is_fitted_again(cli, name, original, tmp_path):
    flags = *ORIGINALS[name].profile, *ORIGINALS[name].limits
    cli("fit", STORED / f"{name}.onnx", "-o", tmp_path / "again.onnx", *flags)
    assert_computes_the_same(name, original, tmp_path / "again.onnx")


def test_a_model_runs_without_the_kernels(name, original):
    assert_computes_the_same(name, original, STORED / f"{name}.onnx")


@pytest.mark.parametrize("name", ["kernels"])
def test_the_kernels_run_the_stored_nodes(cli, name, original, tmp_path):
    folder = Path(cli.path).parent
    places = [folder, folder / "kernels", *folder.parent.glob("lib/python*/site-packages/onnxfit")]
    libraries = [library for place in places for library in place.glob("libonnxfit_kernels.so")]
    assert libraries, f"there is no libonnxfit_kernels.so for {cli.path}"
    options = onnxruntime.SessionOptions()
    options.register_custom_ops_library(str(libraries[0]))
    options.optimized_model_filepath = str(tmp_path / "as_run.onnx")
    assert_computes_the_same(name, original, STORED / "kernels.onnx", options)
    assert {node.op_type for node in onnx.load(tmp_path / "as_run.onnx").graph.node} >= KERNELS


@pytest.mark.parametrize("name", ["guarded"])
def test_past_the_profile_it_is_right_or_fails_also_after_another_fit(cli, name, original, tmp_path):
    again = tmp_path / "again.onnx"
    cli("fit", STORED / "guarded.onnx", "-o", again, *ORIGINALS[name].profile, "--max-elements=3000")
    feeds = feeds_at("x:300x8")
    wanted = run(original, feeds)
    for path in (STORED / "guarded.onnx", again):
        with contextlib.suppress(Fail, InvalidArgument, RuntimeException):
            np.testing.assert_allclose(run(path, feeds), wanted, atol=1e-4)


def assert_holds(whole, part, where):
    if isinstance(part, dict):
        for key, value in part.items():
            assert key in whole, f"{where}.{key} is lost"
            assert_holds(whole[key], value, f"{where}.{key}")
    elif isinstance(part, list):
        assert len(whole) == len(part), where
        for index, pair in enumerate(zip(whole, part, strict=True)):
            assert_holds(*pair, f"{where}[{index}]")
    else:
        assert whole == part, where


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", ["external"])
def test_a_target_file_keeps_every_value_and_is_fitted_for(cli, target, name, original, tmp_path):
    path = STORED / f"{target}.json"
    stored, read = json.loads(path.read_text()), json.loads(cli("targets", path).stdout)
    del stored["name"], stored["format"]
    assert "max_opset" not in read.get("tensorrt", {})
    stored.get("tensorrt", {}).pop("max_opset", None)  # it never had an effect
    runtime = read["runtime"]
    assert (runtime["arena"] == "touched") == runtime["repacks_weights"] == stored.pop("on_cpu")
    assert runtime["orders_by_data"] == ("tensorrt" in stored)
    assert bool(runtime["fuses_attention"]) == (not read["spares_memory"]) == stored.pop("fuses_attention")
    assert_holds(read, stored, target)
    flags = *ORIGINALS[name].profile, *ORIGINALS[name].limits, "--target", path
    assert cli.json("fit", original, "-o", tmp_path / "fitted.onnx", *flags)["rewrites"]
    assert_computes_the_same(name, original, tmp_path / "fitted.onnx")
