"""Tiles as Loops, for the ONNX Runtime targets."""

import json

import numpy as np
import onnx
import pytest
from graphs import Graph, run, weights

PROFILE = ["--minShapes=x:1x2x1x24", "--maxShapes=x:1x2x400x24"]
WIDE = 32 * 400 * 24  # elements in each inner tensor


def blocks(g, depth, channels=32):
    h = g.Conv(g.input("x", [1, 2, "h", 24]), weights(channels, 2, 3, 3), pads=[1] * 4)
    for _ in range(depth):
        h = g.Tanh(g.Conv(h, weights(channels, channels, 3, 3), pads=[1] * 4))
    return g.Conv(h, weights(1, channels, 1, 1), out="y")


def fit(cli, original, *flags):
    fitted = original.with_name("fitted.onnx")
    report = cli.json("fit", original, "-o", fitted, *PROFILE, *flags)
    return fitted, report


def bodies(path):
    nodes = onnx.load(path, load_external_data=False).graph.node
    return [node.attribute[0].g for node in nodes if node.op_type == "Loop"]


def assert_agree(original, fitted, **more):
    for height in (1, 2, 37, 399, 400):
        feeds = {"x": np.random.default_rng(height).normal(size=(1, 2, height, 24)).astype(np.float32), **more}
        np.testing.assert_allclose(run(fitted, feeds)[0], run(original, feeds)[0], rtol=1e-4, atol=2e-5)


@pytest.fixture
def original(tmp_path):
    g = Graph()
    return g.save(tmp_path / "original.onnx", blocks(g, 2))


@pytest.mark.parametrize(("target", "holds_weights"), [("ort-cpu", True), ("ort-cuda", False)])
def test_many_tiles_become_one_loop(cli, original, target, holds_weights):
    fitted, _ = fit(cli, original, "--target", target, "--max-elements", WIDE // 16)
    (body,) = bodies(fitted)
    convolutions = [node for node in body.node if node.op_type == "Conv"]
    own = {weight.name for weight in body.initializer}
    assert [node.input[1] in own for node in convolutions] == [holds_weights] * 4
    assert_agree(original, fitted)


@pytest.mark.parametrize("target", ["portable", "tensorrt", "ort-tensorrt"])
def test_tiles_that_tensorrt_may_read_stay_unrolled(cli, original, target):
    fitted, report = fit(cli, original, "--target", target, "--max-elements", WIDE // 16)
    assert report["rewrites"][0]["tiles"] > 16 and not bodies(fitted)


def test_a_target_file_turns_loops_off(cli, original, tmp_path):
    (tmp_path / "t.json").write_text(json.dumps({"format": 1, "extends": "ort-cpu", "loops_from_nodes": 0}))
    fitted, report = fit(cli, original, "--target", tmp_path / "t.json", "--max-elements", WIDE // 16)
    assert report["rewrites"][0]["tiles"] > 16 and not bodies(fitted)


def test_a_weight_that_the_caller_may_override_stays_outside(cli, tmp_path):
    g = Graph()
    y = blocks(g, 1)
    last = g.constants[-1]
    g.input(last.name, last.dims)
    original = g.save(tmp_path / "original.onnx", y)
    fitted, _ = fit(cli, original, "--target", "ort-cpu", "--max-elements", WIDE // 16)
    assert bodies(fitted)
    assert_agree(original, fitted, **{last.name: np.ones(last.dims, np.float32)})


def test_heavy_weights_in_a_loop_go_to_a_data_file(cli, tmp_path):
    g = Graph()
    original = g.save(tmp_path / "original.onnx", blocks(g, 1, 192))
    fitted, report = fit(cli, original, "--target", "ort-cpu", "--max-elements", 192 * 24 * 24)
    assert len(report["files"]) == 2 and fitted.stat().st_size < 2**17
    assert_agree(original, fitted)


def test_a_deep_network_is_stored_along_the_way(cli, tmp_path):
    """In one pass, the halos of 220 convolutions would be longer than the image."""
    g = Graph()
    h = g.Conv(g.input("x", [1, 2, "h", 24]), weights(4, 2, 1, 1))
    for _ in range(220):
        wide = g.Tanh(g.Conv(h, weights(64, 4, 3, 3), pads=[1] * 4))
        h = g.Add(h, g.Conv(wide, weights(4, 64, 1, 1) / 50))
    original = g.save(tmp_path / "original.onnx", g.Neg(h, out="y"))
    needs = cli.json("inspect", original, *PROFILE)
    budget = needs["weight_bytes"] + (needs["peak_bytes"] - needs["weight_bytes"]) // 3
    (tmp_path / "t.json").write_text(json.dumps({"format": 2, "extends": "ort-cuda", "runtime": None}))
    fitted, report = fit(cli, original, "--target", tmp_path / "t.json", "--memory", budget)
    tiles = [rewrite["tiles"] for rewrite in report["rewrites"]]
    assert len(tiles) > 4 and max(tiles) < 40
    assert_agree(original, fitted)
