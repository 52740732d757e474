"""Sizes that depend on data: the graph's bounds, the user's and measured ones, and what happens beyond them."""

import shlex

import numpy as np
import onnx
import pytest
from graphs import Graph, run, weights
from onnx import TensorProto

TIGHT = "--max-elements=4096"
TOKENS = weights(16, 4).astype(np.float32)


def speech(path, cap=None, tokens=16):
    """Each token lasts for a predicted number of frames. Two tensors take their length from that sum."""
    g = Graph()
    durations = g.Ceil(g.input("durations", [tokens]))
    total = g.Cast(g.ReduceSum(durations, keepdims=0), to=TensorProto.INT64, out="total")
    frames = total if cap is None else g.Clip(total, 1, cap, out="frames")
    ends = g.CumSum(durations, 0)
    time = g.Unsqueeze(g.Cast(g.Range(0, frames, 1), to=TensorProto.FLOAT), [1])
    inside = g.And(g.Less(time, ends), g.GreaterOrEqual(time, g.Sub(ends, durations)))
    x = g.MatMul(g.Cast(inside, to=TensorProto.FLOAT), g.input("tokens", [tokens, 4]))
    offset = g.Expand([0.5], g.Concat(g.Unsqueeze(frames, [0]), [64], axis=0))
    return g.save(path, g.MatMul(g.Tanh(g.Add(g.MatMul(x, weights(4, 64)), offset)), weights(64, 2), out="y"))


def spoken(each):
    return {"durations": np.full(16, each, np.float32), "tokens": TOKENS}


def points(path):
    g = Graph()
    where = g.Transpose(g.NonZero(g.Greater(g.input("heat", [64, 64]), 0.0), out="where"))
    described = g.Tanh(g.MatMul(g.Cast(where, to=TensorProto.FLOAT), weights(2, 64) / 64))
    return g.save(path, g.MatMul(described, weights(64, 8), out="y"))


def heat(count):
    return {"heat": np.where(np.arange(4096) < count, 1, -1).astype(np.float32).reshape(64, 64)}


def agree(original, fitted, feeds):
    for want, got in zip(run(original, feeds), run(fitted, feeds), strict=True):
        assert got.shape == want.shape
        np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-5)


def agree_or_stop(original, fitted, feeds):
    try:
        run(fitted, feeds)
    except Exception as error:
        # A Loop over nothing stops before the guard is reached.
        assert "outside_its_bound" in str(error) or "division by zero" in str(error)
    else:
        agree(original, fitted, feeds)


def sizes(report):
    return {size["name"]: size["most"] for size in report["data_sizes"]}


def test_inspect_names_the_one_size_that_the_others_follow_from(cli, tmp_path):
    model = speech(tmp_path / "m.onnx")
    assert sizes(cli.json("inspect", model, status=1)) == {"total": None}
    assert "--bound total=N" in cli("inspect", model, status=1).stdout
    assert "--bound total=N" in cli("fit", model, "-o", tmp_path / "f.onnx", status=1).stderr


def test_no_bound_is_asked_for_where_it_would_not_help(cli, tmp_path):
    g = Graph()
    count = g.Cast(g.ReduceMax(g.input("x", [4]), keepdims=0), to=TensorProto.INT64)
    model = g.save(tmp_path / "m.onnx", g.Squeeze(g.Range(0, count, 1)))
    error = cli("fit", model, "-o", tmp_path / "f.onnx", status=1).stderr
    assert "value_info" in error and "--bound" not in error


@pytest.mark.parametrize("target", ["portable", "ort-cpu"])
@pytest.mark.parametrize("bound", ["total=512", "total=32:512"])
def test_a_given_bound(cli, tmp_path, target, bound):
    model, fitted = speech(tmp_path / "m.onnx"), tmp_path / "f.onnx"
    report = cli.json("fit", model, "-o", fitted, TIGHT, "--bound", bound, "--target", target)
    assert report["before"]["largest_elements"] == 512 * 64 and report["largest_elements"] <= 4096
    for each in (2, 7, 32):
        agree(model, fitted, spoken(each))
    for each in (-3, 0, 1, 33, 500):
        agree_or_stop(model, fitted, spoken(each))


def test_the_command_that_inspect_prints_has_the_bound(cli, tmp_path):
    text = cli("inspect", speech(tmp_path / "m.onnx"), TIGHT, "--bound=total=512", status=1).stdout
    assert cli.json(*shlex.split(text.splitlines()[-1])[1:])["fits"]


def test_clip_bounds_a_length(cli, tmp_path):
    model, fitted = speech(tmp_path / "m.onnx", cap=256), tmp_path / "f.onnx"
    assert sizes(cli.json("fit", model, "-o", fitted, TIGHT)["before"]) == {"frames": 256}
    for each in (-3, 0, 1, 16, 100):
        agree(model, fitted, spoken(each))


def test_a_declared_length_is_a_bound(cli, tmp_path):
    g = Graph()
    segments = g.input("segments", [256], np.int64)
    members = g.OneHot(segments, g.Add(g.ReduceMax(segments, keepdims=0, out="last"), 1), [0.0, 1.0])
    model, fitted = g.save(tmp_path / "m.onnx", g.MatMul(g.Transpose(members), weights(256, 4))), tmp_path / "f.onnx"
    proto = onnx.load(model)
    next(value for value in proto.graph.value_info if value.name == members).CopyFrom(
        onnx.helper.make_tensor_value_info(members, TensorProto.FLOAT, [256, 48])
    )
    onnx.save(proto, model)
    report = cli.json("fit", model, "-o", fitted, TIGHT)
    assert sizes(report) == {"last": 47} and "as the file declares" in report["warnings"][0]
    for count in (1, 20, 48):
        agree(model, fitted, {"segments": np.arange(256) % count})
    agree_or_stop(model, fitted, {"segments": np.arange(256)})


def test_a_negative_count_is_not_taken_for_a_size(cli, tmp_path):
    g = Graph()
    start = g.Clip(g.Cast(g.ReduceMin(g.input("x", [4]), keepdims=0), to=TensorProto.INT64), -200, 100)
    steps = g.Unsqueeze(g.Cast(g.Range(start, 50, 1), to=TensorProto.FLOAT), [1])
    model = g.save(tmp_path / "m.onnx", g.ReduceMax(g.Sin(g.Mul(steps, weights(1, 64))), [1]))
    report = cli.json("fit", model, "-o", tmp_path / "f.onnx", TIGHT)
    assert report["before"]["largest_elements"] == 250 * 64
    for least in (-500, -3, 0, 49, 50, 500):
        agree(model, tmp_path / "f.onnx", {"x": np.full(4, least, np.float32)})


@pytest.mark.parametrize(("cap", "most"), [(10, 2 * 3 * 10), (2**63 - 1, 2 * 3 * 500)])
def test_suppression_keeps_its_cap_for_each_class_of_each_image(cli, tmp_path, cap, most):
    g = Graph()
    kept = g.NonMaxSuppression(g.input("boxes", [2, 500, 4]), g.input("scores", [2, 3, 500]), [cap], [0.5], out="kept")
    model = g.save(tmp_path / "m.onnx", kept)
    assert sizes(cli.json("inspect", model)) == {"kept.shape[0]": most}
    apart = np.arange(500)[:, None] * 2 + np.array([0, 0, 1, 1])
    feeds = {"boxes": np.stack([apart, apart]).astype(np.float32), "scores": np.ones((2, 3, 500), np.float32)}
    assert len(run(model, feeds)[0]) == most


@pytest.mark.parametrize(("cap", "most"), [(20, 20), (None, 300)])
def test_top_k_of_a_count(cli, tmp_path, cap, most):
    g = Graph()
    x = g.input("x", [300])
    k = g.Cast(g.Abs(g.ReduceMax(x)), to=TensorProto.INT64)
    best, _ = g.TopK(x, k if cap is None else g.Min(k, [cap]), results=2)
    model = g.save(tmp_path / "m.onnx", g.ReduceMax(g.Sin(g.Mul(g.Unsqueeze(best, [1]), weights(1, 512))), [1]))
    assert cli.json("fit", model, "-o", tmp_path / "f.onnx", TIGHT)["before"]["largest_elements"] == most * 512
    for peak in (0, 1, 17, 300):
        agree(model, tmp_path / "f.onnx", {"x": np.linspace(-1, peak, 300, dtype=np.float32)})


@pytest.mark.parametrize("name", ["where", "where.shape[1]"])
def test_a_bound_tightens_that_of_the_graph(cli, tmp_path, name):
    model, fitted = points(tmp_path / "m.onnx"), tmp_path / "f.onnx"
    assert "where.shape[1]: at most 4,096, by the graph" in cli("inspect", model).stdout
    cli("fit", model, "-o", fitted, TIGHT, status=1)
    assert cli.json("fit", model, "-o", fitted, TIGHT, "--bound", f"{name}=400")["rewrites"]
    for count in (0, 1, 399, 400):
        agree(model, fitted, heat(count))
    for count in (401, 4096):
        agree_or_stop(model, fitted, heat(count))


@pytest.mark.parametrize(
    ("make", "feeds", "bounds"), [(speech, spoken(20), {"total": 360}), (points, heat(320), {"where.shape[1]": 360})]
)
def test_bounds_are_measured_with_room_to_spare(cli, tmp_path, make, feeds, bounds):
    model, fitted = make(tmp_path / "m.onnx"), tmp_path / "f.onnx"
    np.savez(tmp_path / "in.npz", **feeds)
    report = cli.json("fit", model, "-o", fitted, TIGHT, "--inputs", tmp_path / "in.npz")
    assert sizes(report) == bounds and "is 320 on --inputs" in report["warnings"][0]
    agree(model, fitted, feeds)
    assert cli.json("verify", model, fitted, "--inputs", tmp_path / "in.npz")["agrees"]


def test_a_measured_bound_grows_with_the_profile_and_yields_to_a_given_one(cli, tmp_path):
    np.savez(tmp_path / "in.npz", **spoken(20))
    flags = speech(tmp_path / "m.onnx", tokens="n"), "--inputs", tmp_path / "in.npz", "--dim=n=1:64"
    assert sizes(cli.json("inspect", *flags)) == {"total": 4 * 360}
    assert sizes(cli.json("inspect", *flags, "--bound=total=999")) == {"total": 999}


@pytest.mark.parametrize(
    ("bound", "words"),
    [
        ("frames=5", "such as 'total'"),
        ("total", "write NAME=4000"),
        ("total=9:3", "rising order"),
        ("total=1,total=2", "keep one"),
        ("total=99999999999999999999", "cannot read"),
    ],
)
def test_bad_bounds(cli, tmp_path, bound, words):
    assert words in cli("inspect", speech(tmp_path / "m.onnx"), "--bound", bound, status=2).stderr


@pytest.mark.parametrize("divisor", [3, 7, 25, 300])
def test_resizing_by_a_reciprocal(cli, tmp_path, divisor):
    g = Graph()
    model = g.save(tmp_path / "m.onnx", g.Resize(g.input("x", [1, 1, "n"]), None, [1, 1, 1 / divisor], out="y"))
    for n in (divisor * 1000 - 1, divisor * 1000, 2**22 // divisor * divisor):
        bound = cli.json("inspect", model, f"--dim=n={divisor}:{n}")["largest_elements"]
        real = run(model, {"x": np.zeros((1, 1, n), np.float32)})[0].size
        assert bound == real if float(np.float32(1 / divisor)) * divisor >= 1 else bound >= real


def test_a_refusal_asks_for_a_bound_before_it_gives_up_an_output(cli, tmp_path):
    g = Graph()
    where = g.Transpose(g.NonZero(g.input("heat", [512, 512]), out="where"))
    model = g.save(tmp_path / "m.onnx", where, g.MatMul(g.Cast(where, to=TensorProto.FLOAT), weights(2, 256)))
    command = "fit", model, "-o", tmp_path / "fitted.onnx", "--memory=64MiB"
    message = cli(*command, status=1).stderr
    assert "--bound 'where.shape[1]=N'" in message and "--drop-output" not in message
    cli(*command, "--bound=where.shape[1]=1000")
