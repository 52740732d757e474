"""The processor time of each stage on one thread, which other work on the machine hardly disturbs.

python -m benchmarks.balance DIR INPUTS.npz [EXPECTED.npz]    the expected outputs are the original's, in order
"""

import json
import statistics
import sys
import time
from pathlib import Path

import numpy as np
import onnxruntime

RUNS = 3


def seconds_of(file: Path, values: dict[str, np.ndarray]) -> float:
    """The least of a few runs. Adds the stage's results to `values`."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
    feeds, seconds = {port.name: values[port.name] for port in session.get_inputs()}, []
    for _ in range(RUNS):
        start = time.process_time()
        results = session.run(None, feeds)
        seconds.append(time.process_time() - start)
    values.update((port.name, result.copy()) for port, result in zip(session.get_outputs(), results, strict=True))
    return min(seconds)


def main(folder: str, inputs: str, expected: str | None = None) -> None:
    manifest, values = json.loads(Path(folder, "manifest.json").read_text()), dict(np.load(inputs))
    seconds = [seconds_of(Path(folder, stage["file"]), values) for stage in manifest["stages"]]
    print(*(f"{one:.2f} s" for one in seconds), f"slowest: {max(seconds) / statistics.mean(seconds):.2f} of the mean")
    if expected:
        pairs = zip(manifest["outputs"], np.load(expected).values(), strict=True)
        print(f"difference: {max(np.linalg.norm(values[n] - want) / np.linalg.norm(want) for n, want in pairs):.1e}")


if __name__ == "__main__":
    main(*sys.argv[1:])
