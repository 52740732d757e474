"""The sampled reference gives what ONNX Runtime gives for the whole tensor, operator by operator."""

import numpy as np
import pytest
from graphs import Graph, weights

MOST = 2**63 - 1


def windows(g, x):
    for stride, dilation, pads in [(1, 1, [1, 1, 1, 1]), (2, 1, [0, 2, 1, 0]), (3, 2, [2, 0, 0, 3]), (4, 1, [0] * 4)]:
        options = {"strides": [stride, stride], "pads": pads}
        yield g.Conv(x, weights(6, 2, 3, 3), weights(6), group=2, dilations=[dilation] * 2, **options)
        yield g.ConvTranspose(x, weights(4, 3, 4, 5), output_padding=[stride - 1, 0], **options)
        for ceil in (0, 1):
            yield g.MaxPool(x, kernel_shape=[4, 4], ceil_mode=ceil, **options)
        yield g.AveragePool(x, kernel_shape=[4, 4], count_include_pad=stride % 2, **options)
        for mode in ("SAME_UPPER", "SAME_LOWER"):
            yield g.Conv(x, weights(2, 4, 4, 5), strides=[stride, 2], auto_pad=mode)
    for mode in ("nearest", "linear", "cubic"):
        for transform in ("half_pixel", "asymmetric", "align_corners"):
            options = {"mode": mode, "coordinate_transformation_mode": transform}
            yield g.Resize(x, None, [1.0, 1, 2, 1.7], **options)
            yield g.Resize(x, None, None, [2, 4, 45, 210], **options)
    yield g.Resize(x, None, None, [2, 4, 30, 35], mode="linear", antialias=1)
    yield g.DepthToSpace(x, blocksize=2, mode="CRD")
    yield g.SpaceToDepth(x, blocksize=5)


def movement(g, x):
    for shape in ([8, -1], [2, 4, 9, 10, 7, 10], [-1, 1, 63], [1, 360, 140, 1], [-1]):
        yield g.Reshape(x, shape)
    yield g.Squeeze(g.Unsqueeze(g.Flatten(x, axis=3), [0, 3]), [3])
    yield g.Transpose(x, perm=[2, 0, 3, 1])
    yield g.Transpose(x)
    yield g.Slice(x, [-3, 5], [-MOST, MOST], [2, -1], [-2, 3])
    yield g.Concat(x, g.Cos(x), g.Slice(x, [0], [0], [2]), g.Neg(x), axis=-2)
    yield from g.Split(x, [20, 1, 49], axis=3, results=3)
    for mode in ("constant", "reflect", "edge"):
        yield g.Pad(x, [0, 0, 3, 9, 0, 0, 20, 1], 0.5, mode=mode)
    yield g.Pad(x, [-4, 6], None, [-1])
    yield g.Expand(g.Slice(x, [1], [2], [2]), [3, 1, 1, 30, 1])
    yield g.Tile(x, [1, 2, 1, 3])
    yield g.Trilu(x, np.int64(-7))
    yield g.Trilu(x, upper=0)
    yield g.Gather(x, [[5, -1, 3], [0, 0, 80]], axis=2)
    yield g.GatherElements(x, g.ArgMax(x, axis=2), axis=2)
    yield g.GridSample(x, g.Reshape(g.Slice(x, [0], [2], [1]), [2, 70, 90, 2]))
    yield g.Add(x, g.ConstantOfShape(g.Shape(x)))


def arithmetic(g, x):
    for op in ("Sum", "Mean", "Max", "Min", "L1", "L2", "SumSquare", "LogSumExp"):
        yield getattr(g, f"Reduce{op}")(x, [1, -1], keepdims=len(op) % 2)
    yield g.ReduceMax(x, keepdims=0)
    yield g.GlobalAveragePool(x)
    yield g.Softmax(x, axis=2)
    yield g.TopK(x, [5], axis=2, results=2)[0]
    yield g.CumSum(x, np.int64(-2), reverse=1)
    yield g.LayerNormalization(x, weights(90, 70), axis=2)
    yield g.InstanceNormalization(x, weights(4), weights(4))
    yield g.Reshape(g.InstanceNormalization(g.Reshape(x, [0, 2, -1]), weights(2), weights(2)), g.Shape(x))
    yield g.BatchNormalization(x, weights(4), weights(4), weights(4), np.full(4, 2.0))
    yield g.MatMul(x, g.Transpose(x, perm=[0, 1, 3, 2]))
    yield g.MatMul(weights(4, 33, 90), x)
    yield g.MatMul(x, weights(70))
    yield g.MatMul(weights(90), x)
    yield g.Gemm(g.Flatten(x, axis=3), weights(720, 40), weights(40), transA=1)
    yield g.Einsum(x, x, equation="b h i d, b g j d -> i b j")
    yield g.Einsum(x, x, equation="...ij,...kj->...ki")
    yield g.Where(g.Less(x, 0.1), weights(90, 1), x)
    yield g.DequantizeLinear(g.QuantizeLinear(x, [0.1, 0.2, 0.3, 0.4]), [0.1, 0.2, 0.3, 0.4])


def too_large_for_one_piece(g, x):
    tokens = g.Reshape(x, [-1, 24])
    pairs = g.MatMul(tokens, g.Transpose(tokens))
    yield g.MatMul(g.Softmax(pairs), tokens)
    yield g.ReduceMax(g.Mul(g.Softmax(pairs, axis=0), g.Softmax(pairs, axis=1)), [1])
    for op in ("Sum", "Mean", "Max", "Min", "L2"):
        yield getattr(g, f"Reduce{op}")(g.Abs(pairs))
    image = g.Conv(g.Resize(x, None, [1.0, 1, 8, 8]), weights(4, 4, 3, 3))
    yield g.Conv(g.InstanceNormalization(image, weights(4), weights(4)), weights(2, 4, 3, 3), strides=[4, 4])


@pytest.mark.parametrize("family", [windows, movement, arithmetic, too_large_for_one_piece])
def test_samples_equal_the_whole(cli, tmp_path, family):
    """The two models differ only in their inner names, and in a tensor that keeps the original from running."""

    def write(prefix):
        g = Graph(prefix)
        x, seed = g.input("x", [2, 4, 90, 70]), g.input("seed", [1])
        outputs = [g.Identity(y, out=f"y{i}") for i, y in enumerate(family(g, g.Sin(x)))]
        ballast = g.Slice(g.Expand(seed, [2**40]), [0], [1]) if prefix == "original" else seed
        return g.save(tmp_path / f"{prefix}.onnx", *outputs, g.Identity(ballast, out="z")), len(outputs) + 1

    (original, count), (fitted, _) = write("original"), write("fitted")
    report = cli.json("verify", original, fitted, "--memory", "350MiB")
    assert report["checks"][0]["finding"].startswith(f"Sampled {count} of {count} "), report["not_checked"]
