"""Cuts each of ONNX's tests of single operators along each of its factors, and compares with the stored results.

Usage: cut_node_tests.py CUT_MODELS [WORD], for the tests with WORD in their names. ctest runs it. It also fails if an
operator has a signature, but is cut neither here nor in cut_cases.cpp.
"""

import subprocess
import sys
import tempfile
import warnings
from collections import defaultdict
from pathlib import Path

import numpy as np
import onnx
import onnx.reference
import onnxruntime
from onnx import numpy_helper

CASES = sorted((Path(onnx.__file__).parent / "backend/test/data/node").glob("test_*"))
LEAST_CUT = 1200  # the rest have no factor, or types such as float8 that no operator slices
UNREADABLE = "test_scan_sum"  # its Scan is of opset 8, and has no later form
# Their first operand is a shape or a bound, not data.
GENERATORS = ("ConstantOfShape", "Range")


def stored(case, kind, values):
    paths = (case / f"test_data_set_0/{kind}_{i}.pb" for i in range(len(values)))
    return {
        value.name: numpy_helper.to_array(onnx.load_tensor(path)) for value, path in zip(values, paths, strict=True)
    }


def prepare(case):
    """The model with its inputs and results, or None unless all are tensors. Shapes and axes become constants."""
    model = onnx.load(case / "model.onnx")
    graph = model.graph
    if not all(value.type.HasField("tensor_type") for value in (*graph.input, *graph.output)):
        return None
    model.ir_version = max(model.ir_version, 4)
    for node in graph.node:
        if node.op_type.startswith("Random") and all(attribute.name != "seed" for attribute in node.attribute):
            node.attribute.append(onnx.helper.make_attribute("seed", 1.0))
    feeds = stored(case, "input", graph.input)
    for value in graph.input[0 if graph.node[0].op_type in GENERATORS else 1 :]:
        if (array := feeds[value.name]).size <= 16 and array.ndim <= 1 and array.dtype != object:
            graph.initializer.append(numpy_helper.from_array(feeds.pop(value.name), value.name))
            graph.input.remove(value)
    return model, feeds, list(stored(case, "output", graph.output).values())


def in_runtime(path, feeds):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"]).run(None, feeds)


def in_reference(path, feeds):
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        return onnx.reference.ReferenceEvaluator(onnx.load(path, "protobuf")).run(None, feeds)


def fault(runner, path, feeds, wanted):
    """The tolerances are those of ONNX's own test runner."""
    try:
        for got, want in zip(runner(path, feeds), wanted, strict=True):
            assert (got.shape, got.dtype) == (want.shape, want.dtype), f"{got.dtype}{got.shape}, not {want.shape}"
            if want.dtype.kind in "OU":
                np.testing.assert_array_equal(got, want)
            else:
                np.testing.assert_allclose(got.astype(float), want.astype(float), rtol=1e-3, atol=1e-7)
    except Exception as error:
        return f"{runner.__name__}: {' '.join(str(error).split())[:300]}"
    return None


def complaint(path):
    """The evaluator takes types that the standard does not allow."""
    try:
        onnx.checker.check_model(path, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        return f"is not valid: {' '.join(str(error).split())[:300]}"
    return None


def judge_of(path, feeds, wanted):
    """ONNX Runtime if it runs the uncut model, else the evaluator; and the results that the tiles must give.

    Those are the stored ones, unless the runner misses them uncut too.
    """
    try:
        runner, uncut = in_runtime, in_runtime(path, feeds)
    except Exception:
        runner, uncut = in_reference, in_reference(path, feeds)
    return runner, uncut if fault(lambda *_: uncut, path, feeds, wanted) else wanted


def check(path, feeds, wanted, cuts, operators):
    """Yields what is wrong."""
    runner, wanted = judge_of(path, feeds, wanted)
    is_valid = not complaint(path)
    for mode, *fields in cuts:
        if len(fields) == 1:
            yield f"mode {mode} cannot be cut: {fields[0]}"
            continue
        operator, tiles, factors_without_mode = fields
        operators.add(operator)
        # A Reshape's shortest tile can be the whole.
        if (int(tiles) < 2 and operator != ".Reshape") or int(factors_without_mode) > 0:
            yield f"mode {mode} has {tiles} tiles, and {factors_without_mode} factors have no mode"
        if found := (is_valid and complaint(f"{path}.{mode}")) or fault(runner, f"{path}.{mode}", feeds, wanted):
            yield f"mode {mode} {found}"


def main(program, word=""):
    def ask(*paths):
        return subprocess.run([program, *paths], stdout=subprocess.PIPE, text=True, check=True).stdout.splitlines()

    faults, operators, cuts, tests = [], set(), defaultdict(list), {}
    with tempfile.TemporaryDirectory() as folder:
        for case in CASES:
            if word in case.name and case.name != UNREADABLE and (test := prepare(case)):
                onnx.save(test[0], path := f"{folder}/{case.name}.onnx")
                tests[path] = test[1:]
        for path, *fields in (line.split("\t") for line in ask(*tests)):
            cuts[path].append(fields)
        for path, modes in cuts.items():
            faults += [f"{Path(path).stem}: {found}" for found in check(path, *tests[path], modes, operators)]
    if not word:
        faults += [f"{name} has a signature but no cut test" for name in ask() if name not in operators]
        faults += [f"fewer than {LEAST_CUT} node tests are cut"] * (len(cuts) < LEAST_CUT)
    print(*faults, sep="\n")
    print(f"{len(cuts)} of {len(tests)} node tests were cut, in {sum(map(len, cuts.values()))} ways")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
