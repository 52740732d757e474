"""Does --memory hold in ONNX Runtime on the CPU?

Each model is fitted for one shape under a budget, by default its weights plus a quarter of its activations,
and run by `onnxfit bench`. It passes if its resident peak is at most 1.15 times the budget.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

from benchmarks.command import onnxfit

ALLOWED = 1.15


def measure(model: Path, options: argparse.Namespace) -> bool:
    description = json.loads(model.with_suffix(".json").read_text())
    shapes = [
        "--shapes",
        description.get(options.shape, options.shape or description.get("medium", description["opt"])),
    ]
    needs = onnxfit("inspect", model, *shapes)
    budget = options.memory << 20 or needs["weight_bytes"] + (needs["peak_bytes"] - needs["weight_bytes"]) // 4
    with tempfile.TemporaryDirectory() as scratch:
        fitted = Path(scratch) / "fitted.onnx"
        onnxfit("fit", model, "-o", fitted, *shapes, "--target", options.target, "--memory", f"{budget}B")
        (row,) = onnxfit("bench", fitted, *shapes, "--runs", 1)["models"]
    if row.get("failure"):
        raise RuntimeError(row["failure"])
    ratio = row["peak_bytes"] / budget
    print(
        f"{'ok  ' if ratio <= ALLOWED else 'OVER'} {model.stem:20} needs {needs['peak_bytes'] >> 20:6,} MiB, "
        f"budget {budget >> 20:6,}, measured {row['peak_bytes'] >> 20:6,} ({ratio:.2f}), {row['seconds']:.1f} s",
        flush=True,
    )
    return bool(ratio <= ALLOWED)


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.cpu_memory", description=__doc__)
    parser.add_argument("models", nargs="+", type=Path, help="written by python -m workloads")
    parser.add_argument("--target", default="ort-cpu")
    parser.add_argument("--shape", help="min, opt, max or a list of shapes; default: medium, or else opt")
    parser.add_argument("--memory", type=int, default=0, metavar="MIB")
    options, failed = parser.parse_args(), 0
    for model in options.models:
        try:
            failed += not measure(model, options)
        except RuntimeError as error:
            failed += 1
            print(f"FAIL {model.stem:20} {' '.join(str(error).split())}", flush=True)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
