"""Does a budget hold in TensorRT? Asks TensorRT-RTX's builder, which needs no GPU, for an engine's activations.

Each workload is fitted from its `min` to its `medium` or else `opt` shape. Beyond its weights, inputs and outputs, it
gets a quarter of the original engine's activations, and at least 64 MiB.
"""

import argparse
import importlib
import json
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from benchmarks.command import onnxfit

LEAST_ALLOWANCE = 64 << 20
Shapes = dict[str, list[int]]


def activation_bytes(model: Path, profile: dict[str, Shapes]) -> int:
    """For compute capability 8.6. `profile` is as in onnxfit's JSON."""
    importlib.import_module("tensorrt_rtx_libs")
    trt: Any = importlib.import_module("tensorrt_rtx_bindings")
    lines: list[str] = []
    log = type("Log", (trt.ILogger,), {"log": lambda _, severity, message: lines.append(message)})()
    builder = trt.Builder(log)
    network, config = builder.create_network(0), builder.create_builder_config()
    config.num_compute_capabilities = 1
    config.set_compute_capability(trt.ComputeCapability.SM86, 0)
    parser, ranges = trt.OnnxParser(network, log), builder.create_optimization_profile()
    if parser.parse_from_file(str(model)):
        for name in profile["max"]:
            ranges.set_shape(name, *(profile[end][name] for end in ("min", "opt", "max")))
        config.add_optimization_profile(ranges)
        if builder.build_serialized_network(network, config) is not None:
            return max(int(line.split()[3]) for line in lines if line.startswith("Total Activation Memory"))
    raise RuntimeError(f"{model.name} does not build: {lines[-1]}")


def check(model: Path, fitted: Path) -> tuple[bool, str]:
    description = json.loads(model.with_suffix(".json").read_text())
    most = description.get("medium", description["opt"])
    flags = "--target", "tensorrt", f"--minShapes={description['min']}", f"--maxShapes={most}"
    needs, start = onnxfit("inspect", model, *flags), time.monotonic()
    before, seconds = activation_bytes(model, needs["profile"]), time.monotonic() - start
    allowed = max(before // 4, LEAST_ALLOWANCE)
    onnxfit("fit", model, "-o", fitted, *flags, "--memory", needs["weight_bytes"] + needs["interface_bytes"] + allowed)
    start = time.monotonic()
    after, times = activation_bytes(fitted, needs["profile"]), (time.monotonic() - start) / seconds
    return after <= allowed, f"{before >> 20} MiB became {after >> 20}, of {allowed >> 20}; {times:.0f} times the build"


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.tensorrt_memory", description=__doc__)
    parser.add_argument("models", nargs="+", type=Path, help="written by python -m workloads")
    failed = 0
    for model in parser.parse_args().models:
        with tempfile.TemporaryDirectory() as scratch:
            try:
                keeps, text = check(model, Path(scratch) / "fitted.onnx")
            except RuntimeError as error:
                keeps, text = False, " ".join(str(error).split())[:160]
        failed += not keeps
        print(f"{'ok  ' if keeps else 'FAIL'} {model.stem:20} {text}", flush=True)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
