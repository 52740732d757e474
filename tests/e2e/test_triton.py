"""`split --triton`, served by NVIDIA's own server. It listens on the loopback address, for HTTP alone."""

import http.client
import importlib.util
import json
import os
import shutil
import socket
import subprocess
import sys
import sysconfig
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from graphs import Graph, run
from stages import DECODER_PROFILE, assert_close, chain, decoder, decoder_feeds, manifest_of, matrix, rows

PACKAGE = importlib.util.find_spec("pytriton")
TYPES = {"float32": "FP32", "int64": "INT64"}
needs_triton = pytest.mark.skipif(PACKAGE is None, reason="needs `pip install --no-deps nvidia-pytriton`")


def ask(port, path, body=None):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
    try:
        connection.request("GET" if body is None else "POST", path, body and json.dumps(body))
        answer = connection.getresponse()
        return answer.status, json.loads(answer.read() or "{}")
    finally:
        connection.close()


@contextmanager
def serving(folder, log):
    home = Path(PACKAGE.origin).parent / "tritonserver"
    stub = home / "python_backend_stubs" / f"3.{sys.version_info.minor}" / "triton_python_backend_stub"
    backend = log.with_name("backends") / "python"
    backend.mkdir(parents=True)
    for file in (stub, *(home / "backends" / "python").iterdir()):
        (backend / file.name).symlink_to(file)
    for model in folder.glob("*/1/model.onnx"):
        config = model.parents[1] / "config.pbtxt"
        config.write_text(config.read_text().replace('backend: "onnxruntime"', 'backend: "python"'))
        shutil.copy(Path(__file__).with_name("triton_stage.py"), model.with_name("model.py"))
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [home / "bin" / "tritonserver", f"--model-repository={folder}", f"--backend-directory={backend.parent}"]
    command += ["--http-address=127.0.0.1", f"--http-port={port}", "--allow-grpc=false", "--allow-metrics=false"]
    command += ["--disable-auto-complete-config", "--exit-timeout-secs=5"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "AWS_EC2_METADATA_DISABLED": "true"}
    environment["LD_LIBRARY_PATH"] = f"{home.parents[1]}/nvidia_pytriton.libs:{sysconfig.get_config_var('LIBDIR')}"
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output, env=environment) as server:
        try:
            for _ in range(600):
                assert server.poll() is None, log.read_text()[:4000]
                with suppress(ConnectionError):
                    if "Started HTTPService" in log.read_text() and ask(port, "/v2/health/ready")[0] == 200:
                        break
                time.sleep(0.2)
            yield port
        finally:
            server.terminate()


def infer(port, name, feeds, outputs):
    inputs = [
        {"name": key, "shape": array.shape, "datatype": TYPES[array.dtype.name], "data": array.ravel().tolist()}
        for key, array in feeds.items()
    ]
    status, answer = ask(port, f"/v2/models/{name}/infer", {"inputs": inputs})
    assert status == 200, answer
    results = {one["name"]: np.reshape(one["data"], one["shape"]) for one in answer["outputs"]}
    return [results[name] for name in outputs]


@needs_triton
def test_the_ensemble_serves_a_decoder(cli, tmp_path):
    model, folder = decoder(tmp_path / "my decoder.onnx"), tmp_path / "repository"
    report = cli.json("split", model, "-o", folder, "--devices=3", "--triton", *DECODER_PROFILE)
    assert report["ensemble"] == "my_decoder" and cli.json("verify", model, folder)["agrees"]
    manifest = manifest_of(folder)
    with serving(folder, tmp_path / "log") as port:
        for feeds in (decoder_feeds(5, 0), decoder_feeds(1, 9)):
            assert_close(infer(port, "my_decoder", feeds, manifest["outputs"]), run(model, feeds))
        # The real backend refuses a configuration whose outputs differ from those that ONNX Runtime infers.
        for stage in manifest["stages"]:
            config = ask(port, f"/v2/models/{Path(stage['file']).parts[0]}/config")[1]
            inferred = onnxruntime.InferenceSession(folder / stage["file"]).get_outputs()
            dims = {one.name: [size if isinstance(size, int) else -1 for size in one.shape] or [1] for one in inferred}
            assert {one["name"]: one["dims"] for one in config["output"]} == dims


@needs_triton
def test_names_stay_text_and_scalars_cross(cli, tmp_path):
    name = 'x" }\nname: "é\\'
    g = Graph()
    x = g.input(name, [4, 256])
    top = g.ReduceMax(g.MatMul(g.MatMul(x, matrix(0, 256, 256)), matrix(1, 256, 256)), keepdims=0)
    model = g.save(
        tmp_path / "m.onnx", g.MatMul(g.MatMul(g.Mul(x, top), matrix(2, 256, 256)), matrix(3, 256, 256), out="y")
    )
    cli("split", model, "-o", tmp_path / "repository", "--devices=2", "--triton")
    assert [port["shape"] for port in manifest_of(tmp_path / "repository")["stages"][0]["outputs"]] == [[]]
    with serving(tmp_path / "repository", tmp_path / "log") as port:
        feeds = {name: rows(4)["x"]}
        assert_close(infer(port, "m", feeds, ["y"]), run(model, feeds))


def test_each_stage_has_its_own_gpu(cli, tmp_path):
    folder = tmp_path / "repository"
    cli(
        "split",
        chain(tmp_path / "m.onnx"),
        "-o",
        folder,
        "--devices=2",
        "--triton",
        "--dim=rows=8",
        "--target=ort-cuda",
    )
    assert all(f"KIND_GPU count: 1 gpus: [{i}]" in (folder / f"m_stage_{i}/config.pbtxt").read_text() for i in (0, 1))
