"""The Python module, as installed by pip."""

import importlib.util
import itertools
import signal
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from graphs import Graph, described, example, run, weights

onnxfit = pytest.importorskip("onnxfit", reason="needs `pip install .`")
NETVLAD = example("netvlad")


def test_inspect_matches_the_command_line(cli):
    result = onnxfit.inspect(NETVLAD, min_shapes={"x": (1, 512, 32, 32)}, max_shapes="x:256x512x32x32", memory=2**30)
    arguments = "inspect", NETVLAD, "--minShapes=x:1x512x32x32", "--maxShapes=x:256x512x32x32", "--memory=1GiB"
    assert not result and result.oversize[0]["elements"] == 2**32
    assert result.data == cli.json(*arguments, status=1)
    assert f"{result}\n" == cli(*arguments, status=1).stdout


def test_fit_and_verify_a_model_proto(tmp_path):
    model, fitted = onnx.load(NETVLAD), tmp_path / "fitted.onnx"
    result = onnxfit.fit(model, fitted, max_shapes={"x": [256, 512, 32, 32]}, min_shapes={"x": [1, 512, 32, 32]})
    assert result.files == [str(fitted)] and result.rewrites
    x = np.random.default_rng(0).normal(size=(2, 32, 32, 512)).astype(np.float32).transpose(0, 3, 1, 2)
    (y,) = run(NETVLAD, {"x": x})
    assert onnxfit.verify(model, fitted, inputs={"x": x}, expect=y).agrees
    assert not onnxfit.verify(NETVLAD, onnx.load(fitted), inputs=[x], expect={"y": 1.01 * y})


def test_names_of_dimensions_sizes_and_outputs(tmp_path):
    g = Graph()
    wide = g.Tanh(g.MatMul(g.input("x", ["rows", 4]), weights(4, 64)), out="wide")
    model = g.save(tmp_path / "m.onnx", wide, g.NonZero(wide, out="where"))
    named = {"dims": {"rows": (1, 256)}, "bounds": {"where": 99}}
    assert onnxfit.inspect(model, **named).data["data_sizes"] == [{"name": "where.shape[1]", "most": 99, "given": True}]
    with pytest.warns(UserWarning, match="is 2,048 on --inputs"):
        assert onnxfit.inspect(model, inputs=[np.ones((32, 4))]).data["profile"]["max"] == {"x": [32, 4]}
    changes = {"dims": "rows=1:256", "slice_outputs": ["wide[-1]"], "drop_outputs": "where"}
    assert onnxfit.fit(model, tmp_path / "f.onnx", max_elements=1024, **changes).data["largest_elements"] == 64
    assert onnxfit.verify(model, tmp_path / "f.onnx", **changes)


def test_errors_carry_the_messages_of_the_command_line(cli, tmp_path):
    with pytest.raises(onnxfit.InputError) as raised:
        onnxfit.inspect(NETVLAD, shapes={"z": [1]})
    assert str(raised.value) in cli("inspect", NETVLAD, "--shapes=z:1", status=2).stderr
    with pytest.raises(onnxfit.DoesNotFit):
        onnxfit.fit(NETVLAD, tmp_path / "fitted.onnx", shapes="x:8x512x32x32", memory="1MiB")
    with pytest.raises(TypeError, match="ModelProto"):
        onnxfit.inspect(3)
    assert not list(tmp_path.iterdir())


def test_kernels_library_loads():
    onnxruntime.SessionOptions().register_custom_ops_library(onnxfit.kernels_library())


@pytest.mark.parametrize("order", list(itertools.permutations(["onnxfit", "onnx", "onnxruntime"]))[::2], ids="-".join)
def test_any_import_order(order):
    modules = [*order, *(["torch"] if importlib.util.find_spec("torch") else [])]
    script = f"""
import {", ".join(modules)}
model = onnx.load({str(NETVLAD)!r})
assert onnxfit.verify(model, model, shapes="x:1x512x32x32")
onnx.checker.check_model(model)
onnxruntime.InferenceSession(model.SerializeToString())
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_long_call_lets_threads_run_and_stops_on_ctrl_c(tmp_path):
    """The signal comes from a Python thread, which can run only if the call has released the GIL."""
    model, fitted, shapes = str(example("video")), str(tmp_path / "fitted.onnx"), described(example("video"))["max"]
    onnxfit.fit(model, fitted, shapes=shapes)
    script = f"""
import onnxfit, os, signal, threading
signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Timer(1, os.kill, (os.getpid(), signal.SIGINT)).start()
onnxfit.verify({model!r}, {fitted!r}, shapes={shapes!r}, memory="3GiB")
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=60)
    assert done.returncode == -signal.SIGINT and "_native.verify" in done.stderr
