"""A model with a region, a product and a computed mask, whose programs have format 1.

stored/programs.onnx is ORIGINAL, fitted with its limits and options. Never write it again with a later format.
"""

import json

import numpy as np
import onnx
import onnxfit
import onnxruntime
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument, RuntimeException
from originals import STORED, Original
from test_stored_files import feeds_at, run

FITTED = STORED / "programs.onnx"
ORIGINAL = Original(
    """g (float[1, n, 16] x, bool[1, 1, 1, n] mask) => (float[1, 2, n, 8] y)
       <float hidden = {-inf}, int64[4] heads = {0, 0, 2, 8}, int64 zero = {0}, int64 one = {1}, int64[1] last = {1}> {
    normed = LayerNormalization(x, gain)  gated = Mul(normed, x)
    sums = MatMul(gated, matrix)  biased = Add(sums, gain)  split = Reshape(biased, heads)
    q = Transpose<perm = [0, 2, 1, 3]>(split)  keys = Transpose<perm = [0, 2, 3, 1]>(split)
    shape = Shape(x)  length = Gather(shape, one)  columns = Range(zero, length, one)  rows = Unsqueeze(columns, last)
    earlier = Less(columns, rows)  kept = And(earlier, mask)
    scores = MatMul(q, keys)  masked = Where(kept, scores, hidden)  weights = Softmax(masked)  y = MatMul(weights, q)
    }""",
    {"gain": (16,), "matrix": (16, 16)},
    "x:1x1x16,mask:1x1x1x1",
    "x:1x200x16,mask:1x1x1x200",
    ["--target=ort-cuda", "--max-elements=30000"],
    ("--kernels",),
)


def with_kernels():
    options = onnxruntime.SessionOptions()
    options.register_custom_ops_library(onnxfit.kernels_library())
    return options


def programs_of(model):
    return [attribute for node in model.graph.node for attribute in node.attribute if attribute.name == "program"]


def test_it_holds_each_kind_of_program():
    keys = {key for attribute in programs_of(onnx.load(FITTED)) for key in json.loads(attribute.s)}
    assert {"region", "product", "attention"} <= keys


# The first query sees no key, and so gives NaN. The last length is past the profile.
@pytest.mark.parametrize("length", [1, 77, 200, 333])
@pytest.mark.parametrize("options", [onnxruntime.SessionOptions, with_kernels])
def test_it_runs_with_and_without_the_library(tmp_path, options, length):
    feeds = feeds_at(f"x:1x{length}x16,mask:1x1x1x{length}")
    expected = run(ORIGINAL.save(tmp_path / "original.onnx"), feeds)
    assert np.isnan(expected[0, :, 0]).all() and not np.isnan(expected[0, :, 1:]).any()
    np.testing.assert_allclose(run(FITTED, feeds, options()), expected, atol=1e-4)


def test_it_is_inspected_verified_and_fitted_again(cli, tmp_path):
    flags = *ORIGINAL.profile, *ORIGINAL.limits
    assert cli.json("inspect", FITTED, *flags)["fits"]
    cli("fit", FITTED, "-o", tmp_path / "again.onnx", *flags, "--kernels")
    for model in (FITTED, tmp_path / "again.onnx"):
        assert cli.json("verify", ORIGINAL.save(tmp_path / "original.onnx"), model, *ORIGINAL.profile)["agrees"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda program: program.update(format=2), "format 2, but this onnxfit knows 1"),
        (lambda program: program["steps"].append(["plus", 9999, 0]), "before it is computed"),
        (lambda program: program["steps"].append(["system", 0]), "unknown step"),
        (lambda program: program["operands"][0].update(type=7), "program"),
        (lambda program: program["operands"][0].update(elements=program["results"][0]["shape"][1]), "these shapes"),
    ],
)
def test_a_damaged_program_fails_with_a_message(change, message):
    for index in range(len(programs_of(onnx.load(FITTED)))):
        model = onnx.load(FITTED)
        attribute = programs_of(model)[index]
        change(program := json.loads(attribute.s))
        attribute.s = json.dumps(program).encode()
        with pytest.raises((InvalidArgument, RuntimeException), match=message):
            run(model.SerializeToString(), feeds_at(ORIGINAL.most), with_kernels())
