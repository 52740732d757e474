"""Sum a trace of `onnxfit bench --trace` by operator and provider, over its last run."""

import argparse
import json
from collections import Counter
from pathlib import Path


def summarize(path: Path, top: int) -> None:
    events = json.loads(path.read_text())
    run = max((event for event in events if event["name"] == "model_run"), key=lambda event: event["ts"])
    microseconds: Counter[str] = Counter()
    calls: Counter[str] = Counter()
    for event in events:
        if event["ts"] >= run["ts"] and (event["cat"] == "Kernel" or event["name"].endswith("_kernel_time")):
            key = f"{event['args'].get('op_name')} on {event['args'].get('provider', 'the device')}"
            microseconds[key] += event["dur"]
            calls[key] += 1
    print(f"{path}: {run['dur'] / 1e3:.1f} ms")
    for key, total in microseconds.most_common(top):
        print(f"{total / 1e3:9.1f} ms {calls[key]:6} x {key.removesuffix('ExecutionProvider')}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.trace_summary", description=__doc__)
    parser.add_argument("traces", nargs="+", type=Path)
    parser.add_argument("--top", type=int, default=16)
    options = parser.parse_args()
    for trace in options.traces:
        summarize(trace, options.top)
