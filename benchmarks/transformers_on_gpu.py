"""Time, memory and error of current transformers in float16: fitted, and in PyTorch, on one card.

An error is the relative RMS difference from PyTorch's result in float32.
"""

import argparse
import copy
import json
import statistics
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import numpy as np
import torch

from benchmarks.command import onnxfit
from benchmarks.peer import Row, relative_rms, timed
from benchmarks.whole_models import own_process, say, show
from workloads import modern

FITS = {"ort-cuda": (), "kernels": ("--kernels",)}
RUNS = 15


@cache
def on_card(name: str) -> tuple[torch.nn.Module, torch.nn.Module, list[torch.Tensor]]:
    torch.set_grad_enabled(False)
    model, inputs = modern.build(name, tiny=False)
    tensors = [x.cuda() for x in inputs.values()]
    compiled = torch.compile(model.cuda())
    compiled(*tensors)
    torch.cuda.empty_cache()
    return model, compiled, tensors


def compile_only(name: str) -> None:
    on_card(name)


def in_pytorch(name: str, folder: Path) -> list[Row]:
    model, compiled, inputs = on_card(name)
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    expected = copy.deepcopy(model).float()(*(x.float() if x.is_floating_point() else x for x in inputs)).cpu()
    np.savez(folder / "inputs.npz", *(x.cpu().numpy() for x in inputs))
    np.savez(folder / "expected.npz", expected.numpy())
    rows = []
    for label, runner in (("PyTorch eager", model), ("torch.compile", compiled)):
        row, output = timed(label, runner, inputs, RUNS)
        rows.append(row | {"error": relative_rms(expected, output)})
    torch.cuda.empty_cache()
    return rows


def export_and_fit(name: str, folder: Path) -> None:
    if not (original := folder / "original.onnx").exists():
        modern.export(*modern.build(name, tiny=False), original)
    for label, flags in FITS.items():
        onnxfit("fit", original, "-o", folder / f"{label}.onnx", "--target", "ort-cuda", "--reuse-data", *flags)


def in_onnx_runtime(folder: Path, label: str) -> Row:
    flags = ("--inputs", folder / "inputs.npz", "--expect", folder / "expected.npz", "--runs", RUNS)
    try:
        return dict(onnxfit("bench", folder / f"{label}.onnx", "--provider", "cuda", *flags)["models"][0], model=label)
    except RuntimeError as error:
        return {"model": label, "failure": str(error)}


def summarize(results: dict[str, list[Row]]) -> None:
    for label, peer in (("ort-cuda", "PyTorch eager"), ("kernels", "torch.compile")):
        seconds = [{row["model"]: row["seconds"] for row in rows if "seconds" in row} for rows in results.values()]
        if speeds := [one[peer] / one[label] for one in seconds if one.get(peer) and one.get(label)]:
            mean = statistics.geometric_mean(speeds)
            say(f"{label} has {mean:.2f} times the speed of {peer} on {len(speeds)} models, at least {min(speeds):.2f}")


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.transformers_on_gpu", description=__doc__)
    parser.add_argument("folder", type=Path, help="for the models; exports that are there already are used again")
    parser.add_argument("names", nargs="*", choices=[[], *modern.MODELS])
    parser.add_argument("--json", type=Path, default=Path("transformers.json"))
    options = parser.parse_args()
    names = options.names or list(modern.MODELS)
    peers = {name: own_process() for name in names}

    def prepare(name: str) -> str | None:
        compiling = peers[name].submit(compile_only, name)
        with own_process() as process:
            fault = process.submit(export_and_fit, name, options.folder / name).exception() or compiling.exception()
        say(f"{name}: {str(fault)[-600:] if fault else 'ready'}")
        return None if fault else name

    with ThreadPoolExecutor(len(names)) as threads:
        ready = list(filter(None, threads.map(prepare, names)))
    results = {}
    for name in ready:
        with peers[name] as peer:
            rows = peer.submit(in_pytorch, name, options.folder / name).result()
        results[name] = rows + [in_onnx_runtime(options.folder / name, label) for label in FITS]
        for row in results[name]:
            show(name, row)
        options.json.write_text(json.dumps({"device": torch.cuda.get_device_name(), "models": results}, indent=1))
    summarize(results)


if __name__ == "__main__":
    main()
