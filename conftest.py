"""Gives every test the program: $ONNXFIT, else `onnxfit` on the PATH, else the one in build/."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

BUILT = Path(__file__).parent / "build" / "onnxfit"
os.environ["ONNXFIT"] = os.path.abspath(os.environ.get("ONNXFIT") or shutil.which("onnxfit") or BUILT)
os.environ["ONNXFIT_CHECK_PASSES"] = "1"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"


class Program:
    path = os.environ["ONNXFIT"]

    def __call__(self, *arguments, status=0, **options):
        """Runs the program and checks its exit status, unless that is None."""
        command = [self.path, *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", **options)
        assert status in (None, done.returncode), f"exit {done.returncode}: {done.stdout}{done.stderr}"
        return done

    def json(self, *arguments, **options):
        return json.loads(self(*arguments, "--json", **options).stdout)


@pytest.fixture(scope="session")
def cli():
    return Program()


@pytest.fixture(scope="session", params=["cpu", "cuda"])
def provider(request, cli):
    if request.param == "cuda":
        model = Path(__file__).parent / "examples" / "netvlad.onnx"
        if cli("bench", model, "--shapes=x:1x512x32x32", "--provider", "cuda", "--runs", 1, status=None).returncode:
            pytest.skip("needs a CUDA card, and ONNX Runtime's provider for it")
    return request.param
