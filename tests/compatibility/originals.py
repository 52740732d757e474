"""The models behind stored/, and how they were fitted.

onnxfit 0.1.0 wrote that folder, through `python originals.py PROGRAM FOLDER`. Never write it again with a later one.
"""

import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

STORED = Path(__file__).parent / "stored"
TARGETS = ["portable", "ort-cpu", "ort-cuda", "ort-tensorrt", "tensorrt-8.5", "tensorrt-11.0"]


@dataclass
class Original:
    text: str
    weights: dict[str, tuple[int, ...]]
    least: str
    most: str
    limits: list[str]
    options: tuple[str, ...] = ()

    @property
    def profile(self):
        return [f"--minShapes={self.least}", f"--maxShapes={self.most}"]

    def save(self, path):
        model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 18]> {self.text}')
        for name, dims in self.weights.items():
            # No random generator, whose stream may change.
            values = np.sin(np.arange(np.prod(dims)) ** 2 % 101).reshape(dims) / 4
            model.graph.initializer.append(numpy_helper.from_array(values.astype(np.float32), name))
        onnx.save(model, path)
        return path


ATTENTION = """g (float[1, 2, n, 8] q, float[1, 2, n, 8] k, float[1, 2, n, 8] v, float[1, 1, 1, n] bias,
                  bool[1, 1, 1, n] mask) => (float[1, 2, n, 8] y) <float hidden = {-inf}> {
    keys = Transpose<perm = [0, 1, 3, 2]>(k)
    s1 = MatMul(q, keys)  p1 = Softmax(s1)  y1 = MatMul(p1, v)
    s2 = MatMul(y1, keys)  b2 = Add(s2, bias)  p2 = Softmax(b2)  y2 = MatMul(p2, v)
    s3 = MatMul(y2, keys)  m3 = Where(mask, s3, hidden)  p3 = Softmax(m3)  y = MatMul(p3, v)
}"""
ATTENTION_SHAPES = "q:1x2x{0}x8,k:1x2x{0}x8,v:1x2x{0}x8,bias:1x1x1x{0},mask:1x1x1x{0}"

# The slice clamps only past the profile, which the fitted model assumes and so must guard.
SLICED = """g (float[n, 8] x) => (float[m, 4] y) <int64[1] start = {0}, int64[1] end = {256}> {
    first = Slice(x, start, end)  h = MatMul(first, up)  r = Relu(h)  y = MatMul(r, down)
}"""

CONVOLUTIONS = """g (float[1, 1, h, 16] x) => (float[1, 1, h, 16] y) {
    a = Conv<pads = [1, 1, 1, 1]>(x, up)  b = Relu(a)  c = Conv(b, middle)  y = Conv<pads = [1, 1, 1, 1]>(c, down)
}"""

LAYERS = "g (float[n, 8] x) => (float[n, 4] y) { h = MatMul(x, up)  r = Relu(h)  y = MatMul(r, down) }"
MATRICES = {"up": (8, 64), "down": (64, 4)}

ORIGINALS = {
    "kernels": Original(
        ATTENTION, {}, ATTENTION_SHAPES.format(1), ATTENTION_SHAPES.format(64), ["--max-elements=4096"], ("--kernels",)
    ),
    "guarded": Original(SLICED, MATRICES, "x:1x8", "x:256x8", ["--max-elements=6000"]),
    "loop": Original(
        CONVOLUTIONS,
        {"up": (32, 1, 3, 3), "middle": (32, 32, 1, 1), "down": (1, 32, 3, 3)},
        "x:1x1x8x16",
        "x:1x1x512x16",
        ["--target=ort-cpu", "--max-elements=16384"],
    ),
    "external": Original(LAYERS, MATRICES, "x:1x8", "x:256x8", ["--max-elements=6000"], ("--external-data",)),
}


def store(program, folder):
    with tempfile.TemporaryDirectory() as scratch:
        for name, original in ORIGINALS.items():
            flags = [*original.profile, *original.limits, *original.options]
            source = original.save(Path(scratch, f"{name}.onnx"))
            subprocess.run([program, "fit", source, "-o", folder / f"{name}.onnx", *flags], check=True)
    for name in TARGETS:
        (folder / f"{name}.json").write_bytes(subprocess.check_output([program, "targets", name]))


if __name__ == "__main__":
    store(sys.argv[1], Path(sys.argv[2]))
