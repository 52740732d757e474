"""Rewrite ONNX models whose tensors are too large, so that they fit with the same results."""

from importlib.metadata import version

from onnxfit._commands import fit, inspect, kernels_library, verify
from onnxfit._native import DoesNotFit, InputError
from onnxfit._results import FitResult, Inspection, Verification

__version__ = version("onnxfit")
__all__ = [
    "DoesNotFit",
    "FitResult",
    "InputError",
    "Inspection",
    "Verification",
    "fit",
    "inspect",
    "kernels_library",
    "verify",
]
