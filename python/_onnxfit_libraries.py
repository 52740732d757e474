"""Says where the libraries that onnxfit loads are. As `onnxfit-libraries`, it tells the program.

It stands outside the package and imports neither that nor ONNX Runtime, so that it answers at once.
"""

import os
import sys
from importlib.util import find_spec
from pathlib import Path


def _in_package(name: str, *patterns: str) -> Path | None:
    spec = find_spec(name)
    folders = spec.submodule_search_locations or [] if spec else []
    return next((path for folder in folders for pattern in patterns for path in Path(folder).glob(pattern)), None)


def onnxruntime() -> Path | None:
    return _in_package("onnxruntime", "capi/libonnxruntime.so*", "capi/onnxruntime.dll")


def kernels() -> Path | None:
    return _in_package("onnxfit", "libonnxfit_kernels.so")


def main() -> None:
    for path in onnxruntime(), kernels():
        sys.stdout.buffer.write(os.fsencode(path or "") + b"\n")
