"""Time, peak memory and agreement of whole models: as exported, fitted, and in PyTorch.

Exports, fits and compilations run side by side. Measuring starts when all have ended, one model at a time.
An error is the relative RMS difference from PyTorch's eager result.
"""

import argparse
import json
import multiprocessing
import time
from collections.abc import Callable
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor, wait
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import torch

from benchmarks.cases import CASES, Case
from benchmarks.command import onnxfit, profile_flags
from benchmarks.peer import Peer, Row
from workloads import jobs

Export = tuple[str, bool]  # a workload, and whether it is in float16
START = time.monotonic()


def say(text: str) -> None:
    print(f"[{time.monotonic() - START:4.0f} s] {text}", flush=True)


def own_process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), torch.set_num_threads, (2,))


def export(key: Export, full: bool, path: Path) -> None:
    if not path.with_suffix(".json").exists():
        jobs.export(jobs.build(jobs.WORKLOADS[key[0]], full, key[1]), path)


@cache
def peer(key: Export, full: bool, device: str) -> Peer:
    return Peer(*key, full, device)


def ask_peer(identity: tuple[Export, bool, str], method: Callable[..., Any] | None, *arguments: object) -> Any:
    instance = peer(*identity)
    return method(instance, *arguments) if method else None


def shapes_of(case: Case, description: dict[str, Any]) -> str:
    if isinstance(case.shape, str):
        return str(description[case.shape])
    with torch.device("meta"):
        inputs = jobs.WORKLOADS[case.workload](False).inputs
    return ",".join(f"{i.name}:{'x'.join(map(str, i.shape(case.shape)))}" for i in inputs)


def fit(case: Case, model: Path, output: Path, flags: list[str]) -> None:
    description = json.loads(model.with_suffix(".json").read_text())
    profile = ["--shapes", shapes_of(case, description)] if case.shape == "small" else profile_flags(description)
    onnxfit("fit", model, "-o", output, *profile, *flags)


def show(name: str, row: Row) -> None:
    if row.get("failure"):
        say(f"{name:13} {row['model']:16} {row['failure'][:300]}")
        return
    error = "" if row.get("error") is None else f"error {float(row['error']):.2e}"
    first = f"  first run {row['first_seconds']:.1f} s" if "first_seconds" in row else ""
    memory = f"{row['used_bytes'] >> 20:7,} of {row['peak_bytes'] >> 20:7,} MiB"
    say(f"{name:13} {row['model']:16} {row['seconds'] * 1e3:10.1f} ms {memory}  {error}{first}")


class Benchmark:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options, self.full = options, not options.trial
        self.cases = {name: CASES[name] for name in options.cases or CASES}
        if options.trial:
            self.cases = {name: replace(case, shape="small", runs=1) for name, case in self.cases.items()}
        self.peers = {(case.workload, case.fp16): own_process() for case in self.cases.values()}
        self.failures: dict[Path, str] = {}

    def model(self, key: Export) -> Path:
        return Path(self.options.folder) / f"{key[0]}_{'fp16' if key[1] else 'fp32'}" / "original.onnx"

    def fitted(self, name: str) -> dict[str, Path]:
        return {row: Path(self.options.folder) / name / f"{row}.onnx" for row in self.cases[name].fits}

    def ask(self, case: Case, method: Callable[..., Any] | None, *arguments: object) -> Future[Any]:
        key = (case.workload, case.fp16)
        return self.peers[key].submit(ask_peer, (key, self.full, self.options.provider), method, *arguments)

    def export_and_fit(self, key: Export) -> None:
        with own_process() as process:
            problem = process.submit(export, key, self.full, self.model(key)).exception()
        say(f"exported {key}: {problem or 'ok'}")
        for name, case in self.cases.items():
            for row, output in self.fitted(name).items() if (case.workload, case.fp16) == key else ():
                output.parent.mkdir(parents=True, exist_ok=True)
                try:
                    fit(case, self.model(key), output, list(case.fits[row]))
                except (RuntimeError, OSError) as error:
                    self.failures[output] = str(error)

    def prepare(self) -> None:
        compiles = self.options.compile
        waiting = [
            self.ask(case, Peer.compile, case) if compiles and case.compiled else self.ask(case, None)
            for case in self.cases.values()
        ]
        with ThreadPoolExecutor(len(self.peers)) as threads:
            list(threads.map(self.export_and_fit, self.peers))
        say("fitted")
        for done in wait(waiting).done:
            if done.exception():
                say(f"PyTorch failed: {str(done.exception())[:300]}")
        say("measuring")

    def measure(self, name: str, case: Case) -> list[Row]:
        folder = Path(self.options.folder) / name
        (folder / "expected.npz").unlink(missing_ok=True)
        rows: list[Row] = self.ask(case, Peer.measure, case, folder).result()
        flags: list[object] = ["--provider", self.options.provider, "--runs", case.runs]
        flags += ["--inputs", folder / "inputs.npz"]
        if (folder / "expected.npz").exists():
            flags += ["--expect", folder / "expected.npz"]
        if self.options.trace:
            flags += ["--trace", folder]
        models = [self.model((case.workload, case.fp16))] if case.original and self.options.original else []
        for path in [*models, *self.fitted(name).values()]:
            rows += self.bench(path, flags)
        return rows

    def bench(self, path: Path, flags: list[object]) -> list[Row]:
        if path in self.failures:
            return [{"model": path.stem, "failure": self.failures[path]}]
        return [onnxfit("bench", path, *flags)["models"][0] | {"model": path.stem}]

    def run(self) -> None:
        self.prepare()
        results: dict[str, Any] = {"torch": torch.__version__, "cases": {}}
        if self.options.provider == "cuda":
            results["device"] = torch.cuda.get_device_name()
        for name, case in self.cases.items():
            try:
                rows = self.measure(name, case)
            except (RuntimeError, OSError) as error:
                rows = [{"model": "all", "failure": str(error)}]
            for row in rows:
                show(name, row)
            results["cases"][name] = rows
            self.options.json.write_text(json.dumps(results, indent=1) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.whole_models", description=__doc__)
    parser.add_argument("folder", help="for the models; exports that are there already are used again")
    parser.add_argument("cases", nargs="*", help=f"default: {' '.join(CASES)}")
    parser.add_argument("--json", type=Path, default=Path("whole_models.json"))
    parser.add_argument("--provider", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--compile", action="store_true", help="measure torch.compile too")
    parser.add_argument("--no-original", dest="original", action="store_false", help="leave out the exports")
    parser.add_argument("--trace", action="store_true", help="keep ONNX Runtime's traces, which slows it")
    parser.add_argument("--trial", action="store_true", help="small models and shapes, to try the script")
    options = parser.parse_args()
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"unknown case: {' '.join(sorted(unknown))}")
    Benchmark(options).run()


if __name__ == "__main__":
    main()
