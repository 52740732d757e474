"""One small model, and what it takes to compare it with the same model saved in another way."""

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper

SHAPES = ["--minShapes=x:1x32", "--maxShapes=x:256x32"]
LIMIT = "--max-elements=9000"
X = np.random.default_rng(1).normal(size=(256, 32)).astype(np.float32)


def parse(text, opset=17, **weights):
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1, "local": 1]> {text}'
    )
    model.graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in weights.items())
    return model


def weights():
    random = np.random.default_rng(0)
    return {
        name: (random.normal(size=shape) * random.integers(0, 2, shape)).astype(np.float32)
        for name, shape in {"up": (32, 128), "down": (128, 16)}.items()
    }


def clean(opset=17):
    """Its hidden layer, of 256 x 128 elements, is over LIMIT."""
    body = "h = MatMul(x, up)  r = Relu(h)  y = MatMul(r, down)"
    return parse(f"g (float[N, 32] x) => (float[N, 16] y) {{ {body} }}", opset, **weights())


def expected():
    up, down = weights().values()
    return np.maximum(X.astype(float) @ up, 0) @ down


def save(model, path, **options):
    onnx.save(model, path, **options)
    return path


def save_external(model, path, **options):
    return save(model, path, **{"save_as_external_data": True, "location": "weights.bin", **options})


def run(path, feeds):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"]).run(None, feeds)


def assert_computes_the_same(path, name="x"):
    onnx.checker.check_model(path)
    np.testing.assert_allclose(run(path, {name: X})[0], expected(), rtol=1e-4, atol=1e-3)


def listing(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
