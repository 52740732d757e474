"""ONNX Runtime's sessions."""

import onnxfit
import onnxruntime
from onnxruntime.capi import onnxruntime_pybind11_state as state

FAILURES = (RuntimeError, state.Fail, state.InvalidArgument, state.InvalidGraph, state.NotImplemented)
FAILURES += (state.RuntimeException, state.EPFail)


def session(model, optimized=False, kernels=False):
    """Of a path or a ModelProto."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    if not optimized:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    if kernels:
        options.register_custom_ops_library(onnxfit.kernels_library())
    source = model.SerializeToString() if hasattr(model, "graph") else model
    return onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"], enable_fallback=False)
