"""`verify` against rewrites written by hand: each family passes when it is right, and fails with each fault.

Every fault is tried twice: on the whole model, and by samples alone. For the second, the original also makes
a tensor that is too large for any machine.
"""

import numpy as np
import pytest
from graphs import Graph, weights

TILES = 4


def cut(g, x, axis, start, end):
    return g.Slice(x, [start], [end], [axis])


def attention(g, fault):
    q, k, v = (g.Mul(g.input(name, [2, 3, 200, 8]), 1.5, out=f"{name}_in") for name in "qkv")
    k = g.Transpose(k, perm=[0, 1, 3, 2])

    def attend(q, k, v, scale=0.35, axis=-1):
        return g.MatMul(g.Softmax(g.Mul(g.MatMul(q, k), scale), axis=axis), v)

    if fault is None:
        return attend(q, k, v), 2
    tiles = []
    for i in range(TILES):
        rows = cut(g, q, 2, 50 * i, 50 * i + 50)
        if fault == "keys cut with the queries":
            tiles.append(attend(rows, cut(g, k, 3, 50 * i, 50 * i + 50), cut(g, v, 2, 50 * i, 50 * i + 50)))
        elif fault == "last key dropped":
            tiles.append(attend(rows, cut(g, k, 3, 0, -1), cut(g, v, 2, 0, -1)))
        elif fault == "heads of the values permuted":
            tiles.append(attend(rows, k, g.Gather(v, [0, 2, 1], axis=1)))
        else:
            scale = {"lost scale": 1.0, "scale off by a thousandth": 0.35035}.get(fault, 0.35)
            scale = 1.0 if fault == "lost scale in one tile" and i == 2 else scale
            tiles.append(attend(rows, k, v, scale, 2 if fault == "softmax on the wrong axis" else -1))
    if fault == "swapped tiles":
        tiles[1:3] = tiles[2], tiles[1]
    elif fault == "repeated tile":
        tiles[2] = tiles[1]
    elif fault == "last tile left zero":
        tiles[-1] = g.Mul(tiles[-1], 0.0)
    elif fault == "dropped last tile":
        tiles.pop()
    elif fault in ("one NaN", "one infinity"):
        poison = np.zeros((2, 3, 50, 8))
        poison[1, 1, 17, 3] = np.nan if fault == "one NaN" else np.inf
        tiles[1] = g.Add(tiles[1], poison)
    return tiles, 2


def convolution(g, fault):
    x = g.input("x", [1, 3, 96, 50])

    def stack(x):
        hidden = g.Relu(g.Conv(x, weights(8, 3, 3, 3), weights(8), pads=[1] * 4))
        return g.Conv(hidden, weights(4, 8, 3, 3), pads=[1] * 4)

    if fault is None:
        return stack(x), 2
    tiles, halo = [], {"halo short by one": 1, "no halo": 0}.get(fault, 2)
    for start in range(0, 96, 24):
        if fault == "input padded once":
            tiles.append(cut(g, stack(cut(g, g.Pad(x, [0, 0, 2, 0] * 2), 2, start, start + 28)), 2, 2, 26))
            continue
        first = max(start - (1 if fault == "one halo short by one" and start == 48 else halo), 0)
        skip = start - first - (fault == "crop off by one" and start == 24)
        tiles.append(cut(g, stack(cut(g, x, 2, first, start + 24 + halo)), 2, skip, skip + 24))
    return tiles, 2


def normalization(g, fault):
    x = g.input("x", [1, 4, 90, 40])
    if fault is None:
        return g.InstanceNormalization(x, np.ones(4), np.zeros(4)), 2
    tiles = [cut(g, x, 2, start, end) for start, end in [(0, 40), (40, 80), (80, 90)]]
    if fault == "statistics of each tile":
        return [g.InstanceNormalization(tile, np.ones(4), np.zeros(4)) for tile in tiles], 2

    def mean(parts):
        if fault == "uneven tiles weighted alike":
            return g.Mean(*(g.ReduceMean(part, [2, 3]) for part in parts))
        parts = parts[:-1] if fault == "last tile not counted" else parts
        return g.Div(g.Sum(*(g.ReduceSum(part, [2, 3]) for part in parts)), 3600.0)

    centre = mean(tiles)
    own = fault == "spread of the tile means dropped"
    offsets = [g.Sub(tile, g.ReduceMean(tile, [2, 3]) if own else centre) for tile in tiles]
    deviation = g.Sqrt(g.Add(mean([g.Mul(offset, offset) for offset in offsets]), 1e-5))
    return [g.Div(g.Sub(tile, centre), deviation) for tile in tiles], 2


def contraction(g, fault):
    x, w, bias = g.input("x", [60, 64]), weights(64, 20), weights(20)
    if fault is None:
        return g.Gemm(x, w, bias), 0
    biases = bias, bias if fault == "bias added twice" else None
    total = g.Add(*(g.Gemm(cut(g, x, 1, i, i + 32), w[i : i + 32], b) for i, b in zip((0, 32), biases, strict=True)))
    return [total], 0


def argmax(g, fault):
    x = g.input("x", [70, 64])
    if fault is None:
        return g.Cast(g.ArgMax(g.Sin(x), axis=1), to=1), 0
    left, right = (g.Sin(cut(g, x, 1, i, i + 32)) for i in (0, 32))
    later = g.Add(g.ArgMax(right, axis=1), 0 if fault == "index without its tile's offset" else 32)
    index = g.Where(g.Less(g.ReduceMax(left, [1]), g.ReduceMax(right, [1])), later, g.ArgMax(left, axis=1))
    return [g.Cast(index, to=1)], 0


FAULTS = {
    attention: [
        "lost scale", "lost scale in one tile", "scale off by a thousandth", "softmax on the wrong axis",
        "keys cut with the queries", "last key dropped", "heads of the values permuted", "swapped tiles",
        "repeated tile", "last tile left zero", "dropped last tile", "one NaN", "one infinity",
    ],
    convolution: ["halo short by one", "one halo short by one", "no halo", "input padded once", "crop off by one"],
    normalization: [
        "statistics of each tile", "uneven tiles weighted alike", "last tile not counted",
        "spread of the tile means dropped",
    ],
    contraction: ["bias added twice"],
    argmax: ["index without its tile's offset"],
}  # fmt: skip


def write(family, fault, path, ballast):
    g = Graph("original" if fault is None else "fitted")
    result, axis = family(g, fault)
    g.Identity(result, out="region") if fault is None else g.Concat(*result, axis=axis, out="region")
    g.Neg("region", out="y")
    seed = g.input("seed", [1])
    g.Identity(cut(g, g.Expand(seed, [2**40]), 0, 0, 1) if ballast and fault is None else seed, out="z")
    return g.save(path, "y", "z")


def verify(cli, tmp_path, family, fault, kind, status):
    paths = (write(family, which, tmp_path / f"{i}.onnx", kind == "regions") for i, which in enumerate([None, fault]))
    report = cli.json("verify", *paths, status=status)
    assert [check["kind"] for check in report["checks"]] == [kind]
    return report


both_ways = pytest.mark.parametrize("kind", ["whole model", "regions"])


@both_ways
@pytest.mark.parametrize("family", FAULTS)
def test_right_rewrite_passes(cli, tmp_path, family, kind):
    report = verify(cli, tmp_path, family, "none", kind, status=0)
    assert not [gap for gap in report["not_checked"] if "the region that ends" in gap]


@both_ways
@pytest.mark.parametrize(("family", "fault"), [(family, fault) for family in FAULTS for fault in FAULTS[family]])
def test_fault_is_caught_and_its_region_named(cli, tmp_path, family, fault, kind):
    assert verify(cli, tmp_path, family, fault, kind, status=1)["checks"][0]["region"] == "region"


@pytest.mark.parametrize(("last_row", "status"), [(10**9, 0), (5990, 1)])
def test_fault_that_shows_only_where_the_original_cannot_run(cli, tmp_path, last_row, status):
    def model(bounds):
        g = Graph(f"t{len(bounds)}")
        x = g.input("x", ["n", 4])
        keys, tiles = g.Transpose(x), []
        for start, end in bounds:
            tiles.append(g.MatMul(g.Softmax(g.MatMul(cut(g, x, 0, start, end), keys)), x))
        g.Concat(*tiles, cut(g, x, 0, bounds[-1][1], 10**9), axis=0, out="y")
        return g.save(tmp_path / f"{len(bounds)}.onnx", "y")

    tiled = [(start, start + 500) for start in range(0, 5500, 500)] + [(5500, last_row)]
    profile = "--minShapes=x:8x4", "--optShapes=x:1000x4", "--maxShapes=x:6000x4"
    report = cli.json("verify", model([(0, 10**9)]), model(tiled), *profile, "--memory", "300MiB", status=status)
    assert [(check["kind"], check["agrees"]) for check in report["checks"]] == [
        *[("whole model", True)] * 3,
        ("regions", status == 0),
    ]
    assert report["checks"][-1]["shapes"] == {"x": [6000, 4]}
