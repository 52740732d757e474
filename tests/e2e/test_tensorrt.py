"""TensorRT's rules: what is reported, what is spelled out, the command, and a real build where one is possible."""

import importlib.util
import json
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from graphs import EXAMPLES, Graph, example, profile_flags, run, weights

X = np.random.default_rng(0).normal(size=(2, 4, 7, 6)).astype(np.float32)


def model_of(tmp_path, make, opset=18):
    g = Graph(opset=opset)
    results = make(g, g.input("x", ["n", 4, "h", 6]))
    return g.save(tmp_path / "model.onnx", *([results] if isinstance(results, str) else results))


def refused(cli, path, target):
    report = cli.json("inspect", path, "--shapes=x:2x4x7x6", "--target", target, status=None)
    assert report["fits"] == (report["refused"] == [])
    return [entry["op"] for entry in report["refused"]]


SPELLED_OUT = [
    (17, lambda g, x: g.LayerNormalization(x, weights(6), weights(6), epsilon=0.1)),
    (18, lambda g, x: g.LayerNormalization(x, weights(6), axis=-2, results=3)),
    (21, lambda g, x: g.GroupNormalization(x, weights(4), weights(4), num_groups=2)),
    (23, lambda g, x: g.RMSNormalization(x, weights(6))),
    (20, lambda g, x: g.Gelu(x)),
    (20, lambda g, x: g.Gelu(x, approximate="tanh")),
    (18, lambda g, x: g.Mish(x)),
    (24, lambda g, x: g.Swish(x, alpha=1.7)),
    (18, lambda g, x: g.CastLike(x, np.int32(0))),
    (18, lambda g, x: g.Shape(x, start=-3, end=3)),
    (18, lambda g, x: g.Split(x, axis=2, num_outputs=3, results=3)),
    (18, lambda g, x: g.Split(x, axis=-1, num_outputs=2, results=2)),
    (18, lambda g, x: g.Trilu(x, np.int64(1), upper=0)),
]


@pytest.mark.parametrize(("opset", "make"), SPELLED_OUT)
def test_refused_operator_is_spelled_out(cli, tmp_path, opset, make):
    path, fitted = model_of(tmp_path, make, opset), tmp_path / "fitted.onnx"
    assert refused(cli, path, "tensorrt-8.5") == [onnx.load(path).graph.node[0].op_type]
    assert refused(cli, path, "portable") == []
    report = cli.json("fit", path, "-o", fitted, "--shapes=x:2x4x7x6", "--target", "tensorrt-8.5")
    assert report["warnings"] == [] and refused(cli, fitted, "tensorrt-8.5") == []
    for want, got in zip(run(path, {"x": X}), run(fitted, {"x": X}), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-6, strict=True)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda g, x: g.Hardmax(x), "not built in"),
        (lambda g, x: g.Resize(x, None, [1.0, 1, 2, 2], mode="linear", antialias=1), "antialias = 0, not 1"),
        (lambda g, x: g.Einsum(x, equation="...i->..."), "takes no '.'"),
        (lambda g, x: g.Pad(x, [0, 0, 0, 0, 0, 0, 0, -1]), "not -1"),
        (lambda g, x: g.MaxPool(x, kernel_shape=[2, 2], results=2), "outputs at most"),
        (lambda g, x: g.Unsqueeze(x, [0, 1, 2, 3, 4]), "rank 9"),
        (lambda g, x: g.Cast(x, to=onnx.TensorProto.BFLOAT16), "bfloat16"),
    ],
)
def test_what_cannot_be_mended_does_not_fit(cli, tmp_path, make, words):
    arguments = model_of(tmp_path, make), "--shapes=x:2x4x7x6", "--target", "tensorrt-8.5"
    assert words in cli("inspect", *arguments, status=1).stdout
    assert words in cli("fit", *arguments, "-o", tmp_path / "fitted.onnx", status=1).stderr
    assert not (tmp_path / "fitted.onnx").exists()


def test_trtexec_command_survives_a_shell(cli, tmp_path):
    g = Graph()
    g.Add(g.input("it's:0", ["n", 3], np.float16), g.input("fixed", [3], np.float16), out="y")
    output = tmp_path / "my $model.onnx"
    arguments = g.save(tmp_path / "model.onnx", "y"), "-o", output, "--minShapes=it*:1x3", "--maxShapes=it*:9x3"
    for target, precision in [("tensorrt-8.6", ["--fp16"]), ("tensorrt-10.3", ["--stronglyTyped"]), ("tensorrt", [])]:
        assert shlex.split(cli("fit", *arguments, "--target", target).stdout.splitlines()[-1]) == [
            "trtexec", f"--onnx={output}", f"--saveEngine={output.with_suffix('.engine')}",
            "--minShapes='it's:0':1x3", "--optShapes='it's:0':9x3", "--maxShapes='it's:0':9x3", *precision,
        ]  # fmt: skip


def test_targets_print_as_files_that_read_back(cli, tmp_path):
    for name in cli("targets").stdout.split():
        (tmp_path / "target.json").write_text(text := cli("targets", name).stdout)
        assert cli("targets", tmp_path / "target.json").stdout == text


def test_target_file_overrides_rules(cli, tmp_path):
    path, target = model_of(tmp_path, lambda g, x: g.Relu(g.Hardmax(x))), tmp_path / "target.json"
    rules = {"format": 1, "extends": "tensorrt-8.5", "tensorrt": {"operators": {"Hardmax": {}, "Relu": None}}}
    target.write_text(json.dumps(rules))
    assert refused(cli, path, target) == ["Relu"]
    target.write_text(json.dumps(rules | {"max_element": 5}))
    assert "unknown key 'max_element'" in cli("targets", target, status=2).stderr


def test_under_a_budget_each_tile_reads_an_element_of_the_one_before(cli, tmp_path):
    g = Graph(opset=18)
    wide = g.Tanh(g.MatMul(g.input("x", ["n", 16]), weights(16, 512)))
    path, out = g.save(tmp_path / "m.onnx", g.MatMul(wide, weights(512, 4))), tmp_path / "fitted.onnx"
    cli("fit", path, "-o", out, "--minShapes=x:1000x16", "--maxShapes=x:4096x16", "--target=tensorrt", "--memory=4MiB")
    upstream, depths = {}, []  # how many Tanh lie on the longest path of data to each value
    for node in onnx.load(out).graph.node:
        before = 0 if node.op_type in ("Shape", "Size") else max((upstream.get(x, 0) for x in node.input), default=0)
        upstream |= dict.fromkeys(node.output, before + (node.op_type == "Tanh"))
        depths += [before] * (node.op_type == "Tanh")
    assert len(depths) > 2 and depths == list(range(len(depths)))
    x = np.random.default_rng(0).normal(size=(1001, 16)).astype(np.float32)
    x[0] = np.nan
    np.testing.assert_allclose(run(out, {"x": x})[0], run(path, {"x": x})[0], atol=1e-4)


def test_heavy_stretch_for_the_tensorrt_provider_does_not_fit(cli, tmp_path):
    target = tmp_path / "target.json"
    target.write_text(json.dumps({"format": 1, "extends": "ort-tensorrt", "max_stretch_bytes": 1000}))
    arguments = "fit", example("netvlad"), "-o", tmp_path / "fitted.onnx", *profile_flags(example("netvlad"))
    assert "in one piece" in cli(*arguments, "--target", target, status=1).stderr
    assert "in one piece" in cli("inspect", example("netvlad"), *arguments[4:], "--target", target, status=1).stdout
    assert cli(*arguments, "--target", "ort-tensorrt").stderr == ""


@pytest.mark.skipif(not importlib.util.find_spec("tensorrt_rtx_bindings"), reason="needs TensorRT-RTX, on x86-64")
@pytest.mark.parametrize("name", ["causal_gqa", "dual_softmax", "grid_relpos"])
def test_an_engine_keeps_the_budget(name):
    root = Path(__file__).parents[2]
    command = [sys.executable, "-m", "benchmarks.tensorrt_memory", root / "tests" / "fixtures" / f"{name}.onnx"]
    done = subprocess.run(command, cwd=root, capture_output=True, text=True, check=False)
    assert done.returncode == 0 and done.stdout.startswith("ok"), done.stdout + done.stderr


@pytest.mark.skipif(not importlib.util.find_spec("tensorrt_rtx"), reason="needs `pip install tensorrt-rtx`")
@pytest.mark.parametrize("model", EXAMPLES, ids=lambda path: path.stem)
def test_tensorrt_rtx_builds_the_fitted_examples(model, tmp_path):
    from argparse import Namespace

    import build_tensorrt

    options = Namespace(target="tensorrt", unfitted=False, compare=False)
    assert build_tensorrt.check(model, options, [], tmp_path).startswith("built")
