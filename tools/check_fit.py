#!/usr/bin/env python3
"""Judge `onnxfit fit` from outside, on models written by `python -m workloads`.

For each MODEL.onnx, with MODEL.json beside it:
  limit   fitted for its profile, the file is valid, keeps its inputs and outputs, suits the target,
          and holds no tensor over 2^31-1 elements at min, opt or max, nor for a browser a tensor
          or weight over its limit on bytes;
  equal   that same file agrees with the original in ONNX Runtime at every `small` shape;
  scaled  fitted for its `medium` shape with an eighth of its largest tensor as the limit, it
          keeps that limit and agrees with the original there.
The command is $ONNXFIT, or `onnxfit` on the PATH. Other flags, such as --kernels, are passed on to it.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from dry_run import Shape, largest_buffers, largest_tensors, parse_shapes

INT32_MAX = 2**31 - 1
MAX_BYTES = {"ort-webgpu": 2**27, "ort-wasm": 2**31 - 1}
Shapes = dict[str, Shape]


class Shortfall(Exception):
    pass


def shape_text(shapes: Shapes) -> str:
    return ",".join(f"{name}:{'x'.join(map(str, dims)) or 'scalar'}" for name, dims in shapes.items())


def fit(model: Path, fitted: Path, profile: list[Shapes], *flags: str) -> None:
    ranges = [f"--{end}Shapes={shape_text(s)}" for end, s in zip(("min", "opt", "max"), profile, strict=True)]
    command = [os.environ.get("ONNXFIT", "onnxfit"), "fit", str(model), "-o", str(fitted), *ranges, *flags]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise Shortfall(f"fit exits {done.returncode}: {' '.join(done.stderr.split())[-200:]}")


def nodes(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from nodes(attribute.g)


def check_form(model: Path, fitted: Path, target: str) -> None:
    onnx.checker.check_model(fitted)
    before, after = (onnx.load(path, load_external_data=False) for path in (model, fitted))
    for side in ("input", "output"):
        old, new = ([(v.name, v.type.tensor_type.elem_type) for v in getattr(m.graph, side)] for m in (before, after))
        if old != new:
            raise Shortfall(f"the {side}s changed from {old} to {new}")
    if not target.startswith("ort"):
        functions = {(f.domain, f.name) for f in after.functions}
        for node in nodes(after.graph):
            if node.domain not in ("", "ai.onnx") and (node.domain, node.op_type) not in functions:
                raise Shortfall(f"{target} cannot load {node.domain}.{node.op_type}")


def check_limit(fitted: Path, shapes: Shapes, limit: int) -> None:
    tensors = largest_tensors(str(fitted), shapes)
    if tensors[0].elements > limit:
        raise Shortfall(f"{tensors[0].op} {list(tensors[0].shape)} is over {limit:,} elements")
    if (rank := max(len(t.shape) for t in tensors)) > 8:
        raise Shortfall(f"a tensor has rank {rank}")


def check_bytes(fitted: Path, shapes: Shapes, limit: int) -> None:
    largest = largest_buffers(str(fitted), shapes)[0]
    if largest.bytes > limit:
        raise Shortfall(f"{largest.op} {list(largest.shape)} is over {limit:,} bytes")


def random_inputs(model: Path, shapes: Shapes, ranges: dict[str, list[int]]) -> dict[str, np.ndarray]:
    random, feeds = np.random.default_rng(0), {}
    for value in onnx.load(model, load_external_data=False).graph.input:
        if value.name in shapes:
            dtype = onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
            shape, (low, high) = shapes[value.name], ranges.get(value.name, (0, 999))
            if dtype.kind == "f":  # the ramp gives each tile its own mean
                data: np.ndarray = random.normal(size=shape) + np.linspace(-0.5, 0.5, math.prod(shape)).reshape(shape)
            else:
                data = random.integers(low, high, shape, endpoint=True)
            feeds[value.name] = np.asarray(data, dtype)
    return feeds


def run(model: Path, feeds: dict[str, np.ndarray]) -> list[np.ndarray]:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"]).run(None, feeds)


def compare(wanted: list[np.ndarray], found: list[np.ndarray], is_coarse: bool = False) -> None:
    """Floats: the worst error is small beside the largest value. Integers: all but near ties agree."""
    for want, got in zip(wanted, found, strict=True):
        if want.shape != got.shape:
            raise Shortfall(f"an output has shape {got.shape}, not {want.shape}")
        if want.dtype.kind == "f":
            error = np.abs(got.astype(float) - want).max() / (np.abs(want).max() + 1e-30)
            allowed = 2e-2 if is_coarse or want.dtype == np.float16 else 5e-4
        else:
            error, allowed = np.mean(want != got), 1e-3
        if not error <= allowed:
            raise Shortfall(f"an output of shape {want.shape} is off by {error:.1e}")


def check_equal(model: Path, fitted: Path, feeds: dict[str, np.ndarray]) -> None:
    compare(run(model, feeds), run(fitted, feeds))


def check(model: Path, case: dict[str, Any], target: str, flags: list[str], scratch: Path) -> None:
    small = [parse_shapes(s) for s in ([case["small"]] if isinstance(case["small"], str) else case["small"])]
    least, usual, most = (parse_shapes(case[end]) for end in ("min", "opt", "max"))
    least = {name: tuple(map(min, dims, *(s[name] for s in small))) for name, dims in least.items()}
    most = {name: tuple(map(max, dims, *(s[name] for s in small))) for name, dims in most.items()}
    ranges, fitted = case.get("ranges", {}), scratch / "fitted.onnx"
    fit(model, fitted, [least, usual, most], "--target", target, *flags)
    check_form(model, fitted, target)
    for shapes in (least, usual, most):
        check_limit(fitted, shapes, INT32_MAX)
        if target in MAX_BYTES:
            check_bytes(fitted, shapes, MAX_BYTES[target])
    for shapes in small:
        check_equal(model, fitted, random_inputs(model, shapes, ranges))
    if "medium" in case:
        medium, fitted = parse_shapes(case["medium"]), scratch / "scaled.onnx"
        limit = largest_tensors(str(model), medium)[0].elements // 8
        fit(model, fitted, [medium] * 3, "--target", target, "--max-elements", str(limit), *flags)
        check_limit(fitted, medium, limit)
        check_equal(model, fitted, random_inputs(model, medium, ranges))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--target", default="portable")
    args, flags = parser.parse_known_args()
    failed = 0
    for model in args.models:
        try:
            with tempfile.TemporaryDirectory() as scratch:
                case = json.loads(model.with_suffix(".json").read_text())
                check(model, case, args.target, flags, Path(scratch))
            print(f"ok    {model}", flush=True)
        except Exception as error:  # a runtime's refusal of the fitted file is a result too
            failed += 1
            print(f"FAIL  {model}: {' '.join(str(error).split())[:300]}", flush=True)
    print(f"{len(args.models) - failed} passed, {failed} failed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
