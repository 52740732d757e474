"""A node carries a local function of its own name. ONNX Runtime must use it only without the library."""

import os
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

BUILT = Path(__file__).parents[2] / "build/kernels/libonnxfit_kernels.so"
LIBRARY = os.environ.get("ONNXFIT_KERNELS_LIBRARY", str(BUILT))

# The function is deliberately not attention, so that the result shows which of the two ran.
MODEL = """
<ir_version: 9, opset_import: ["": 18, "ai.onnxfit": 1]>
model (float[1, tokens, 2, 8] x) => (float[1, tokens, 2, 8] y) {
    attended = ai.onnxfit.OnnxfitAttention<
        scale = 0.5, causal = 0, q_perm = [0, 2, 1, 3], k_perm = [0, 2, 1, 3], v_perm = [0, 2, 1, 3],
        y_perm = [0, 2, 1, 3], plugin_version = "1", plugin_namespace = "">(x, x, x)
    y = Relu(attended)
}
<domain: "ai.onnxfit", opset_import: ["": 18]>
OnnxfitAttention<scale, causal, q_perm, k_perm, v_perm, y_perm, plugin_version, plugin_namespace>(q, k, v) => (y) {
    y = Neg(q)
}
"""
X = np.random.default_rng(0).standard_normal((1, 5, 2, 8), np.float32)


def run(options):
    model = onnx.parser.parse_model(MODEL).SerializeToString()
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"]).run(None, {"x": X})[0]


def test_the_function_runs_without_the_library():
    np.testing.assert_array_equal(run(onnxruntime.SessionOptions()), np.maximum(-X, 0))


@pytest.mark.parametrize("level", ["ORT_DISABLE_ALL", "ORT_ENABLE_ALL"])
def test_the_kernel_wins_over_the_function(level):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
    options.register_custom_ops_library(LIBRARY)
    weights = np.exp(0.5 * np.einsum("bqhc,bkhc->bqhk", X, X, dtype=np.float64))
    expected = np.einsum("bqhk,bkhc->bqhc", weights / weights.sum(-1, keepdims=True), X)
    np.testing.assert_allclose(run(options), np.maximum(expected, 0), atol=1e-5)
