"""ONNX's own tests of single operators, through `inspect` and `fit`."""

import warnings
from pathlib import Path

import numpy as np
import onnx
import onnx.reference
import pytest
from onnx import numpy_helper

CASES = sorted((Path(onnx.__file__).parent / "backend/test/data/node").glob("test_*"))
LEAST_SHARE_INFERRED = 0.95
# Opsets below 9 are upgraded only where the meaning stays, and this one's Scan would lose an axis.
CASES = [case for case in CASES if case.name != "test_scan_sum"]


def tensors(case, kind, values):
    """The case's arrays by name, without its sequences and optionals."""
    return {
        value.name: numpy_helper.to_array(onnx.load_tensor(case / f"test_data_set_0/{kind}_{i}.pb"))
        for i, value in enumerate(values)
        if value.type.HasField("tensor_type")
    }


def for_inference(case, path):
    """Hides the outputs' shapes. Small inputs become constants, as shapes and axes are in real models."""
    model = onnx.load(case / "model.onnx")
    for name, array in tensors(case, "input", model.graph.input).items():
        if array.size <= 16 and array.ndim <= 1 and array.dtype != object:
            model.graph.initializer.append(numpy_helper.from_array(array, name))
            model.graph.input.remove(next(value for value in model.graph.input if value.name == name))
    outputs = tensors(case, "output", model.graph.output)
    for value in model.graph.output:
        if value.name in outputs:
            value.type.tensor_type.ClearField("shape")
    del model.graph.value_info[:]
    onnx.save(model, path)
    return {name: list(array.shape) for name, array in outputs.items()}


def test_shapes_are_inferred_and_never_wrong(cli, tmp_path):
    total, wrong, missed = 0, [], []
    for case in CASES:
        shapes = for_inference(case, tmp_path / "m.onnx")
        report = cli.json("inspect", tmp_path / "m.onnx", status=None)
        found = {tensor["name"]: tensor for tensor in report.get("tensors", [])}
        if "error" in report:
            wrong.append(f"{case.name}: {report['error']}")
        for name, shape in shapes.items():
            total += 1
            tensor = found.get(name)
            if tensor and tensor["formula"] == str(shape):
                continue
            missed.append(case.name)
            # A size that depends on the data has a formula, and its shape is only a bound.
            if tensor and (
                tensor["formula"] == str(tensor["shape"])
                or len(shape) != len(tensor["shape"])
                or np.greater(shape, tensor["shape"]).any()
            ):
                wrong.append(f"{case.name}: {name} is {shape}, not {tensor['formula']}")
    print(f"{total - len(missed)} of {total} shapes are inferred; not those of {sorted(set(missed))}")
    assert wrong == []
    assert 1 - len(missed) / total >= LEAST_SHARE_INFERRED


def evaluate(model, feeds):
    np.random.seed(0)
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        return onnx.reference.ReferenceEvaluator(model).run(None, feeds)


def operations(model):
    """What the graph computes, whatever its names. Only what reading normalises is left out."""
    return [
        (node.op_type, sorted((a.name, a.SerializeToString()) for a in node.attribute if not a.HasField("g")))
        for node in model.graph.node
        if node.op_type != "Constant"
    ]


@pytest.mark.parametrize("part", range(4))
def test_results_are_unchanged_by_fit(cli, tmp_path, part):
    faults, compared, refused = [], 0, 0
    for case in CASES[part::4]:
        done = cli("fit", case / "model.onnx", "-o", tmp_path / "out.onnx", status=None)
        if done.returncode != 0:
            refused += 1
            faults.append(f"{case.name}: {done.stderr}")
            continue
        original, fitted = onnx.load(case / "model.onnx"), onnx.load(tmp_path / "out.onnx")
        onnx.checker.check_model(fitted)
        assert (fitted.graph.input, fitted.graph.output) == (original.graph.input, original.graph.output), case.name
        feeds = tensors(case, "input", original.graph.input)
        try:
            want = evaluate(original, feeds)
        except Exception:  # it takes sequences, or the evaluator lacks the operator
            assert operations(fitted) == operations(original), case.name
            continue
        compared += 1
        if any(node.op_type.startswith(("Bernoulli", "Random")) for node in original.graph.node):
            assert operations(fitted) == operations(original), case.name
        else:
            np.testing.assert_equal(evaluate(fitted, feeds), want, case.name)
    print(f"{compared} compared, {refused} refused")
    assert faults == [] and compared > 0.9 * len(CASES) / 4
