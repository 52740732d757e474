"""Ways in which published models are written, and what the planner must make of them."""

import numpy as np
import onnx
import onnxruntime
import pytest
from graphs import Graph, run, weights
from onnx import TensorProto

MIB = 1 << 20


def least(cli, model, fitted, *flags):
    return cli.json("fit", model, "-o", fitted, "--target", "ort-cpu", "--memory", "min", *flags)


def noise(**shapes):
    return {name: np.random.default_rng(0).normal(size=shape).astype(np.float32) for name, shape in shapes.items()}


def normalised(g, x):
    """Each channel over time, in elementary operators."""
    centred = g.Sub(x, g.ReduceMean(x, [2]))
    return g.Div(centred, g.Sqrt(g.Add(g.ReduceMean(g.Mul(centred, centred), [2]), 1e-5)))


def convolved(g, x, taps=3):
    return g.Conv(x, weights(16, 16, taps), pads=[taps // 2] * 2)


def test_branches_that_are_written_side_by_side_run_in_turn(cli, tmp_path):
    def peak(name, steps):
        g, fitted = Graph(), tmp_path / "fitted.onnx"
        branches = [g.input("x", [1, 16, "length"])] * 4
        stages = (lambda x, i: convolved(g, x, 2 * i + 1), lambda x, _: g.CumSum(g.CumSum(x, 2), 1))
        stages += (lambda x, _: g.ReduceMean(g.Conv(x, weights(256, 16, 1)), [2]),)
        for branch, stage in steps:
            branches[branch] = stages[stage](branches[branch], branch)
        model = g.save(tmp_path / name, g.Sum(*branches))
        report = least(cli, model, fitted, "--maxShapes=x:1x16x200000")
        np.testing.assert_allclose(run(fitted, noise(x=(1, 16, 99))), run(model, noise(x=(1, 16, 99))), atol=1e-3)
        return report["peak_bytes"]

    steps = [(branch, stage) for branch in range(4) for stage in range(3)]
    assert peak("levels.onnx", sorted(steps, key=lambda step: step[1])) == peak("branches.onnx", steps)


def test_a_spelled_out_norm_is_folded_along_time(cli, tmp_path):
    g, fitted = Graph(), tmp_path / "fitted.onnx"
    y = g.Conv(g.input("x", [1, 1, "length"]), weights(16, 1, 1))
    for _ in range(3):
        y = g.Add(y, convolved(g, g.Sin(normalised(g, convolved(g, normalised(g, y))))))
    model = g.save(tmp_path / "m.onnx", g.Conv(y, weights(1, 16, 1)))
    # One value of 16 channels would take 64 MiB.
    cli("fit", model, "-o", fitted, "--target=ort-cpu", "--memory=48MiB", f"--maxShapes=x:1x1x{MIB}")
    np.testing.assert_allclose(run(fitted, noise(x=(1, 1, 5000))), run(model, noise(x=(1, 1, 5000))), atol=1e-4)


def attention(g, x, past=None, mask=None):
    """With four heads of 16."""
    q, k, v = (
        g.Transpose(g.Reshape(g.MatMul(x, weights(64, 64) * i), [1, -1, 4, 16]), perm=[0, 2, 1, 3]) for i in (1, 2, 3)
    )
    if past:
        k, v = g.Concat(past, k, axis=2), g.Concat(past, v, axis=2)
    scores = g.Mul(g.MatMul(q, g.Transpose(k, perm=[0, 1, 3, 2])), 0.01)
    mixed = g.MatMul(g.Softmax(g.Add(scores, mask) if mask else g.Tanh(scores)), v)
    return g.Add(x, g.MatMul(g.Reshape(g.Transpose(mixed, perm=[0, 2, 1, 3]), [1, -1, 64]), weights(64, 64)))


def test_a_mask_that_all_layers_share_is_not_stored(cli, tmp_path):
    g, fitted, tokens = Graph(), tmp_path / "fitted.onnx", 6000
    x = g.input("x", [1, "tokens", 64])
    times = g.input("times", [1, 1, "tokens", 1])
    mask = g.Where(g.Less(g.Transpose(times, perm=[0, 1, 3, 2]), times), 0.0, -9.0)
    for _ in range(12):
        x = attention(g, x, mask=mask)
        x = g.Add(x, g.MatMul(g.Relu(g.MatMul(x, weights(64, 256))), weights(256, 64)))
    model = g.save(tmp_path / "m.onnx", g.MatMul(x, weights(64, 2)))
    cli("fit", model, "-o", fitted, "--target=ort-cpu", f"--memory={4 * tokens * tokens}", f"--dim=tokens=1:{tokens}")
    feeds = noise(x=(1, 300, 64), times=(1, 1, 300, 1))
    np.testing.assert_allclose(run(fitted, feeds), run(model, feeds), rtol=1e-3, atol=1e-3)


def test_a_loop_reads_cached_keys_without_a_transposed_copy(cli, tmp_path):
    g, fitted = Graph(), tmp_path / "fitted.onnx"
    model = g.save(
        tmp_path / "m.onnx", attention(g, g.input("x", [1, "tokens", 64]), g.input("past", [1, 4, "past", 16]))
    )
    cli("fit", model, "-o", fitted, "--target=ort-cpu", "--memory=100MiB", "--dim=tokens=1:4096", "--dim=past=0:4096")
    kinds = optimised_nodes(fitted, tmp_path)
    assert "Loop" in kinds and kinds.count("Transpose") == optimised_nodes(model, tmp_path).count("Transpose")
    feeds = noise(x=(1, 1, 64), past=(1, 4, 50, 16))
    np.testing.assert_allclose(run(fitted, feeds), run(model, feeds), atol=1e-5)


def optimised_nodes(model, folder):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(folder / "optimised.onnx")
    onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    nodes = list(onnx.load(options.optimized_model_filepath).graph.node)
    for node in nodes:
        nodes.extend(inner for attribute in node.attribute for inner in attribute.g.node)
    return [node.op_type for node in nodes]


def test_what_is_not_cut_keeps_its_bits_under_the_optimiser(cli, tmp_path):
    """The scale follows from a shape. As a constant it would be folded into the product."""
    g, fitted = Graph(), tmp_path / "fitted.onnx"
    x = g.input("x", ["rows", 24])
    x = g.Reshape(x, g.Concat(g.Shape(x, end=1), [-1], axis=0))
    scale = g.Div(1.0, g.Sqrt(g.Cast(g.Shape(x, start=1), to=TensorProto.FLOAT)))
    small = g.MatMul(g.Mul(x, scale), weights(24, 24))
    large = g.ReduceMax(g.Sin(g.MatMul(g.input("long", ["length", 1]), weights(1, 4096))), [1])
    model = g.save(tmp_path / "m.onnx", small, large)
    assert least(cli, model, fitted, "--dim=rows=1:9", "--dim=length=1:4096")["rewrites"]
    feeds = noise(x=(9, 24), long=(5, 1))
    np.testing.assert_array_equal(run(fitted, feeds)[0], run(model, feeds)[0])


@pytest.mark.parametrize(("kernel", "is_scaled"), [([9], False), ([9], True), ([3, 3], False), ([1, 3, 3], False)])
def test_filters_count_twice_only_where_they_are_copied(cli, tmp_path, kernel, is_scaled):
    g, model = Graph(), tmp_path / "m.onnx"
    x = g.input("x", [1, 256, *[4] * len(kernel)])
    for layer in range(16):
        x = g.Conv(x, weights(256, 256, *kernel) + layer, pads=[size // 2 for size in kernel] * 2)
        x = g.Tanh(g.Mul(x, weights(256, 1)) if is_scaled else x)
    onnx.save(onnx.load(g.save(model, x)), model, save_as_external_data=True, size_threshold=4096)
    predicted = cli.json("inspect", model, "--target", "ort-cpu")["runtime_bytes"]
    (row,) = cli.json("bench", model, "--runs", 2)["models"]
    assert predicted / 1.5 < row["peak_bytes"] <= predicted
