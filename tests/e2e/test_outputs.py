"""--slice-output and --drop-output."""

import shlex

import numpy as np
import onnx
import pytest
from graphs import Graph, run, weights

PROFILE = "--dim=batch=1:2", "--dim=tokens=1:256"
LAST = "--slice-output=logits[:,-1:]"


@pytest.fixture
def model(tmp_path):
    g = Graph()
    hidden = g.Tanh(g.MatMul(g.CumSum(g.input("x", ["batch", "tokens", 8]), 1), weights(8, 16)), out="hidden")
    logits = g.Add(g.MatMul(hidden, weights(16, 512)), weights(1, 512), out="logits")
    return g.save(tmp_path / "m.onnx", logits, hidden)


def feeds(batch, tokens):
    return {"x": weights(batch, tokens, 8).astype(np.float32)}


@pytest.mark.parametrize(
    ("part", "index"),
    [
        ("[:,-1:]", np.s_[:, -1:]),
        ("[:, -1, :]", np.s_[:, -1]),
        ("[:,:4]", np.s_[:, :4]),
        ("[..., 3:-400]", np.s_[..., 3:-400]),
        ("[0, ..., -2:, 7]", np.s_[0, ..., -2:, 7]),
    ],
)
def test_a_slice_is_what_numpy_takes(cli, tmp_path, model, part, index):
    fitted, flag = tmp_path / "f.onnx", f"--slice-output=logits{part}"
    cli("fit", model, "-o", fitted, *PROFILE, flag)
    assert [output.name for output in onnx.load(fitted).graph.output] == ["logits", "hidden"]
    for shape in ((1, 1), (2, 3), (2, 256)):
        (logits, hidden), got = run(model, feeds(*shape)), run(fitted, feeds(*shape))
        assert got[0].shape == logits[index].shape
        np.testing.assert_allclose(got[0], logits[index], rtol=1e-5, atol=1e-5)
        np.testing.assert_array_equal(got[1], hidden)
    np.savez(tmp_path / "in.npz", **feeds(2, 256))
    np.savez(tmp_path / "out.npz", logits=logits, hidden=hidden)
    files = "--inputs", tmp_path / "in.npz", "--expect", tmp_path / "out.npz"
    assert cli.json("verify", model, fitted, *PROFILE, flag, *files)["agrees"]
    for pair in ((model, fitted), (fitted, model)):
        assert cli.json("bench", *pair, *PROFILE, flag, "--runs=1")["models"][1]["error"] < 1e-5


@pytest.mark.parametrize("limit", [(), ("--max-elements=8192",), ("--target=ort-cpu", "--memory=1GiB")])
def test_the_slice_moves_up_whatever_the_limits(cli, tmp_path, model, limit):
    report = cli.json("fit", model, "-o", tmp_path / "f.onnx", *PROFILE, LAST, *limit)
    assert report["largest_elements"] == 2 * 256 * 16
    assert [rewrite["kind"] for rewrite in report["rewrites"]][:2] == ["outputs", "selection"]


def test_a_dropped_output_is_not_computed(cli, tmp_path, model):
    fitted = tmp_path / "f.onnx"
    report = cli.json("fit", model, "-o", fitted, *PROFILE, "--drop-output=log*")
    assert report["weight_bytes"] < 1024
    np.testing.assert_array_equal(run(fitted, feeds(2, 5)), run(model, feeds(2, 5))[1:])
    assert cli.json("verify", model, fitted, *PROFILE, "--drop-output=logits")["agrees"]
    assert "--drop-output" in cli("verify", model, fitted, *PROFILE, status=2).stderr


def test_verify_tells_one_slice_from_another(cli, tmp_path, model):
    cli("fit", model, "-o", tmp_path / "f.onnx", *PROFILE, LAST)
    assert not cli.json("verify", model, tmp_path / "f.onnx", *PROFILE, "--slice-output=logits[:,:1]", status=1)[
        "agrees"
    ]
    report = cli.json("verify", model, tmp_path / "f.onnx", *PROFILE, status=1)
    assert "--slice-output" in report["checks"][-1]["finding"]


def follow_advice(cli, *command):
    advice = cli(*command, status=1).stderr.rpartition(", add ")[2]
    assert cli.json(*command, *shlex.split(advice))["fits"]
    return shlex.split(advice)


def test_a_refusal_suggests_the_last_position(cli, tmp_path, model):
    advice = follow_advice(cli, "fit", model, "-o", tmp_path / "f.onnx", *PROFILE, "--max-elements=8192")
    assert advice == ["--slice-output", "logits[:,-1:]"]


def test_a_refusal_suggests_dropping_a_family(cli, tmp_path):
    g = Graph()
    x, maps = g.input("x", [1, 2, 128, 4]), []
    for layer in range(2):
        maps.append(g.Softmax(g.MatMul(x, g.Transpose(x, perm=[0, 1, 3, 2])), out=f"attentions.{layer}"))
        x = g.MatMul(maps[-1], x)
    model = g.save(tmp_path / "m.onnx", x, *maps)
    advice = follow_advice(cli, "fit", model, "-o", tmp_path / "f.onnx", "--max-elements=8192")
    assert advice == ["--drop-output", "attentions.*"]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--slice-output=logit[0]"], "outputs are 'logits', 'hidden'"),
        (["--slice-output=logits"], "as NumPy does"),
        (["--slice-output=logits[::2]"], "no steps"),
        (["--slice-output=logits[:,:]"], "keeps all"),
        (["--slice-output=logits[0,0,0,0]"], "names 4 axes, but the output has 3"),
        (["--slice-output=logits[...,512]"], "element 512 of an axis of 512"),
        (["--slice-output=logits[...,5:2]"], "keeps nothing"),
        ([LAST, "--drop-output=logits"], "both sliced and dropped"),
        (["--drop-output=*"], "no output"),
    ],
)
def test_bad_changes(cli, model, flags, words):
    assert words in cli("inspect", model, *PROFILE, *flags, status=2).stderr
