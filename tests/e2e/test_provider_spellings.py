"""What plain `ort-cuda` rewrites for speed. Every operator here has a kernel on the CPU too."""

from collections import Counter

import numpy as np
import onnx
import pytest
from graphs import Graph, run, weights
from onnx import TensorProto

END = 2**62
BATCH, TOKENS, HEADS, SIZE = 2, 1024, 4, 32
ORDER = [0, 2, 1, 3]


def fitted(cli, tmp_path, block, tokens=TOKENS, opset=20, flags=()):
    """The operators of the fitted block, and fit's answer. An oversize product beside it makes the model change."""
    g = Graph(opset=opset)
    y = block(g, g.input("x", [BATCH, tokens, HEADS, SIZE]))
    column = g.input("column", [4096, 1])
    other = g.ReduceMax(g.Sin(g.MatMul(column, g.Transpose(column))), [1])
    original, result = g.save(tmp_path / "model.onnx", y, other), tmp_path / "fitted.onnx"
    profile = [f"--minShapes=x:{BATCH}x1x{HEADS}x{SIZE}", f"--maxShapes=x:{BATCH}x{TOKENS}x{HEADS}x{SIZE}"]
    flags = [*flags, *profile * isinstance(tokens, str), "--max-elements", 2**24 - 1]
    answer = cli.json("fit", original, "-o", result, "--target", "ort-cuda", *flags)
    random = np.random.default_rng(0)
    for length in (TOKENS, 37) if isinstance(tokens, str) else (tokens,):
        feeds = {"x": random.normal(size=(BATCH, length, HEADS, SIZE)), "column": random.normal(size=(4096, 1))}
        feeds = {name: value.astype(np.float32) for name, value in feeds.items()}
        tolerance = 2e-2 if "--fp16" in flags else 2e-5
        np.testing.assert_allclose(run(result, feeds)[0], run(original, feeds)[0], atol=tolerance)
    return Counter(node.op_type for node in onnx.load(result).graph.node), answer


def positions(g, x):
    return g.Range(np.int64(0), g.Gather(g.Shape(x), np.int64(1)), np.int64(1))


def rotated(g, x, interleaved, equal_pairs):
    angles = g.Mul(g.Unsqueeze(g.Cast(positions(g, x), to=TensorProto.FLOAT), [1]), np.linspace(0.1, 1, SIZE // 2))
    partners = angles if equal_pairs else g.Neg(angles)
    heads_first = g.Transpose(x, perm=ORDER)
    if interleaved:
        column = g.Unsqueeze(angles, [-1])
        table = g.Reshape(g.Concat(column, column if equal_pairs else g.Neg(column), axis=-1), [-1, SIZE])
        first, second = (g.Unsqueeze(g.Slice(heads_first, [start], [END], [-1], [2]), [-1]) for start in (0, 1))
        turned = g.Reshape(g.Concat(g.Neg(second), first, axis=-1), [0, 0, 0, SIZE])
    else:
        table = g.Concat(angles, partners, axis=-1)
        first, second = g.Split(heads_first, axis=-1, num_outputs=2, results=2)
        turned = g.Concat(g.Neg(second), first, axis=-1)
    return g.Add(g.Mul(heads_first, g.Cos(table)), g.Mul(turned, g.Sin(table)))


@pytest.mark.parametrize("interleaved", [False, True])
@pytest.mark.parametrize("equal_pairs", [True, False])
def test_a_rotation_is_fused_only_if_each_pair_has_one_angle(cli, tmp_path, interleaved, equal_pairs):
    operators, _ = fitted(cli, tmp_path, lambda g, x: rotated(g, x, interleaved, equal_pairs), "tokens")
    assert operators["RotaryEmbedding"] == equal_pairs


def test_an_rms_norm_is_spelled_as_the_optimiser_wants_it(cli, tmp_path):
    def block(g, x):
        root = g.Sqrt(g.Add(g.ReduceMean(g.Mul(x, x), [-1]), 1e-3))
        return g.Mul(g.Mul(x, g.Reciprocal(root)), weights(SIZE))

    operators, _ = fitted(cli, tmp_path, block)
    assert (operators["Pow"], operators["Reciprocal"]) == (1, 0)


@pytest.mark.parametrize(("approximate", "fused"), [("tanh", "FastGelu"), ("none", "BiasGelu")])
def test_a_gelu_takes_its_bias(cli, tmp_path, approximate, fused):
    def block(g, x):
        return g.Gelu(g.Add(g.MatMul(x, weights(SIZE, 64)), weights(64)), approximate=approximate)

    assert fitted(cli, tmp_path, block)[0][fused] == 1


def assigned(g, into, value, places):
    """into[..., places] = value, as PyTorch exports it."""
    order = [3, 1, 2, 0]
    scattered = g.ScatterND(g.Transpose(into, perm=order), np.array(places)[:, None], g.Transpose(value, perm=order))
    return g.Transpose(scattered, perm=order)


@pytest.mark.parametrize(
    ("slices", "left"),
    [
        ([range(0, SIZE, 2), range(1, SIZE, 2)], 0),
        ([range(2, SIZE, 4)], 0),
        ([range(5, 21), range(16), range(16, SIZE)], 0),
        ([[1, 2, 4, 8], range(0, 16, 2), range(7, -1, -1)], 3),
    ],
)
def test_a_scatter_into_a_regular_slice_becomes_a_join(cli, tmp_path, slices, left):
    def block(g, x):
        y = g.Cos(x)
        for turn, places in enumerate(slices):
            y = assigned(g, y, g.Add(g.Slice(x, [0], [len(places)], [3]), float(turn)), list(places))
        return y

    assert fitted(cli, tmp_path, block, "tokens")[0]["ScatterND"] == left


def test_a_pad_becomes_a_join(cli, tmp_path):
    assert fitted(cli, tmp_path, lambda g, x: g.Pad(x, [0, 3, 0, 1, 0, 5, 2, 0], 0.5), "tokens")[0]["Pad"] == 0


def test_gaps_among_the_providers_kernels_are_bridged_or_named(cli, tmp_path):
    def block(g, x):
        truths = g.Equal(g.Cast(g.Mul(x, 3.0), to=TensorProto.INT8), np.int8(-1))
        return g.Add(g.Atan(g.Mish(x)), g.Cast(truths, to=TensorProto.FLOAT))

    operators, answer = fitted(cli, tmp_path, block)
    assert operators["Mish"] == 0
    assert any(rewrite["description"].startswith("Equal computed in float32") for rewrite in answer["rewrites"])
    (warning,) = [text for text in answer["warnings"] if "host" in text]
    assert "Atan" in warning and "more" not in warning


def test_masked_attention_is_padded_to_the_lengths_that_the_kernel_takes(cli, tmp_path):
    def block(g, x):
        x = g.Transpose(g.Tile(x, [1, 2, 1, 1]), perm=ORDER)
        signs = g.Slice(x, [0, 0], [1, 1], [1, 3])
        scores = g.Mul(g.MatMul(x, g.Transpose(x, perm=[0, 1, 3, 2])), SIZE**-0.5)
        bias = g.Where(g.Greater(g.Transpose(signs, perm=[0, 1, 3, 2]), -0.5), 0.0, -1e4)
        return g.MatMul(g.Softmax(g.Add(scores, bias), axis=-1), x)

    _, answer = fitted(cli, tmp_path, block, "tokens", flags=["--fp16"])
    assert any("masked attention into com.microsoft" in rewrite["description"] for rewrite in answer["rewrites"])
