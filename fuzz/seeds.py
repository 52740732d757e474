"""Writes each fuzzer's first inputs: seeds.py FOLDER."""

import shutil
import sys
from pathlib import Path

import onnx

FUNCTIONS = """<ir_version: 10, opset_import: ["": 17, "local": 1]>
    g (float[N] x) => (float[N] y) { y = local.F<k = 2.0>(x) }
    <domain: "local", opset_import: ["": 16, "local": 1]> F <k> (a) => (b) { b = local.G<k: float = @k>(a) }
    <domain: "local", opset_import: ["": 17]> G <k: float = 0.5> (a) => (b) { b = Elu<alpha: float = @k>(a) }"""
PROFILES = ["a:1x3,'b:0':scalar;a:2x3;a:8x3", "a:[1,3] *b:[];;a:[4, 3]", "1.5 GiB", "2,147,483,647"]
LOG = """&&&& RUNNING TensorRT.trtexec [TensorRT v8601] # trtexec --onnx=m.onnx --fp16 --maxShapes=x:8x3
    --memPoolSize=workspace:4096 --workspace=1024 --trt-max-shapes x:[8,3]
    [I] Device Global Memory: 24217 MiB
    [E] Error[4]: /a/MatMul: tensor volume exceeds (2^31)-1, dimensions are [2,8,24576,24576]
    [W] Requested amount of GPU memory (6442450944 bytes) could not be allocated.
    [E] Could not find any implementation for node {ForeignNode[/a/Add.../b/Mul]}.
    Name:'/a/Softmax' Status Message: Failed to allocate memory for requested buffer of size 19327352832"""


def model_with_weights() -> onnx.ModelProto:
    model = onnx.parser.parse_model(FUNCTIONS)
    graph = model.graph
    graph.initializer.add(name="raw", dims=[256], data_type=1, raw_data=bytes(1024))
    external = graph.initializer.add(name="far", dims=[8], data_type=10, data_location=onnx.TensorProto.EXTERNAL)
    for key, value in {"location": "data", "offset": "64", "length": "16"}.items():
        external.external_data.add(key=key, value=value)
    values = onnx.helper.make_tensor("sparse", onnx.TensorProto.FLOAT, [2], [1, 2])
    indices = onnx.helper.make_tensor("", onnx.TensorProto.INT64, [2, 2], [0, 1, 2, 2])
    graph.sparse_initializer.add(values=values, indices=indices, dims=[3, 3])
    return model


def main(folder: Path) -> None:
    for name in ("model", "profile", "log"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    for path in (Path(onnx.__file__).parent / "backend/test/data").glob("*/*/model.onnx"):
        if path.stat().st_size < 2048:
            shutil.copyfile(path, folder / "model" / path.parent.name)
    onnx.save(model_with_weights(), folder / "model" / "weights")
    for i, text in enumerate(PROFILES):
        (folder / "profile" / str(i)).write_text(text)
    (folder / "log" / "trtexec").write_text(LOG)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
