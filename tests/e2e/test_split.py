"""`split`, and the other commands on its folder."""

import json
import re
import resource

import numpy as np
import onnx
import pytest
from graphs import FIXTURES, Graph, described, example, run
from stages import DECODER_PROFILE, assert_close, chain, decoder, decoder_feeds, manifest_of, matrix, rows, run_stages

MIB = 1 << 20
ROWS = "--dim=rows=1:64"


def names(ports):
    return [port["name"] for port in ports]


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_caches_masks_shapes_and_shared_weights(cli, tmp_path):
    model, folder = decoder(tmp_path / "m.onnx"), tmp_path / "stages"
    report = cli.json("split", model, "-o", folder, "--devices=4", *DECODER_PROFILE)
    stages = manifest_of(folder)["stages"]
    assert len(stages) == 4 and not report["rewrites"]
    for stage in stages:
        onnx.checker.check_model(folder / stage["file"], full_check=True)
    received = [name for stage in stages for name in names(stage["inputs"])]
    assert all(received.count(f"past.{layer}") == 1 for layer in range(4))
    assert "bias" not in received
    # Only the shape of the first layer's input reaches the last stage.
    assert sum(port["shape"] == [1, -1, 64] and "past" not in port["name"] for port in stages[-1]["inputs"]) <= 2
    for tokens, past in [(1, 0), (1, 37), (200, 100), (333, 5)]:
        feeds = decoder_feeds(tokens, past)
        assert_close(run_stages(folder, feeds), run(model, feeds))
    assert cli.json("verify", model, folder)["agrees"]


def test_it_cuts_at_the_narrow_place_among_those_that_balance(cli, tmp_path):
    g = Graph()
    x = g.input("x", [512, 512])
    for seed, (before, after) in enumerate([(512, 512)] * 10 + [(512, 8), (8, 512)] + [(512, 512)] * 10):
        x = g.MatMul(x, matrix(seed, before, after))
    report = cli.json("split", g.save(tmp_path / "m.onnx", x), "-o", tmp_path / "stages", "--devices=2")
    assert [stage["received_bytes"] for stage in report["stages"]] == [0, 512 * 8 * 4]


def test_time_is_balanced_and_not_weights(cli, tmp_path):
    g = Graph()
    x, small = g.input("x", [2048, 128]), g.constant(matrix(0, 128, 128))
    for _ in range(12):
        x = g.Tanh(g.MatMul(x, small))
    x = g.MatMul(g.ReduceMean(x, [0]), matrix(1, 128, 8192))
    stages = cli.json("split", g.save(tmp_path / "m.onnx", x), "-o", tmp_path / "s", "--devices=3")["stages"]
    products = [[node.op_type for node in onnx.load(stage["file"]).graph.node].count("MatMul") for stage in stages]
    assert products == [4, 4, 5]


def test_the_budget_decides_the_number_and_default_sessions_keep_it(cli, tmp_path):
    model, folder = chain(tmp_path / "m.onnx", layers=12, width=1024), tmp_path / "stages"
    report = cli.json("split", model, "-o", folder, ROWS, "--memory=30MiB", "--target=ort-cpu")
    assert len(report["stages"]) == 3
    whole, staged = cli.json("bench", model, folder, "--runs=2")["models"]
    assert staged["error"] == 0 and whole["peak_bytes"] > 48 * MIB
    for measured, predicted in zip(staged["stages"], report["stages"], strict=True):
        assert 12 * MIB < measured["peak_bytes"] <= predicted["runtime_bytes"] <= 30 * MIB
    assert cli.json("inspect", folder)["stages"] == report["stages"]
    assert "does not fit" in cli("inspect", folder, "--memory=20MiB", status=1).stdout
    assert not cli.json("inspect", folder, "--dim=rows=100000", status=1)["fits"]


@pytest.mark.parametrize("target", ["ort-cpu", "portable"])
@pytest.mark.parametrize("name", ["causal_gqa", "volume_unet"])
def test_tiles_inside_stages(cli, tmp_path, name, target):
    model, folder = next(path for path in FIXTURES if path.stem == name), tmp_path / "stages"
    shapes = f"--minShapes={described(model)['min']}", f"--maxShapes={described(model)['medium']}"
    report = cli.json("split", model, "-o", folder, *shapes, "--memory=200MiB", "--devices=2", "--target", target)
    assert "tiles" in [rewrite["kind"] for rewrite in report["rewrites"]]
    (row,) = cli.json("bench", folder, f"--shapes={described(model)['medium']}", "--runs=2")["models"]
    for measured, predicted in zip(row["stages"], report["stages"], strict=True):
        assert measured["peak_bytes"] <= predicted["runtime_bytes"] <= 200 * MIB
    assert cli.json("verify", model, folder)["agrees"]


def test_one_loop_over_the_batch_would_leave_nothing_to_cut(cli, tmp_path):
    g = Graph()
    x = g.input("x", ["rows", 64])
    for seed in range(8):
        x = g.MatMul(g.Tanh(g.MatMul(x, matrix(seed, 64, 2048))), matrix(seed, 2048, 64))
    model, folder = g.save(tmp_path / "m.onnx", x), tmp_path / "stages"
    report = cli.json(
        "split", model, "-o", folder, "--dim=rows=1:16384", "--devices=4", "--memory=96MiB", "--target=ort-cpu"
    )
    assert report["rewrites"] and [round(stage["weight_bytes"] / MIB) for stage in report["stages"]] == [2] * 4
    assert_close(run_stages(folder, rows(3000, width=64)), run(model, rows(3000, width=64)))


def test_skip_connections_of_an_exported_unet_pass_stages_by(cli, tmp_path):
    model, folder = example("diffusion"), tmp_path / "stages"
    cli("split", model, "-o", folder, "--devices=4", f"--maxShapes={described(model)['small']}")
    first, *others = manifest_of(folder)["stages"]
    skips = set(names(first["outputs"])) & set(names(others[-1]["inputs"]))
    assert skips - set(names(others[0]["inputs"])) - set(names(others[1]["inputs"]))
    assert cli.json("verify", model, folder)["agrees"]


def test_the_size_that_a_refusal_names_works(cli, tmp_path):
    command = "split", chain(tmp_path / "m.onnx", width=1024), "-o", tmp_path / "stages", ROWS, "--devices=2"
    size = re.search(r"work is --memory (\d+.iB)", cli(*command, "--memory=12MiB", status=1).stderr)[1]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m.onnx"]
    report = cli.json(*command, "--memory", size)
    assert len(report["stages"]) == 2 and report["memory"] - MIB < cli.json(*command, "--memory=min")["memory"]


def test_odd_interfaces(cli, tmp_path):
    """An unused input, one that is returned, one with a default, a constant output, and a scalar between stages."""
    g = Graph()
    x, gain = g.input("x", ["rows", 256]), g.input("gain", [256])
    g.input("unused", [3])
    g.constants.append(onnx.numpy_helper.from_array(np.full(256, 2, np.float32), gain))
    y = g.Mul(g.MatMul(x, matrix(0, 256, 256)), gain)
    top = g.ReduceMax(y, keepdims=0)
    y = g.Mul(g.Div(g.MatMul(g.MatMul(y, matrix(1, 256, 256)), matrix(2, 256, 256)), top), gain)
    model = g.save(tmp_path / "m.onnx", y, x, g.Identity(np.arange(3)))
    cli("split", model, "-o", tmp_path / "stages", "--devices=3", ROWS)
    feeds = rows(5) | {"unused": np.zeros(3, np.float32)}
    for given in (feeds, feeds | {gain: np.full(256, 5, np.float32)}):
        assert_close(run_stages(tmp_path / "stages", given), run(model, given))
    assert cli.json("verify", model, tmp_path / "stages")["agrees"]


def test_random_numbers_are_drawn_once(cli, tmp_path):
    g = Graph()
    noise = g.RandomNormalLike(np.zeros((64, 256)))
    y = x = g.Add(g.input("x", [64, 256]), noise)
    for _ in range(4):
        y = g.MatMul(y, np.eye(256))
    model = g.save(tmp_path / "m.onnx", g.Sub(y, noise), x)
    cli("split", model, "-o", tmp_path / "stages", "--devices=2")
    nodes = [node for file in (tmp_path / "stages").glob("*.onnx") for node in onnx.load(file).graph.node]
    assert [node.op_type for node in nodes].count("RandomNormalLike") == 1
    np.testing.assert_allclose(run_stages(tmp_path / "stages", rows(64))[0], rows(64)["x"], atol=1e-5)


def test_sizes_that_depend_on_data_keep_their_bounds(cli, tmp_path):
    g = Graph()
    x = g.input("x", [4096, 256])
    kept = g.Compress(x, g.Greater(g.ReduceMean(x, [1], keepdims=0), 0.1), axis=0, out="kept")
    for seed in range(6):
        kept = g.MatMul(kept, matrix(seed, 256, 256))
    model, folder = g.save(tmp_path / "m.onnx", kept), tmp_path / "stages"
    report = cli.json("split", model, "-o", folder, "--devices=3", "--bound=kept=1000", "--memory=64MiB")
    assert cli.json("inspect", folder)["stages"] == report["stages"]
    assert [dims[0] for dims in manifest_of(folder)["stages"][-1]["profile"]["max"].values()] == [1000]
    assert_close(run_stages(folder, rows(4096)), run(model, rows(4096)))


def test_a_graph_with_too_few_places(cli, tmp_path):
    report = cli.json("split", chain(tmp_path / "m.onnx", layers=1), "-o", tmp_path / "stages", "--devices=5", ROWS)
    assert len(report["stages"]) == 2 and "not 5" in report["warnings"][0]


def test_verify_finds_a_stage_that_was_changed(cli, tmp_path):
    model, folder = chain(tmp_path / "m.onnx"), tmp_path / "stages"
    cli("split", model, "-o", folder, "--devices=3", ROWS)
    with open(folder / "stage_1.onnx.data", "r+b") as data:
        data.write(np.ones(256, np.float32).tobytes())
    assert not cli.json("verify", model, folder, status=1)["agrees"]


def test_only_an_earlier_result_is_replaced_and_only_by_a_whole_one(cli, tmp_path):
    model, folder = chain(tmp_path / "m.onnx"), tmp_path / "stages"
    command = "split", model, "-o", folder, ROWS
    cli(*command, "--devices=2")
    two = contents(folder)
    cli(*command, "--devices=4", "--triton")
    four = contents(folder)
    full_disk = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))}
    assert "cannot write" in cli(*command, "--devices=2", status=2, **full_disk).stderr
    assert contents(folder) == four
    cli("split", model, "-o", f"{folder}/", ROWS, "--devices=2")
    assert contents(folder) == two
    assert (
        "would replace the input" in cli("split", folder / "stage_0.onnx", *command[2:], "--devices=2", status=2).stderr
    )
    (folder / "notes.txt").write_text("mine")
    assert "notes.txt" in cli(*command, "--devices=3", status=2).stderr
    assert "it is a file" in cli("split", model, "-o", model, ROWS, "--devices=2", status=2).stderr
    assert len(contents(folder)) == len(two) + 1
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m.onnx", "stages"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([ROWS], "--memory SIZE"),
        ([ROWS, "--memory=min"], "--devices N"),
        ([ROWS, "--devices=0"], "from 1 to 64"),
        ([ROWS, "--devices=65"], "from 1 to 64"),
        (["--devices=2"], "have no shape"),
        ([ROWS, "--devices=2", "--triton", "--target=tensorrt"], "try --target ort-cuda"),
    ],
)
def test_bad_flags(cli, tmp_path, flags, message):
    assert message in cli("split", chain(tmp_path / "m.onnx", 2), "-o", tmp_path / "stages", *flags, status=2).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["m.onnx"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m: m | {"format": 2}, "upgrade onnxfit"),
        (lambda m: m | {"stages": m["stages"][::-1]}, "no earlier stage's output"),
        (lambda m: m | {"stages": m["stages"][:1]}, "which no stage has"),
        (lambda m: m | {"stages": []}, "0 stages"),
        (lambda m: m | {"stages": [m["stages"][0] | {"file": "../m.onnx"}]}, "outside its folder"),
        (lambda m: m | {"inputs": 3}, "is damaged"),
        (lambda m: [m], "is damaged"),
    ],
)
def test_a_bad_manifest(cli, tmp_path, change, message):
    model, folder = chain(tmp_path / "m.onnx", 2), tmp_path / "stages"
    cli("split", model, "-o", folder, "--devices=2", ROWS)
    (folder / "manifest.json").write_text(json.dumps(change(manifest_of(folder))))
    for command in (["inspect"], ["verify", model], ["bench"]):
        assert message in cli(*command, folder, status=2).stderr


def test_each_stage_gets_a_trtexec_command_with_its_own_shapes(cli, tmp_path):
    report = cli.json(
        "split", chain(tmp_path / "m.onnx"), "-o", tmp_path / "s", "--devices=2", ROWS, "--target=tensorrt"
    )
    (name,) = names(manifest_of(tmp_path / "s")["stages"][1]["inputs"])
    assert {f"--minShapes={name}:1x256", f"--maxShapes={name}:64x256"} < set(report["stages"][1]["trtexec"])
