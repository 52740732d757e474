"""`--memory` against what ONNX Runtime really takes, and the promises of the planner."""

import json
import random
import re
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from graphs import Graph, weights

FIXTURES = Path(__file__).parents[1] / "fixtures"
MIB = 1 << 20


def medium(name):
    model = FIXTURES / f"{name}.onnx"
    return model, f"--shapes={json.loads(model.with_suffix('.json').read_text())['medium']}"


def saved(path, text, opset=17):
    onnx.save(onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": {opset}]> {text}'), path)
    return path


def run(path, **feeds):
    return onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"]).run(None, feeds)


@pytest.mark.parametrize("target", ["ort-cpu", "portable"])
@pytest.mark.parametrize("name", ["causal_gqa", "grid_relpos", "point_knn"])
def test_a_default_session_takes_no_more_than_was_predicted(cli, tmp_path, name, target):
    (model, shapes), fitted = medium(name), tmp_path / "fitted.onnx"
    report = cli.json("fit", model, "-o", fitted, shapes, "--target", target, "--memory", "200MiB")
    (row,) = cli.json("bench", fitted, shapes, "--runs", 2)["models"]
    assert report["runtime_bytes"] / 2 < row["peak_bytes"] <= report["runtime_bytes"] <= 200 * MIB


@pytest.mark.parametrize(
    ("name", "target"), [("volume_unet", "ort-cpu"), ("dual_softmax", "portable"), ("flow_correlation", "tensorrt")]
)
def test_a_larger_budget_is_never_refused_nor_slower(cli, tmp_path, monkeypatch, name, target):
    # It is about the choice among plans. Checking every pass of each would triple its time.
    monkeypatch.delenv("ONNXFIT_CHECK_PASSES")
    model, shapes = medium(name)
    command = "fit", model, "-o", tmp_path / "fitted.onnx", shapes, "--target", target, "--memory"
    least = cli.json(*command, "min")
    assert least["runtime_bytes"] <= least["memory"]
    number, unit = re.search(
        r"work is --memory (\d+)(.iB)", cli(*command, least["memory"] - 1, status=1).stderr
    ).groups()
    assert cli.json(*command, number + unit)["fits"]

    ratio, draw = least["before"]["runtime_bytes"] / least["memory"], random.Random(name + target)
    budgets = sorted(int(least["memory"] * ratio ** draw.random()) for _ in range(5))
    reports = [least, *(cli.json(*command, budget) for budget in budgets)]
    seconds = [report["estimated_seconds"] for report in reports if report["rewrites"]]
    assert seconds == sorted(seconds, reverse=True) and seconds[0] > seconds[-1]


def test_a_budget_that_only_the_tensors_keep_does_not_fit(cli, tmp_path):
    model = saved(tmp_path / "m.onnx", "g (float[N] x) => (float[N] y) { a = Sin(x) b = Cos(a) y = Add(a, b) }")
    flags = "--shapes=x:4194304", "--memory", "70MiB"
    report = cli.json("inspect", model, *flags, status=1)
    assert report["peak_bytes"] == 64 * MIB < 70 * MIB < report["runtime_bytes"]
    assert cli.json("inspect", model, *flags, "--target", FIXTURES.parent / "plain_runtime.json")["fits"]


def test_a_shielded_graph_gives_the_same_and_reads_as_the_plain_one(cli, tmp_path):
    text = "g (float[N] x) => (float[?] y) { a = Sin(x) b = CumSum(a, zero) c = CumSum(b, zero) y = ReduceMax(c) }"
    model = saved(tmp_path / "m.onnx", text.replace("{", "<int64 zero = {0}> {", 1))
    flags, fitted = ("--shapes=x:4194304", "--target", "ort-cpu"), tmp_path / "fitted.onnx"
    before = cli.json("inspect", model, *flags)
    report = cli.json("fit", model, "-o", fitted, *flags, "--memory", before["runtime_bytes"] - MIB)
    assert [rewrite["kind"] for rewrite in report["rewrites"]] == ["shield"]
    assert onnx.load(fitted).graph.node[-1].op_type == "If"
    assert cli.json("inspect", fitted, *flags)["tensors"] == before["tensors"]
    assert cli.json("inspect", fitted, flags[0], "--target", "tensorrt", status=1)["refused"]
    x = np.linspace(0, 9, 99, dtype=np.float32)
    np.testing.assert_array_equal(run(fitted, x=x), run(model, x=x))
    (row,) = cli.json("bench", fitted, flags[0], "--runs", 2)["models"]
    assert row["peak_bytes"] <= report["runtime_bytes"]


def test_a_small_request_takes_one_trip(cli, tmp_path):
    body = "t = Transpose<perm=[0,2,1]>(x) s = MatMul(x, t) p = Tanh(s) q = Softmax<axis=1>(p) r = Softmax(q) "
    model = saved(tmp_path / "m.onnx", f"g (float[B,S,4] x) => (float[B,S,4] y) {{ {body} y = MatMul(r, x) }}")
    fitted, profile = tmp_path / "fitted.onnx", ("--minShapes=x:1x1x4", "--maxShapes=x:64x1024x4")
    cli("fit", model, "-o", fitted, *profile, "--target", "ort-cpu", "--memory", "64MiB")

    def trips(*shape):
        options, x = onnxruntime.SessionOptions(), np.random.default_rng(0).normal(size=shape).astype(np.float32)
        options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "trace")
        session = onnxruntime.InferenceSession(fitted, options, providers=["CPUExecutionProvider"])
        np.testing.assert_allclose(session.run(None, {"x": x}), run(model, x=x), atol=1e-5)
        events = json.loads(Path(session.end_profiling()).read_text())
        return sum(event.get("args", {}).get("op_name") == "Tanh" for event in events)

    assert trips(1, 1024, 4) == trips(64, 8, 4) == 1 < trips(7, 1024, 4)


def test_scores_that_tensorrt_fuses_do_not_count(cli, tmp_path):
    def needs(kind, head):
        ends = ", ".join(f"{kind}[1,8,4096,{head}] {name}" for name in "qkv")
        body = "t = Transpose<perm=[0,1,3,2]>(k) s = MatMul(q, t) p = Softmax(s) y = MatMul(p, v)"
        model = saved(tmp_path / "m.onnx", f"g ({ends}) => ({kind}[?,?,?,?] y) {{ {body} }}")
        return cli.json("inspect", model, "--target", "tensorrt")["runtime_bytes"]

    assert needs("float16", 64) < 32 * MIB and min(needs("float", 64), needs("float16", 8)) > 512 * MIB


def test_a_shielded_graph_holds_its_matrices_once(cli, tmp_path):
    g, fitted = Graph(), tmp_path / "fitted.onnx"
    x = g.input("x", [1, 2048])
    for _ in range(4):
        x = g.Tanh(g.MatMul(x, weights(2048, 2048)))
    sums = g.CumSum(g.CumSum(g.Sin(g.input("long", [6 * MIB])), 0), 0)
    model = g.save(tmp_path / "m.onnx", x, g.ReduceMax(sums))
    report = cli.json("fit", model, "-o", fitted, "--target", "ort-cpu", "--memory", "min")
    assert "shield" in [rewrite["kind"] for rewrite in report["rewrites"]]
    (row,) = cli.json("bench", fitted, "--runs", 2)["models"]
    assert row["peak_bytes"] <= report["runtime_bytes"]


def test_each_subgraph_costs_its_handles_on_cuda(cli, tmp_path):
    def needs(loops):
        body = "b (int64 i, bool c, float[4] s) => (bool d, float[4] t) { d = Identity(c) t = Sin(s) }"
        nodes = " ".join(f"x{i + 1} = Loop<body = {body}>(two, , x{i})" for i in range(loops))
        text = f"g (float[4] x0) => (float[4] y) <int64 two = {{2}}> {{ {nodes} y = Neg(x{loops}) }}"
        return cli.json("inspect", saved(tmp_path / "m.onnx", text), "--target", "ort-cuda")["runtime_bytes"]

    assert needs(3) - needs(0) >= 3 * 74 * MIB


@pytest.mark.parametrize(
    ("equation", "left", "right"),
    [("bqd,bkd->bqk", "bqd", "bkd"), ("qbd,dkb->kbq", "qbd", "dkb"), ("aqd,bkd->akbq", "aqd", "bkd")],
)
def test_kernels_that_transpose_are_spelled_out_for_cuda(cli, tmp_path, equation, left, right):
    def shapes(length):
        sizes = {"a": 3, "b": 2, "d": 4, "q": length, "k": length + 1}
        return {"u": [sizes[letter] for letter in left], "v": [sizes[letter] for letter in right]}

    g, fitted = Graph(), tmp_path / "fitted.onnx"
    operands = g.input("u", [*left]), g.input("v", [*right])
    axis = equation.partition(">")[2].index("k")
    scores = g.LogSoftmax(g.Softmax(g.Einsum(*operands, equation=equation), axis=axis), axis=1)
    model = g.save(tmp_path / "m.onnx", g.ReduceMax(scores, [axis]))
    most = ",".join(f"{name}:{'x'.join(map(str, shape))}" for name, shape in shapes(8000).items())
    report = cli.json("fit", model, "-o", fitted, f"--maxShapes={most}", "--target", "ort-cuda", "--memory", "1GiB")
    assert any(rewrite["description"].startswith("Einsum spelled out") for rewrite in report["rewrites"])
    assert b"\x22\x06Einsum" not in fitted.read_bytes()
    for length in (1, 37):
        feeds = {name: weights(*shape).astype(np.float32) for name, shape in shapes(length).items()}
        np.testing.assert_allclose(run(fitted, **feeds), run(model, **feeds), rtol=1e-5, atol=1e-6)
