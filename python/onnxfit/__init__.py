"""Rewrite ONNX models whose tensors are too large, so that they fit with the same results."""

from importlib.metadata import version

from onnxfit._commands import fit, inspect, kernels_library, split, verify
from onnxfit._native import DoesNotFit, InputError
from onnxfit._pipeline import Pipeline
from onnxfit._results import FitResult, Inspection, SplitResult, Verification
from onnxfit._stage import PipelineError

__version__ = version("onnxfit")
__all__ = [
    "DoesNotFit",
    "FitResult",
    "InputError",
    "Inspection",
    "Pipeline",
    "PipelineError",
    "SplitResult",
    "Verification",
    "fit",
    "inspect",
    "kernels_library",
    "split",
    "verify",
]
