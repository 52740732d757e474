"""Does a budget hold on a GPU, with the CUDA provider's default options?

Each full-size model gets its weights plus a fifth of its other tensors. It passes if the card's own used memory,
beyond an idle session, stays within that.
"""

import argparse
import json
import sys
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import Any

from benchmarks.cases import Case
from benchmarks.command import onnxfit
from benchmarks.measure import measured
from benchmarks.whole_models import export, own_process, shapes_of

# Standard operators alone, with no Loop.
UNROLLED = str(Path(__file__).with_name("portable_gpu.json"))
CASES = {
    "fifth_ldm": (Case("ldm_unet", False, "max"), UNROLLED),
    "fifth_tryon": (Case("tryon_unet", True, "max"), UNROLLED),
    "fifth_video": (Case("video_unet", True, {"frames": 8, "height": 72, "width": 128}), UNROLLED),
    "fifth_netvlad": (Case("netvlad", False, {"batch": 96}), UNROLLED),
    "fifth_big": (Case("big_unet", True, "max"), UNROLLED),
    "fifth_rrdb": (Case("sr_rrdb", True, {"height": 1024, "width": 1024}), "ort-cuda"),
    "fifth_vae": (Case("vae_decoder", True, "opt"), "ort-cuda"),
    "fifth_unet3d": (Case("unet3d", True, {"depth": 256, "height": 256, "width": 256}), "ort-cuda"),
}


def prepare(name: str, folder: Path) -> tuple[list[str], dict[str, Any]]:
    """Export and fit. Return the flags for its shapes, and the answer of `fit`."""
    (case, target), model = CASES[name], folder / name / "original.onnx"
    with own_process() as process:
        process.submit(export, (case.workload, case.fp16), True, model).result()
    shapes = ["--shapes", shapes_of(case, json.loads(model.with_suffix(".json").read_text()))]
    needs = onnxfit("inspect", model, *shapes)
    budget = needs["weight_bytes"] + (needs["peak_bytes"] - needs["weight_bytes"]) // 5
    flags = ["-o", model.with_stem("fitted"), "--target", target, "--memory", f"{budget}B"]
    return shapes, onnxfit("fit", model, *shapes, *flags)


def check(name: str, folder: Path, shapes: list[str], fitted: dict[str, Any]) -> bool:
    row = measured([folder / name / f"{stem}.onnx" for stem in ("original", "fitted")], shapes, "cuda", runs=3)
    keeps, first = bool(row["taken_bytes"] <= fitted["memory"]), row["first"]
    before = "the original fails" if first.get("failure") else f"{row['seconds'] / first['seconds']:.2f} times"
    print(
        f"{'ok  ' if keeps else 'OVER'} {name:14} budget {fitted['memory'] >> 20:6,} MiB, predicted "
        f"{fitted['runtime_bytes'] >> 20:6,}, card {row['taken_bytes'] >> 20:6,}, arena {row['peak_bytes'] >> 20:6,}; "
        f"{row['seconds'] * 1e3:.0f} ms, {before}, error {row.get('error') or 0:.1e}",
        flush=True,
    )
    return keeps


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.fifth", description=__doc__)
    parser.add_argument("folder", type=Path, help="for the models; exports that are there already are used again")
    parser.add_argument("cases", nargs="*", help=f"default: {' '.join(CASES)}")
    options, failed = parser.parse_args(), 0
    with ThreadPoolExecutor(len(CASES)) as threads:
        jobs = {threads.submit(prepare, name, options.folder): name for name in options.cases or CASES}
        for job in as_completed(jobs):
            try:
                failed += not check(jobs[job], options.folder, *job.result())
            except RuntimeError as error:
                failed += 1
                print(f"FAIL {jobs[job]:14} {' '.join(str(error).split())}", flush=True)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
