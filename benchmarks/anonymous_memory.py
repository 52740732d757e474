"""What a default ONNX Runtime session takes on a CPU, apart from the pages of files, which the system can drop.

python -m benchmarks.anonymous_memory MODEL.onnx INPUTS.npz [OUTPUTS.npz]
"""

import json
import os
import re
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

RUNS = 3


def status_bytes(process: int, key: str) -> int:
    return int(re.findall(rf"{key}:\s*(\d+)", Path(f"/proc/{process}/status").read_text())[0]) << 10


def watch(process: int) -> None:
    """Prints the most that the process held, once standard input ends."""
    reader = threading.Thread(target=sys.stdin.read)
    reader.start()
    peak = 0
    print("watching", flush=True)
    while reader.is_alive():
        peak = max(peak, status_bytes(process, "RssAnon"))
        time.sleep(0.001)
    print(peak)


def main(model: str, inputs: str, outputs: str | None = None) -> None:
    idle = '<ir_version: 8, opset_import: ["": 17]> idle (float[1] x) => (float[1] y) { y = Neg(x) }'
    onnxruntime.InferenceSession(onnx.parser.parse_model(idle).SerializeToString())
    before = status_bytes(os.getpid(), "RssAnon")
    # From another process, since loading a model holds the GIL.
    command = [sys.executable, __file__, "--watch", str(os.getpid())]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as watcher:
        assert watcher.stdout is not None
        watcher.stdout.readline()
        feeds, seconds = dict(np.load(inputs)), []
        session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
        for run in range(RUNS):
            start = time.perf_counter()
            results = session.run(None, feeds)
            seconds.append(time.perf_counter() - start)
            if outputs and run == 0:
                np.savez(outputs, *results)
            del results
        peak = int(watcher.communicate()[0])
    mapped = status_bytes(os.getpid(), "RssFile")
    print(json.dumps({"anonymous_bytes": peak - before, "file_bytes": mapped, "seconds": min(seconds)}))


if __name__ == "__main__":
    watch(int(sys.argv[2])) if sys.argv[1] == "--watch" else main(*sys.argv[1:])
