"""Helpers for the end-to-end tests: the committed exports, and small graphs written by hand."""

import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

ROOT = Path(__file__).parents[2]
EXAMPLES = sorted((ROOT / "examples").glob("*.onnx"))
FIXTURES = sorted((ROOT / "tests" / "fixtures").glob("*.onnx"))


def example(name):
    return ROOT / "examples" / f"{name}.onnx"


def described(model):
    return json.loads(model.with_suffix(".json").read_text())


def profile_flags(model):
    return [f"--{end}Shapes={described(model)[end]}" for end in ("min", "opt", "max")]


def run(model, feeds):
    return onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"]).run(None, feeds)


class Graph:
    """`g.Relu(x)` adds a node. Anything but a name becomes a constant. Results are named by `out`."""

    def __init__(self, prefix="t", opset=18):
        self.prefix, self.opset = prefix, opset
        self.nodes, self.constants, self.inputs = [], [], []

    def input(self, name, dims, dtype=np.float32):
        self.inputs.append(helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), dims))
        return name

    def constant(self, value):
        if value is None or isinstance(value, str):
            return value or ""
        array = np.asarray(value)
        name = f"{self.prefix}_constant_{len(self.constants)}"
        self.constants.append(
            numpy_helper.from_array(array.astype(np.float32) if array.dtype == float else array, name)
        )
        return name

    def __getattr__(self, op):
        def add(*inputs, out=None, results=1, **attributes):
            names = [out or f"{self.prefix}_{len(self.nodes)}"]
            names += [f"{names[0]}_{i}" for i in range(1, results)]
            self.nodes.append(helper.make_node(op, list(map(self.constant, inputs)), names, **attributes))
            return names if results > 1 else names[0]

        return add

    def save(self, path, *outputs):
        graph = helper.make_graph(self.nodes, "g", self.inputs, [onnx.ValueInfoProto(name=n) for n in outputs])
        graph.initializer.extend(self.constants)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=10)
        onnx.save(onnx.shape_inference.infer_shapes(model), path)
        return path


def weights(*dims):
    return np.random.default_rng(dims).normal(size=dims) / np.sqrt(np.prod(dims[1:]))
