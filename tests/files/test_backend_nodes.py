"""ONNX's own tests of single operators, through `inspect` and `fit`. tests/compiler/node_tests cuts them."""

import re
import warnings
from pathlib import Path

import numpy as np
import onnx
import onnx.reference
import onnxfit
from onnx import numpy_helper
from twins import run

CASES = sorted((Path(onnx.__file__).parent / "backend/test/data/node").glob("test_*"))
LEAST_SHARE_INFERRED = 0.95
# Nothing bounds these models' sequences and strings, so `fit` promises nothing.
UNBOUNDED = re.compile("seq|string_split|_opt$")
# Opsets below 9 are upgraded only where the meaning stays, and this one's Scan would lose an axis.
CASES = [case for case in CASES if case.name != "test_scan_sum"]


def tensors(case, kind, values):
    """The case's arrays by name, without its sequences and optionals."""
    return {
        value.name: numpy_helper.to_array(onnx.load_tensor(case / f"test_data_set_0/{kind}_{i}.pb"))
        for i, value in enumerate(values)
        if value.type.HasField("tensor_type")
    }


def with_small_inputs_fixed(case):
    """Small inputs become constants, as shapes and axes are in real models."""
    model = onnx.load(case / "model.onnx")
    model.ir_version = max(model.ir_version, 4)
    for name, array in tensors(case, "input", model.graph.input).items():
        if array.size <= 16 and array.ndim <= 1 and array.dtype != object:
            model.graph.initializer.append(numpy_helper.from_array(array, name))
            model.graph.input.remove(next(value for value in model.graph.input if value.name == name))
    return model


def for_inference(case, path):
    """Hides the outputs' shapes, and returns them."""
    model = with_small_inputs_fixed(case)
    outputs = tensors(case, "output", model.graph.output)
    for value in model.graph.output:
        if value.name in outputs:
            value.type.tensor_type.ClearField("shape")
    del model.graph.value_info[:]
    onnx.save(model, path)
    return {name: list(array.shape) for name, array in outputs.items()}


def test_shapes_are_inferred_and_never_wrong(tmp_path):
    total, wrong, missed = 0, [], []
    for case in CASES:
        path = tmp_path / f"{case.name}.onnx"
        shapes = for_inference(case, path)
        found = {tensor["name"]: tensor for tensor in onnxfit.inspect(path).data["tensors"]}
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


def results_of(model, feeds):
    """None if they are random, the model takes sequences, or the evaluator lacks an operator."""
    if any(node.op_type.startswith(("Bernoulli", "Random")) for node in model.graph.node):
        return None
    try:
        return evaluate(model, feeds)
    except Exception:
        return None


def run_somehow(path, feeds):
    """In the evaluator, if ONNX Runtime lacks the operator or this use of it."""
    try:
        return run(path, feeds)
    except Exception:
        return evaluate(onnx.load(path), feeds)


def operations(model):
    """What the graph computes, whatever its names. Only what reading normalises is left out."""
    return [
        (
            node.op_type,
            sorted((a.name, a.SerializeToString()) for a in node.attribute if not a.HasField("g")),
        )
        for node in model.graph.node
        if node.op_type != "Constant"
    ]


def refusal(model, output):
    """In this process, which is several times quicker than starting the program."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            onnxfit.fit(model, output)
    except (onnxfit.DoesNotFit, onnxfit.InputError) as error:
        return error
    return None


def test_results_are_unchanged_by_fit(tmp_path):
    refused, compared = [], 0
    for case in CASES:
        original = onnx.load(case / "model.onnx")
        feeds = tensors(case, "input", original.graph.input)
        if error := refusal(case / "model.onnx", tmp_path / "out.onnx"):  # a size may depend on an input's value
            original = with_small_inputs_fixed(case)
            feeds = {value.name: feeds[value.name] for value in original.graph.input if value.name in feeds}
            error = refusal(original, tmp_path / "out.onnx")
        if error:
            assert isinstance(error, onnxfit.DoesNotFit) and "unknown" in str(error), f"{case.name}: {error}"
            refused.append(case.name)
            continue
        fitted = onnx.load(tmp_path / "out.onnx")
        onnx.checker.check_model(fitted)
        assert (fitted.graph.input, fitted.graph.output) == (original.graph.input, original.graph.output), case.name
        if fitted.opset_import != original.opset_import:  # it was upgraded
            stored = tensors(case, "output", original.graph.output).values()
            for got, want in zip(run_somehow(tmp_path / "out.onnx", feeds), stored, strict=True):
                if want.dtype == object:
                    np.testing.assert_array_equal(got, want, case.name)
                else:
                    np.testing.assert_allclose(got, want, rtol=1e-3, atol=1e-7, err_msg=case.name)
            compared += 1
        elif (want := results_of(original, feeds)) is None:
            assert operations(fitted) == operations(original), case.name
        else:
            np.testing.assert_equal(evaluate(fitted, feeds), want, case.name)
            compared += 1
    print(f"{compared} compared; refused: {refused}")
    assert [name for name in refused if not UNBOUNDED.search(name)] == []
    assert compared > 0.9 * len(CASES)
