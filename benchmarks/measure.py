"""What a default session takes beyond an idle one: resident memory on a CPU, the card's own figure on a GPU."""

import subprocess
import tempfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import onnx

from benchmarks.command import onnxfit

WATCH = ["nvidia-smi", "--id=0", "--query-gpu=memory.used", "--format=csv,noheader,nounits", "--loop-ms=10"]
LEAST_SESSION_MIB = 64


def watching_card(*arguments: object) -> tuple[dict[str, Any], int]:
    """The answer of `bench`, and the most that the card held for its last model, which has a process of its own."""
    with tempfile.TemporaryFile("w+") as log, subprocess.Popen(WATCH, stdout=log) as watcher:
        try:
            answer = onnxfit("bench", *arguments)
        finally:
            watcher.terminate()
            watcher.wait()
        log.seek(0)
        samples = [int(line) for line in log if line.endswith("\n")]
    empty, peak = min(samples), 0
    for used in reversed(samples):
        if peak > LEAST_SESSION_MIB and used - empty <= LEAST_SESSION_MIB:
            break
        peak = max(peak, used - empty)
    return answer, peak << 20


@cache
def idle_card_bytes() -> int:
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 17]> idle (float[1] x) => (float[1] y) { y = Neg(x) }'
    )
    with tempfile.TemporaryDirectory() as scratch:
        onnx.save(model, path := Path(scratch) / "idle.onnx")
        return watching_card(path, "--provider", "cuda", "--runs", 5000)[1]


def measured(models: Sequence[Path], shapes: Sequence[str], provider: str, runs: int) -> dict[str, Any]:
    """The row that `bench` gives for the last model, with "taken_bytes", and the first model's row as "first"."""
    arguments = (*models, *shapes, "--provider", provider, "--runs", runs)
    answer, card = watching_card(*arguments) if provider == "cuda" else (onnxfit("bench", *arguments), 0)
    row: dict[str, Any] = answer["models"][-1]
    if row.get("failure"):
        raise RuntimeError(row["failure"])
    taken = card - idle_card_bytes() if provider == "cuda" else row["peak_bytes"]
    return row | {"taken_bytes": taken, "first": answer["models"][0]}
