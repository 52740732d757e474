"""Time and resident memory of `inspect`, `fit` and `split` on a large model, beside `cp` of its weights.

python -m benchmarks.large_files MODEL.onnx            MODEL.json beside it has the profile
python -m benchmarks.large_files MODEL.onnx --make 30  first writes a model with 30 GB of weights
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import onnx

WIDTH = 8192


def make(path: Path, gigabytes: float) -> None:
    """A chain of products whose weights are a hole in the data file, so that only the output needs disk."""
    size = 4 * WIDTH * WIDTH
    layers = int(gigabytes * 1e9 / size) + 1
    body = " ".join(f"v{i + 1} = MatMul(v{i}, w{i})" for i in range(layers))
    signature = f"(float[N, {WIDTH}] v0) => (float[N, {WIDTH}] v{layers})"
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> g {signature} {{ {body} }}')
    for i in range(layers):
        weight = model.graph.initializer.add(name=f"w{i}", dims=[WIDTH, WIDTH], data_type=onnx.TensorProto.FLOAT)
        weight.data_location = weight.EXTERNAL
        for key, value in {"location": f"{path.name}.data", "offset": i * size, "length": size}.items():
            weight.external_data.add(key=key, value=str(value))
    onnx.save(model, path)
    with open(f"{path}.data", "wb") as data:
        data.truncate(layers * size)
    path.with_suffix(".json").write_text(json.dumps({end: f"v0:1x{WIDTH}" for end in ("min", "opt", "max")}))


def measure(command: list[str], folder: Path) -> tuple[float, float]:
    """Seconds and MiB resident. Whatever the command adds to the folder is removed."""
    before = set(folder.iterdir())
    with tempfile.NamedTemporaryFile("r") as usage:
        os.sync()
        start = time.perf_counter()
        # A child of this process would start with Python's resident size; a child of GNU time does not.
        done = subprocess.run(["time", "--quiet", "-f", "%M", "-o", usage.name, *command], stdout=subprocess.DEVNULL)
        seconds, kibibytes = time.perf_counter() - start, int(usage.read())
    for path in set(folder.iterdir()) - before:
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    if done.returncode != 0 and (command[1], done.returncode) != ("inspect", 1):
        raise SystemExit(f"exit {done.returncode}: {command}")
    return seconds, kibibytes / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("--make", type=float, metavar="GB")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--only", nargs="+", metavar="ROW")
    args = parser.parse_args()
    if args.make:
        make(args.model, args.make)
    case = json.loads(args.model.with_suffix(".json").read_text())
    model = [str(args.model), *(f"--{end}Shapes={case[end]}" for end in ("min", "opt", "max"))]
    program, output = os.environ.get("ONNXFIT", "onnxfit"), str(args.model.with_suffix(".timed.onnx"))
    commands = {
        "cp": ["cp", "--reflink=never", "--sparse=never", f"{args.model}.data", output],
        "inspect": [program, "inspect", *model],
        "fit": [program, "fit", *model, "-o", output],
        "fit --reuse-data": [program, "fit", *model, "-o", output, "--reuse-data"],
        "fit --fp16": [program, "fit", *model, "-o", output, "--fp16"],
        "split": [program, "split", *model, "-o", output, "--target=ort-cpu", "--devices=4"],
    }
    commands = {name: commands[name] for name in args.only or commands}
    rounds = [[measure(command, args.model.parent) for command in commands.values()] for _ in range(args.runs)]
    for name, runs in zip(commands, zip(*rounds, strict=True), strict=True):
        seconds, resident = zip(*runs, strict=True)
        print(f"{name:18}{statistics.median(seconds):8.2f} s{max(resident):8.0f} MiB")


if __name__ == "__main__":
    main()
