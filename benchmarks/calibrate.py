"""Compares `runtime_bytes` with what ONNX Runtime takes, and says what margin a target's runtime needs.

Each model is fitted for one shape at several budgets, and run three times by `onnxfit bench` in a default session.
A budget is the weights plus a share of what else the original takes.
"""

import argparse
import json
import math
import statistics
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.command import onnxfit
from benchmarks.measure import measured


def ratios(model: Path, options: argparse.Namespace, fitted: Path) -> Iterator[float]:
    """Of the prediction to the measurement, at each budget that `fit` accepts."""
    description = json.loads(model.with_suffix(".json").read_text())
    shapes = ["--shapes", description.get("medium", description["min"])]
    needs = onnxfit("inspect", model, *shapes, "--target", options.target)
    for share in options.shares:
        budget = needs["weight_bytes"] + int((needs["runtime_bytes"] - needs["weight_bytes"]) * share)
        try:
            answer = onnxfit("fit", model, "-o", fitted, *shapes, "--target", options.target, "--memory", f"{budget}B")
        except RuntimeError:
            print(f"refused {model.stem:20} budget {budget >> 20:6,} MiB", flush=True)
            continue
        predicted, taken = answer["runtime_bytes"], measured([fitted], shapes, options.provider, runs=2)["taken_bytes"]
        print(
            f"{'ok' if taken <= predicted else 'UNDER':7} {model.stem:20} budget {budget >> 20:6,} MiB, "
            f"predicted {predicted >> 20:6,}, measured {taken >> 20:6,} ({predicted / taken:.2f})",
            flush=True,
        )
        yield predicted / taken


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.calibrate", description=__doc__)
    parser.add_argument("models", nargs="+", type=Path, help="written by python -m workloads")
    parser.add_argument("--target", default="ort-cpu", help="a name or a target file")
    parser.add_argument("--provider", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--shares", nargs="+", type=float, default=[0.25, 0.1])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        found = [one for model in options.models for one in ratios(model, options, Path(scratch) / "fitted.onnx")]
    print(f"{len(found)} plans: least {min(found):.2f}, median {statistics.median(found):.2f}, most {max(found):.2f}")
    if min(found) < 1:
        print(f"Raise the runtime's margin_percent by at least {math.ceil(100 / min(found) - 100)}.")
    return 0 if min(found) >= 1 else 1


if __name__ == "__main__":
    sys.exit(main())
