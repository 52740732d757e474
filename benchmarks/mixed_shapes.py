"""One session of a text encoder serves requests of many sizes. Is the budget kept, and are small ones still fast?

The model is fitted for 1 x 1 to 64 x 512 tokens. Each of its inputs must be integers of that shape.
"""

import argparse
import multiprocessing
import re
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

from benchmarks.command import onnxfit

SHAPES = [(1, 16), (1, 128), (4, 64), (1, 512), (64, 16), (3, 300), (8, 128), (32, 64), (7, 512), (64, 128), (64, 512)]


def status(key: str) -> int:
    return 1024 * int(re.findall(rf"{key}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def serve(model: Path) -> tuple[int, list[float]]:
    """The resident peak beyond an idle session, and the best time at each shape."""
    idle = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 17]> g (float[1] x) => (float[1] y) {y = Neg(x)}'
    )
    onnxruntime.InferenceSession(idle.SerializeToString()).run(None, {"x": np.zeros(1, np.float32)})
    before, session, seconds = status("VmRSS"), onnxruntime.InferenceSession(model), []
    for shape in SHAPES:
        feeds, times = {value.name: np.ones(shape, np.int64) for value in session.get_inputs()}, list[float]()
        while len(times) < 2 or sum(times) < 1:
            start = time.perf_counter()
            session.run(None, feeds)
            times.append(time.perf_counter() - start)
        seconds.append(min(times))
    return status("VmHWM") - before, seconds


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.mixed_shapes", description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--target", default="ort-cpu")
    parser.add_argument("--memory", default="256MiB")
    options = parser.parse_args()
    names = [value.name for value in onnx.load(options.model, load_external_data=False).graph.input]
    ends = {"min": "1x1", "max": "64x512"}
    profile = [f"--{end}Shapes=" + ",".join(f"{name}:{size}" for name in names) for end, size in ends.items()]
    with tempfile.TemporaryDirectory() as scratch:
        fitted = Path(scratch) / "fitted.onnx"
        flags = "--target", options.target, "--memory", options.memory
        answer = onnxfit("fit", options.model, "-o", fitted, *profile, *flags)
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as process:
            (was, before), (peak, after) = process.map(serve, (options.model, fitted))
    for (batch, length), old, new in zip(SHAPES, before, after, strict=True):
        print(f"{batch:3} x {length:3}: {old * 1e3:8.1f} ms, fitted {new * 1e3:8.1f} ms ({new / old:.2f})")
    print(f"{peak >> 20} MiB, predicted {answer['runtime_bytes'] >> 20}; the original took {was >> 20:,}")
    return 0 if peak <= answer["memory"] else 1


if __name__ == "__main__":
    sys.exit(main())
