"""Run a model in a browser's runtime, as it is and fitted, and compare the result with the original on a CPU.

python -m benchmarks.browser MODEL.onnx SHAPES... --wasm DIST | --webgpu DIST | --native PYTHON [flags of fit]

The model is fitted from the first SHAPES to the last, and one session runs each in turn. Inputs repeat those in
MODEL.npz, or are random. DIST is the dist folder of onnxruntime-web, which runs in the `chromium` on the PATH, on a
device with the standard's limits. PYTHON has onnxruntime-webgpu, which takes the limits of its adapter.
"""

import argparse
import os
import sys
import tempfile
import time
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime

from benchmarks.browser_runtimes import Arrays, Run, in_chromium, in_native_webgpu
from benchmarks.command import onnxfit

TYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16, "tensor(int64)": np.int64}
MIB = 1 << 20


def inputs_at(shapes: str, session: onnxruntime.InferenceSession, sample: Path) -> Arrays:
    types = {one.name: TYPES[one.type] for one in session.get_inputs()}
    inputs: Arrays = {}
    for name, sizes in (item.rsplit(":", 1) for item in shapes.split(",")):
        dims = [int(size) for size in sizes.split("x")]
        if sample.exists():
            array = np.load(sample)[name]
            inputs[name] = array[np.ix_(*(np.arange(size) % own for size, own in zip(dims, array.shape, strict=True)))]
        else:
            inputs[name] = np.random.default_rng(0).standard_normal(dims, np.float32).astype(types[name])
    return inputs


def worst_error(model: Path, requests: list[Arrays], run: Run) -> float:
    """Over the largest value of the original's output."""
    options = onnxruntime.SessionOptions()
    options.enable_cpu_mem_arena = False
    session = onnxruntime.InferenceSession(model, options)
    errors = []
    for inputs, outputs in zip(requests, run.outputs, strict=True):
        for wanted, found in zip(session.run(None, inputs), outputs, strict=True):
            if wanted.shape != found.shape:
                raise ValueError(f"an output has shape {found.shape}, not {wanted.shape}")
            errors.append(np.abs(found.astype(np.float32) - wanted).max() / np.abs(wanted).max())
    return float(np.max(errors))


def first_error(log: str) -> str:
    return next((line for line in log.splitlines() if "Error" in line), log.partition("\n")[0])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("shapes", nargs="+")
    parser.add_argument("--tolerance", type=float, default=1e-4)
    runtimes = parser.add_mutually_exclusive_group(required=True)
    for flag in ("--wasm", "--webgpu", "--native"):
        runtimes.add_argument(flag, type=Path)
    args, flags = parser.parse_known_args()

    def run(model: Path, requests: list[Arrays]) -> Run:
        if args.native:
            return in_native_webgpu(model, requests, args.native)
        return in_chromium(model, requests, "wasm" if args.wasm else "webgpu", args.wasm or args.webgpu)

    def outcome(result: Run, predicted: int) -> str:
        if result.failure:
            return f"fails: {first_error(result.failure)}"
        return f"runs in {result.bytes // MIB} MiB, of {predicted // MIB} predicted" if result.bytes else "runs"

    session = onnxruntime.InferenceSession(args.model)
    requests = [inputs_at(shapes, session, args.model.with_suffix(".npz")) for shapes in args.shapes]
    target = "ort-wasm" if args.wasm else "ort-webgpu"
    profile = f"--minShapes={args.shapes[0]}", f"--maxShapes={args.shapes[-1]}"
    with tempfile.TemporaryDirectory() as scratch:
        fitted = Path(scratch) / "fitted.onnx"
        report = onnxfit("fit", args.model, "-o", fitted, "--target", target, *profile, *flags)
        print("As it is, it", outcome(run(args.model, requests[-1:]), report["before"]["runtime_bytes"]), flush=True)
        start = time.monotonic()
        result = run(fitted, requests)
        print("Fitted, it", outcome(result, report["runtime_bytes"]), f"({time.monotonic() - start:.0f} s)", flush=True)
    if result.failure:
        return 1
    error = worst_error(args.model, requests, result)
    print(f"It differs from the original on a CPU by {error:.1e}")
    return 0 if error <= args.tolerance else 1


if __name__ == "__main__":
    sys.exit(main())
