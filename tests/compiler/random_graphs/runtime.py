"""ONNX Runtime's sessions."""

import json
from pathlib import Path

import onnxfit
import onnxruntime
from onnxruntime.capi import onnxruntime_pybind11_state as state

FAILURES = (RuntimeError, state.Fail, state.InvalidArgument, state.InvalidGraph, state.NotImplemented)
FAILURES += (state.RuntimeException, state.EPFail)


class Stages:
    def __init__(self, folder, *options):
        self.manifest = json.loads((folder / "manifest.json").read_text())
        self.sessions = [session(folder / stage["file"], *options) for stage in self.manifest["stages"]]

    def run(self, _, feeds):
        values = {name: onnxruntime.OrtValue.ortvalue_from_numpy(array) for name, array in feeds.items()}
        for stage in self.sessions:
            results = stage.run_with_ort_values(None, {port.name: values[port.name] for port in stage.get_inputs()})
            values |= zip((port.name for port in stage.get_outputs()), results, strict=True)
        return [values[name].numpy().copy() for name in self.manifest["outputs"]]


def session(model, optimized=False, kernels=False):
    """Of a path, a folder of stages or a ModelProto."""
    if isinstance(model, Path) and model.is_dir():
        return Stages(model, optimized, kernels)
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    if not optimized:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    if kernels:
        options.register_custom_ops_library(onnxfit.kernels_library())
    source = model.SerializeToString() if hasattr(model, "graph") else model
    return onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"], enable_fallback=False)
