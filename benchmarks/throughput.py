"""Requests per second on Ray: one worker with the whole model, and two with a stage each. Each has one thread.

python -m benchmarks.throughput MODEL.onnx INPUTS.npz
"""

import argparse
import statistics
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import onnxfit


def rate(pipeline: onnxfit.Pipeline, feeds: dict[str, np.ndarray], requests: int) -> float:
    """From the first submission to the last result, so with the time that the pipeline takes to fill."""
    start = time.perf_counter()
    futures = [pipeline.submit(None, feeds) for _ in range(requests)]
    while futures:
        futures.pop(0).result()
    return requests / (time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("inputs", type=Path)
    parser.add_argument("--requests", type=int, default=40)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    feeds = dict(np.load(args.inputs))
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        pipelines = []
        for workers in (1, 2):
            folder = Path(scratch, str(workers))
            shapes = {name: array.shape for name, array in feeds.items()}
            onnxfit.split(args.model, folder, devices=workers, shapes=shapes, target="ort-cpu")
            pipelines.append(stack.enter_context(onnxfit.Pipeline(folder, ray=True, threads=1)))
            rate(pipelines[-1], feeds, 3)
        rounds = [[rate(pipeline, feeds, args.requests) for pipeline in pipelines] for _ in range(args.rounds)]
    for one, two in rounds:
        print(f"one worker {one:.2f}/s, two workers {two:.2f}/s: {two / one:.2f} times")
    print(f"median: {statistics.median(two / one for one, two in rounds):.2f} times")


if __name__ == "__main__":
    main()
