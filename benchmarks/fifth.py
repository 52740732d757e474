"""Does a budget hold on a GPU, with the CUDA provider's default options?

Each full-size model gets its weights plus a fifth of its other tensors. It passes if the card's own used memory,
beyond an idle session, stays within that. Where `fit` refuses, the least budget that it accepts is measured instead.
"""

import argparse
import json
import sys
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.cases import Case
from benchmarks.command import onnxfit
from benchmarks.measure import measured
from benchmarks.whole_models import export, own_process, shapes_of

CASES = {
    "fifth_ldm": Case("ldm_unet", False, "max"),
    "fifth_tryon": Case("tryon_unet", True, "max"),
    "fifth_video": Case("video_unet", True, {"frames": 8, "height": 72, "width": 128}),
    "fifth_netvlad": Case("netvlad", False, {"batch": 96}),
    "fifth_big": Case("big_unet", True, "max"),
    "fifth_rrdb": Case("sr_rrdb", True, {"height": 1024, "width": 1024}),
    "fifth_vae": Case("vae_decoder", True, "opt"),
    "fifth_unet3d": Case("unet3d", True, {"depth": 256, "height": 256, "width": 256}),
}


@dataclass(frozen=True)
class Prepared:
    shapes: list[str]  # as flags
    budget: int
    fitted: dict[str, Any]  # the answer of `fit`


def prepare(name: str, folder: Path) -> Prepared:
    case, model = CASES[name], folder / name / "original.onnx"
    with own_process() as process:
        process.submit(export, (case.workload, case.fp16), True, model).result()
    shapes = ["--shapes", shapes_of(case, json.loads(model.with_suffix(".json").read_text()))]
    needs = onnxfit("inspect", model, *shapes)
    budget = needs["weight_bytes"] + (needs["peak_bytes"] - needs["weight_bytes"]) // 5
    command = ["fit", model, *shapes, "-o", model.with_stem("fitted"), "--target", "ort-cuda", "--memory"]
    try:
        return Prepared(shapes, budget, onnxfit(*command, f"{budget}B"))
    except RuntimeError:
        return Prepared(shapes, budget, onnxfit(*command, "min"))


def check(name: str, folder: Path, job: Prepared) -> bool:
    row = measured([folder / name / f"{stem}.onnx" for stem in ("original", "fitted")], job.shapes, "cuda", runs=3)
    first, taken = row["first"], row["taken_bytes"]
    verdict = "OVER" if taken > job.fitted["memory"] else "refused" if job.fitted["memory"] > job.budget else "ok"
    before = "the original fails" if first.get("failure") else f"{row['seconds'] / first['seconds']:.2f} times"
    print(
        f"{verdict:7} {name:14} budget {job.budget >> 20:6,} MiB, predicted {job.fitted['runtime_bytes'] >> 20:6,}, "
        f"card {taken >> 20:6,}, arena {row['peak_bytes'] >> 20:6,}; {row['seconds'] * 1e3:.0f} ms, {before}, "
        f"first run {row['first_seconds']:.0f} s, error {float(row.get('error') or 0):.1e}",
        flush=True,
    )
    return verdict == "ok"


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.fifth", description=__doc__)
    parser.add_argument("folder", type=Path, help="for the models; exports that are there already are used again")
    parser.add_argument("cases", nargs="*", help=f"default: {' '.join(CASES)}")
    options, failed = parser.parse_args(), 0
    with ThreadPoolExecutor(len(CASES)) as threads:
        jobs = {threads.submit(prepare, name, options.folder): name for name in options.cases or CASES}
        for job in as_completed(jobs):
            try:
                failed += not check(jobs[job], options.folder, job.result())
            except RuntimeError as error:
                failed += 1
                print(f"FAIL    {jobs[job]:14} {' '.join(str(error).split())}", flush=True)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
