"""Fits each model for its profile under its weights plus a quarter of its activations, and verifies it."""

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.command import onnxfit, profile_flags


def check(model: Path, fitted: Path, target: str) -> bool:
    description, sample = json.loads(model.with_suffix(".json").read_text()), model.with_suffix(".npz")
    flags = description.get("flags", [])
    profile = [*profile_flags(description), *flags]
    needs = onnxfit("inspect", model, *profile, "--target", target)
    activations, start = needs["runtime_bytes"] - needs["weight_bytes"], time.monotonic()
    budget = needs["weight_bytes"] + activations // 4
    try:
        onnxfit("fit", model, "-o", fitted, *profile, "--target", target, "--memory", f"{budget}B")
    except RuntimeError as error:
        print(f"refused {model.stem:10} {' '.join(str(error).split())}", flush=True)
        return True
    seconds = time.monotonic() - start
    report = onnxfit("verify", model, fitted, *(["--inputs", sample, *flags] if sample.exists() else profile))
    last = report["checks"][-1]
    print(
        f"{'agrees' if report['agrees'] else 'WRONG':7} {model.stem:10} a quarter of {activations >> 20} MiB, "
        f"fitted in {seconds:.0f} s; {last['kind']} at {last['label']}: {last['finding']}",
        flush=True,
    )
    return bool(report["agrees"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.quarter", description=__doc__)
    parser.add_argument(
        "models", nargs="+", type=Path, help="each with its shapes in NAME.json, or inputs in NAME.npz too"
    )
    parser.add_argument("--target", default="portable")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        agreed = [check(model, Path(scratch) / "fitted.onnx", options.target) for model in options.models]
    sys.exit(0 if all(agreed) else 1)
