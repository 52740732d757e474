"""Profiles that are given by the names of dimensions, by a sample, or by the size in a log."""

import shlex

import numpy as np
import pytest
from graphs import Graph, example, run, weights


@pytest.fixture
def model(tmp_path):
    g = Graph()
    q = g.input("q", ["batch", 4, "tokens", 8])
    k, v = (g.Concat(g.input(f"past.{name}", ["batch", 4, "past + 1", 8]), q, axis=2) for name in "kv")
    scores = g.Softmax(g.MatMul(q, g.Transpose(k, perm=[0, 1, 3, 2]), name="/MatMul"), name="/Softmax", out="scores")
    return g.save(tmp_path / "m.onnx", g.Mul(g.MatMul(scores, v), g.input("gain", [None])))


def feeds(batch, tokens, past):
    arrays = {"q": weights(batch, 4, tokens, 8), "gain": np.ones(8)}
    arrays |= {f"past.{name}": np.ones((batch, 4, past, 8)) for name in "kv"}
    return {name: array.astype(np.float32) for name, array in arrays.items()}


DIMS = "--dim", "batch=1:2:4", "--dim=tokens=1:64, past + 1=0:32", "--dim", "gain.shape[0]=8"


def test_dimensions_give_every_input_its_shapes(cli, model):
    profile = cli.json("inspect", model, *DIMS)["profile"]
    assert [profile[end]["past.v"] for end in ("min", "opt", "max")] == [[1, 4, 0, 8], [2, 4, 32, 8], [4, 4, 32, 8]]
    assert (profile["min"]["q"], profile["max"]["q"], profile["max"]["gain"]) == ([1, 4, 1, 8], [4, 4, 64, 8], [8])


def test_every_command_takes_dimensions(cli, tmp_path, model):
    text = cli("inspect", model, *DIMS, "--max-elements=16384", status=1).stdout
    assert "--dim=batch=1:2:4" in text
    [fitted] = cli.json(*shlex.split(text.splitlines()[-1])[1:])["files"]
    assert cli.json("verify", model, fitted, *DIMS)["agrees"]
    assert cli.json("bench", model, *DIMS, "--runs=1")["shapes"]["q"] == [2, 4, 64, 8]


def test_missing_dimensions_are_named(cli, tmp_path, model):
    assert cli.json("inspect", model, "--dim=batch=2", status=1)["open_dimensions"] == [
        "tokens",
        "past + 1",
        "gain.shape[0]",
    ]
    error = cli("fit", model, "-o", tmp_path / "f.onnx", "--dim=batch=2,tokens=3", status=2).stderr
    assert "--dim 'past + 1=MIN:MAX'" in error


def test_a_sample_gives_the_largest_shapes_that_no_flag_does(cli, tmp_path, model):
    np.savez(tmp_path / "in.npz", **feeds(2, 64, 16))
    flags = "--inputs", tmp_path / "in.npz", "--shapes=gain:8", "--dim=batch=2:3", "--max-elements=16384"
    profile = cli.json("fit", model, "-o", tmp_path / "f.onnx", *flags)["profile"]
    assert (profile["min"]["q"], profile["max"]["q"]) == ([2, 4, 1, 8], [3, 4, 64, 8])
    for shape in ((2, 1, 1), (3, 64, 16)):
        np.testing.assert_allclose(run(tmp_path / "f.onnx", feeds(*shape)), run(model, feeds(*shape)), atol=1e-5)


def test_a_sample_for_a_conversion_is_no_profile(cli, tmp_path, model):
    np.savez(tmp_path / "in.npz", **feeds(1, 4, 2))
    assert (
        cli.json("fit", model, "-o", tmp_path / "f.onnx", "--fp16", "--inputs", tmp_path / "in.npz")["profile"]["max"]
        == {}
    )


@pytest.mark.parametrize(
    ("dims", "words"),
    [
        ("sequence=5", "are 'batch', 'tokens', 'past + 1', 'gain.shape[0]'"),
        ("batch", "write NAME=512"),
        ("batch=1-4", "write NAME=512"),
        ("batch=4:", "write NAME=512"),
        ("batch=4:1", "rising order"),
        ("batch=-1", "rising order"),
        ("batch=1,batch=2", "batch=1 and batch=2"),
    ],
)
def test_bad_dimensions(cli, model, dims, words):
    assert words in cli("inspect", model, "--dim", dims, status=2).stderr


def test_an_array_of_another_rank(cli, tmp_path, model):
    np.savez(tmp_path / "in.npz", q=np.ones((2, 3)))
    assert (
        "has 4 dimensions, but its array has 2"
        in cli("inspect", model, "--inputs", tmp_path / "in.npz", status=2).stderr
    )


def diagnose(cli, tmp_path, model, log, *flags):
    (tmp_path / "run.log").write_text(log)
    return cli.json("inspect", model, "--from-log", tmp_path / "run.log", *flags, status=None)


def arena_failure(node, size):
    return (
        f"[ONNXRuntimeError] : 6 : Non-zero status code returned while running Softmax node. Name:'{node}' "
        f"Status Message: Failed to allocate memory for requested buffer of size {-(-size // 256) * 256}"
    )


@pytest.mark.parametrize(
    "node", ["/Softmax", "/MatMul/MatMulScaleFusion/", "/MatMul_FusedMatMulAndScale", "DmlFusedNode_0"]
)
def test_a_byte_count_settles_the_one_open_dimension(cli, tmp_path, model, node):
    log = arena_failure(node, 4 * 3 * 4 * 5001 * 5008)
    report = diagnose(cli, tmp_path, model, log, "--dim=batch=3,past + 1=7,gain.shape[0]=8")
    assert report["profile"]["max"]["q"] == [3, 4, 5001, 8]
    assert report["diagnosis"]["cause"] == "memory" and "tokens=5001" in report["diagnosis"]["explanation"]
    assert report["memory"] < report["runtime_bytes"]


def test_a_byte_count_that_many_shapes_explain_says_what_is_missing(cli, tmp_path, model):
    report = diagnose(cli, tmp_path, model, arena_failure("/Softmax", 2**32), "--dim=past + 1=0,gain.shape[0]=8")
    diagnosis = report["diagnosis"]
    assert (diagnosis["cause"], diagnosis["tensor"], report["memory"]) == ("memory", "scores", None)
    assert "batch=1,tokens=16384 or at batch=4,tokens=8192" in diagnosis["explanation"]
    assert "does not settle 'batch', 'tokens'" in diagnosis["explanation"]
    error = cli("fit", model, "-o", tmp_path / "f.onnx", "--from-log", tmp_path / "run.log", status=2).stderr
    assert "--dim" in error and "lack of memory" in error


def test_dimensions_in_a_log_settle_several(cli, tmp_path, model):
    log = "[E] 4: /Softmax: tensor volume exceeds (2^31)-1, dimensions are [6,4,12000,12100]"
    report = diagnose(cli, tmp_path, model, log, "--dim=gain.shape[0]=8")
    assert (report["profile"]["max"]["q"], report["profile"]["max"]["past.k"]) == ([6, 4, 12000, 8], [6, 4, 100, 8])
    assert (report["diagnosis"]["cause"], report["diagnosis"]["tensor"]) == ("limit", "scores")


def test_an_area_does_not_settle_its_sides(cli, tmp_path):
    log = "[E] 4: x: tensor volume exceeds (2^31)-1, dimensions are [16,16384,16384]"
    report = diagnose(cli, tmp_path, example("diffusion"), log)
    assert "batch=2,height=128,width=128" in report["diagnosis"]["explanation"]
    assert report["diagnosis"]["cause"] == "limit" and {"height", "width"} <= set(report["open_dimensions"])
    assert "batch" not in report["open_dimensions"]


def test_no_verdict_without_shapes(cli, tmp_path, model):
    log = "[E] Error Code 10: Internal Error (Could not find any implementation for node /Softmax.)"
    diagnosis = diagnose(cli, tmp_path, model, log)["diagnosis"]
    assert (diagnosis["cause"], diagnosis["tensor"]) == ("unknown", "scores")
    large = diagnose(cli, tmp_path, model, log, "--dim=batch=4,tokens=8192,past + 1=0,gain.shape[0]=8")
    assert large["diagnosis"]["cause"] == "memory"


@pytest.mark.parametrize("log", [arena_failure("/Softmax", 2**32), "Killed", "Exception(3) tid(5) 887A0005"])
def test_a_model_that_is_too_small_is_not_blamed(cli, tmp_path, model, log):
    report = diagnose(cli, tmp_path, model, log, *DIMS)
    assert (report["diagnosis"]["cause"], report["memory"]) == ("neither", None)
