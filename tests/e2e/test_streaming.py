"""`--stream-weights`, against the memory of a default session."""

import json
import subprocess
import sys

import numpy as np
import onnx
import pytest
from graphs import ROOT, Graph, run, weights
from stages import assert_close, chain, matrix, rows

MIB = 1 << 20


def measured(model, feeds):
    inputs, outputs = model.with_name("inputs.npz"), model.with_name("outputs.npz")
    np.savez(inputs, **feeds)
    command = [sys.executable, ROOT / "benchmarks" / "anonymous_memory.py", model, inputs, outputs]
    return json.loads(subprocess.check_output(command))["anonymous_bytes"], list(np.load(outputs).values())


def products(g, dtype=np.float32, stored=lambda g, w: w):
    x = g.input("x", ["rows", 1024], dtype)
    for seed in range(24):
        x = g.Tanh(g.MatMul(x, stored(g, matrix(seed, 1024, 1024).astype(dtype))))
    return x, {"x": rows(64, width=1024)["x"].astype(dtype)}, "--dim=rows=1:64"


def convolutions(g):
    x = g.input("x", [1, 256, 24, 24])
    for seed in range(32):
        x = g.Tanh(g.Conv(x, matrix(seed, 2304, 256).T.reshape(256, 256, 3, 3), pads=[1] * 4))
    return x, {"x": weights(1, 256, 24, 24).astype(np.float32) * 400}, "--shapes=x:1x256x24x24"


MODELS = {
    "products": products,
    "transposed": lambda g: products(g, stored=lambda g, w: g.Mul(g.Transpose(w), 0.9)),
    "fp16": lambda g: products(g, np.float16),
    "convolutions": convolutions,
}


@pytest.mark.parametrize("name", MODELS)
def test_a_default_session_keeps_a_budget_below_the_weights(cli, tmp_path, name):
    g, fitted = Graph(), tmp_path / "fitted.onnx"
    y, feeds, shapes = MODELS[name](g)
    model = g.save(tmp_path / "m.onnx", y)
    limits = shapes, "--target=ort-cpu", "--memory=40MiB"
    assert "--stream-weights" in cli("fit", model, "-o", fitted, *limits, status=1).stderr
    report = cli.json("fit", model, "-o", fitted, *limits, "--stream-weights")
    taken, results = measured(fitted, feeds)
    assert 8 * MIB < taken <= report["runtime_bytes"] <= 40 * MIB < report["weight_bytes"]
    np.testing.assert_allclose(results[0], run(model, feeds)[0], atol=2e-3 if name == "fp16" else 2e-5)
    assert [one.name for one in onnx.load(fitted, load_external_data=False).graph.input] == ["x"]
    assert cli.json("inspect", fitted, *limits, "--stream-weights")["runtime_bytes"] == report["runtime_bytes"]
    assert not cli.json("inspect", fitted, *limits, status=1)["fits"]
    assert not cli.json("inspect", model, *limits, "--stream-weights", status=1)["fits"]


def benched(cli, fitted, original, feeds, provider):
    inputs, expected = fitted.with_name("inputs.npz"), fitted.with_name("expected.npz")
    np.savez(inputs, **feeds)
    np.savez(expected, *run(original, feeds))
    flags = "--inputs", inputs, "--expect", expected, "--runs", 3, "--provider", provider
    return cli.json("bench", fitted, *flags)["models"][0]


@pytest.mark.parametrize("name", MODELS)
def test_with_kernels_the_budget_holds_the_pages_of_the_file_too(cli, tmp_path, name):
    g, fitted = Graph(), tmp_path / "fitted.onnx"
    y, feeds, shapes = MODELS[name](g)
    model = g.save(tmp_path / "m.onnx", y)
    limits = shapes, "--target=ort-cpu", "--memory=64MiB", "--stream-weights"
    report = cli.json("fit", model, "-o", fitted, *limits, "--kernels")
    row = benched(cli, fitted, model, feeds, "cpu")
    assert 8 * MIB < row["peak_bytes"] <= report["runtime_bytes"] <= 64 * MIB < report["before"]["runtime_bytes"]
    assert row["error"] < (2e-3 if name == "fp16" else 2e-5)
    np.testing.assert_allclose(run(fitted, feeds)[0], run(model, feeds)[0], atol=2e-3 if name == "fp16" else 2e-5)
    assert cli.json("inspect", fitted, *limits)["runtime_bytes"] == report["runtime_bytes"]


def wide_layers(g):
    """Its products are cut into Loops of many tiles."""
    x = g.input("x", ["rows", 256])
    for seed in range(4):
        x = g.Add(x, g.MatMul(g.Tanh(g.MatMul(x, matrix(seed, 256, 8192))), matrix(seed, 8192, 256)))
        x = g.Softmax(x, axis=0)
    return x, rows(700), "--dim=rows=1:30000"


def branches(g):
    x, bodies = g.input("x", ["rows", 1024]), []
    for branch in ("then", "else"):
        body, y = Graph(branch), x
        for seed in range(12):
            y = body.Tanh(body.MatMul(y, g.constant(matrix([seed, len(bodies)], 1024, 1024))))
        bodies.append(onnx.helper.make_graph(body.nodes, branch, [], [onnx.ValueInfoProto(name=y)]))
    y = g.If(g.Greater(g.ReduceSum(x, keepdims=0), 0.0), then_branch=bodies[0], else_branch=bodies[1])
    return g.Reshape(y, g.Shape(x)), rows(64, width=1024), "--dim=rows=1:64"


@pytest.mark.parametrize("name", [*MODELS, "wide_layers", "branches"])
def test_the_library_sends_weights_to_a_card(cli, tmp_path, provider, name):
    if provider == "cpu" and name not in ("fp16", "branches"):
        pytest.skip("a CPU interprets the generated kernels, which takes long")
    g, fitted = Graph(), tmp_path / "fitted.onnx"
    y, feeds, shapes = (MODELS | {"wide_layers": wide_layers, "branches": branches})[name](g)
    model = g.save(tmp_path / "m.onnx", y)
    feeds = feeds if provider == "cuda" else {"x": feeds["x"][:2]}
    limits = shapes, "--target=ort-cuda", "--memory=min", "--stream-weights"
    report = cli.json("fit", model, "-o", fitted, *limits, "--kernels")
    assert "stream" in [rewrite["kind"] for rewrite in report["rewrites"]]
    row = benched(cli, fitted, model, feeds, provider)
    assert row["error"] < (5e-3 if name == "fp16" or provider == "cuda" else 2e-5)
    if provider == "cuda" and name != "wide_layers":
        assert row["used_bytes"] < report["weight_bytes"] / 2


def test_more_weights_stay_as_the_budget_grows(cli, tmp_path):
    model, fitted = chain(tmp_path / "m.onnx", layers=16, width=512), tmp_path / "fitted.onnx"
    streamed = []
    for budget in ("min", "12MiB", "18MiB", "64MiB"):
        cli("fit", model, "-o", fitted, "--dim=rows=1:8", "--target=ort-cpu", "--memory", budget, "--stream-weights")
        streamed.append(fitted.read_bytes().count(b"\x22\x07Reshape"))
        assert_close(run(fitted, rows(8, width=512)), run(model, rows(8, width=512)))
    assert streamed[0] >= 16 > streamed[1] > streamed[2] > streamed[3] == 0


def tied(g, x):
    table = g.constant(matrix(0, 1001, 96))
    return g.MatMul(g.Gather(table, g.ArgMax(x, axis=1, keepdims=0)), g.Transpose(table))


READERS = {
    "a table and its projection": tied,
    "Gemm": lambda g, x: g.Gemm(x, matrix(0, 401, 256), weights(401), transB=1),
    "the first operand": lambda g, x: g.MatMul(matrix(0, 401, 256), g.Transpose(x)),
    "a cast": lambda g, x: g.MatMul(x, g.Cast(matrix(0, 256, 401).astype(np.float16), to=1)),
    "Conv": lambda g, x: g.Conv(g.Reshape(x, [-1, 64, 2, 2]), weights(171, 64, 3, 3), weights(171), pads=[1] * 4),
    "a sum": lambda g, x: g.MatMul(g.Tile(g.ReduceMean(x, [0]), [1, 100]), matrix(0, 25600, 4)),
}


@pytest.mark.parametrize("name", READERS)
def test_a_weight_over_the_limit_is_split_with_its_reader(cli, tmp_path, name):
    g, fitted = Graph(), tmp_path / "fitted.onnx"
    model = g.save(tmp_path / "m.onnx", READERS[name](g, g.input("x", ["rows", 256])))
    limits = "--dim=rows=1:8", "--max-elements=30000", "--memory=min", "--stream-weights"
    report = cli.json("fit", model, "-o", fitted, *limits)
    assert "weights" in [rewrite["kind"] for rewrite in report["rewrites"]]
    assert max(np.prod(weight.dims) for weight in onnx.load(fitted).graph.initializer) <= 30000
    assert_close(run(fitted, rows(7)), run(model, rows(7)))


def test_tensorrt_gets_what_the_activations_leave(cli, tmp_path):
    model = chain(tmp_path / "m.onnx", layers=16, width=512)
    command = "fit", model, "-o", tmp_path / "fitted.onnx", "--dim=rows=1:64", "--stream-weights"
    report = cli.json(*command, "--memory=8MiB", "--target=tensorrt-10.3")
    # Two weights are in flight.
    assert 2 * MIB < report["runtime_bytes"] < 4 * MIB and not report["rewrites"]
    budget = f"--weightStreamingBudget={8 * MIB - report['runtime_bytes']}"
    assert report["trtexec"][-3:] == ["--stronglyTyped", "--allowWeightStreaming", budget]
    assert "--allowWeightStreaming" not in cli.json(*command, "--memory=32MiB", "--target=tensorrt")["trtexec"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--memory=1GiB", "--target=ort-cuda"], "add --kernels"),
        (["--memory=1GiB", "--target=ort-tensorrt"], "cannot stream weights"),
        (["--memory=1GiB", "--target=tensorrt-8.6"], "TensorRT 10"),
        ([], "needs a budget"),
    ],
)
def test_refusals(cli, tmp_path, flags, message):
    command = "fit", chain(tmp_path / "m.onnx", 1), "-o", tmp_path / "fitted.onnx", "--dim=rows=8", "--stream-weights"
    assert message in cli(*command, *flags, status=2).stderr
