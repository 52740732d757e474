"""Runs the onnxfit command: $ONNXFIT, or the one on the PATH."""

import json
import os
import subprocess
from typing import Any

COMMAND = os.environ.get("ONNXFIT", "onnxfit")


def onnxfit(*arguments: object) -> dict[str, Any]:
    """Return the command's JSON answer. Raises if it has none, or only an error."""
    done = subprocess.run([COMMAND, *map(str, arguments), "--json"], capture_output=True, text=True, check=False)
    answer: dict[str, Any] = json.loads(done.stdout or "{}")
    if not answer or "error" in answer:
        raise RuntimeError(f"onnxfit {arguments[0]} exits {done.returncode}: {done.stderr.strip()[-400:]}")
    return answer


def profile_flags(description: dict[str, Any]) -> list[str]:
    """The profile in a workload's JSON file."""
    return [f"--{end}Shapes={description[end]}" for end in ("min", "opt", "max")]
