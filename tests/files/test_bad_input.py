"""Bad input exits 2, names the cause and writes nothing. Input past a limit is refused in little memory."""

import io
import json
import resource
import struct
import subprocess
import zipfile

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from twins import SHAPES, clean, listing, parse, save, save_external

POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 3438167534\n"


def checkpoint():
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as file:
        file.writestr("archive/data.pkl", b"\x80\x02}.")
    return archive.getvalue()


def safetensors():
    header = json.dumps({"w": {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]}}).encode()
    return struct.pack("<Q", len(header)) + header + bytes(4)


@pytest.fixture
def refusal(cli, tmp_path):
    def cap_memory():
        resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))

    def message(model, *flags):
        path = save(model, tmp_path / "m.onnx") if isinstance(model, onnx.ModelProto) else model
        before = listing(tmp_path)
        done = cli("fit", path, "-o", tmp_path / "out.onnx", *flags, status=2, preexec_fn=cap_memory)
        assert done.stdout == "" and listing(tmp_path) == before
        return done.stderr

    return message


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (POINTER, "git lfs pull"),
        (checkpoint(), "PyTorch checkpoint"),
        (safetensors(), "safetensors"),
        (b"ftrt" + bytes(60), "TensorRT engine"),
        (b"<!DOCTYPE html>", "web page"),
        (clean().SerializeToString()[:9000], "truncated"),
        (bytes(4096), "not an ONNX model"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_files(refusal, tmp_path, content, cause):
    (tmp_path / "m.onnx").write_bytes(content)
    assert cause in refusal(tmp_path / "m.onnx")


def test_paths_that_are_not_files(refusal, tmp_path):
    assert "absent.onnx': No such file" in refusal(tmp_path / "absent.onnx")
    assert "is a folder" in refusal(tmp_path)


def test_short_and_missing_data(refusal, tmp_path):
    path, data = save_external(clean(), tmp_path / "m.onnx"), tmp_path / "weights.bin"
    data.write_bytes(data.read_bytes()[:-1])
    assert f"'{data}' has only 24575" in refusal(path, *SHAPES)
    data.write_bytes(POINTER)
    assert "git lfs pull" in refusal(path, *SHAPES)
    data.unlink()
    assert f"'{data}' is missing" in refusal(path, *SHAPES)


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("location", "../weights.bin", "outside the model's folder"),
        ("location", "a/../../weights.bin", "outside the model's folder"),
        ("location", "{folder}/weights.bin", "outside the model's folder"),
        ("offset", "-8", "not a 64-bit size"),
        ("offset", str(2**63 - 1), "has only"),
        ("length", "12", "needs 16384"),
    ],
)
def test_bad_references_to_data(refusal, tmp_path, key, value, cause):
    save_external(clean(), tmp_path / "m.onnx")
    (tmp_path / "inner").mkdir()
    model = onnx.load(save_external(clean(), tmp_path / "inner" / "m.onnx"), load_external_data=False)
    model.graph.initializer[0].external_data.add(key=key, value=value.format(folder=tmp_path))
    assert cause in refusal(save(model, tmp_path / "inner" / "m.onnx"), *SHAPES)


def test_sizes_that_overflow(refusal):
    model = clean()
    assert "overflows" in refusal(model, "--shapes=x:99999999999999999999x32")
    model.graph.initializer[0].dims[:] = [2**40, 2**40]
    assert "overflows" in refusal(model, *SHAPES)


@pytest.mark.parametrize(
    ("flags", "causes"),
    [
        ([], ["'x'", "--maxShapes"]),
        (["--shapes=z:1x32"], ["'z'", "x"]),
        (["--shapes=x:1x2x32"], ["'x'", "3", "2"]),
        (["--shapes=x:1x33"], ["33", "32"]),
        (["--minShapes=x:9x32", "--maxShapes=x:2x32"], ["9x32", "2x32"]),
        ([*SHAPES, "--memory=lots"], ["'lots'", "8GiB"]),
        ([*SHAPES, "--target=tensorflow"], ["tensorflow", "portable"]),
        ([*SHAPES, "--fp16", "--exact-only"], ["--exact-only", "--fp16"]),
        ([*SHAPES, "--fp16", "--keep-ops=Matmul"], ["'Matmul'"]),
        ([*SHAPES, "--frobnicate"], ["--frobnicate", "--help"]),
    ],
)
def test_bad_flags(refusal, flags, causes):
    message = refusal(clean(), *flags)
    assert all(cause in message for cause in causes), message


def test_an_error_is_one_json_object_too(cli, tmp_path):
    assert "absent" in cli.json("inspect", tmp_path / "absent", status=2)["error"]


def test_names_stay_text(cli, tmp_path):
    model = clean()
    model.graph.node[0].output[0] = model.graph.node[1].input[0] = "\x1b[2J????"
    path = tmp_path / "it's $(here).onnx"
    path.write_bytes(model.SerializeToString().replace(b"????", b'\xff\xfe\n"'))
    assert len(cli.json("inspect", path, *SHAPES, "--max-elements=9000", status=1)["oversize"]) == 2
    text = cli("inspect", path, *SHAPES, "--max-elements=9000", status=1).stdout
    assert "\x1b" not in text
    suggested = text.splitlines()[-1].replace("onnxfit", cli.path, 1)
    subprocess.run(suggested, shell=True, check=True, cwd=tmp_path)
    assert path.with_suffix(".fit.onnx").exists()


def test_too_many_nodes(refusal, tmp_path):
    node = onnx.ModelProto(graph=onnx.GraphProto(node=[onnx.NodeProto(op_type="Relu")])).SerializeToString()
    (tmp_path / "m.onnx").write_bytes(node * 1_000_001)
    assert "limit of 1,000,000 nodes" in refusal(tmp_path / "m.onnx")


def test_functions_that_multiply(refusal):
    text = "g (float x) => (float y) { y = local.F0(x) }"
    for level in range(20):
        calls = "".join(f"v{i + 1} = local.F{level + 1}(v{i}) " for i in range(4))
        text += f' <domain: "local", opset_import: ["local": 1]> F{level} (v0) => (v4) {{ {calls} }}'
    assert "limit of 1,000,000 nodes" in refusal(parse(text))


def test_deep_nesting(refusal):
    body = "y = Neg(x)"
    for _ in range(25):
        body = f"""y = If(c) <then_branch = t () => (float y) {{ {body} }},
                              else_branch = e () => (float y) {{ y = Neg(x) }}>"""
    assert "limit of 24" in refusal(parse(f"g (float x, bool c) => (float y) {{ {body} }}"))


def test_high_rank(refusal):
    model = clean()
    model.graph.input[0].CopyFrom(helper.make_tensor_value_info("x", TensorProto.FLOAT, [1] * 33))
    assert "limit of 32" in refusal(model)


def test_a_sparse_weight_that_would_fill_the_disk(refusal):
    model = clean()
    parts = onnx.numpy_helper.from_array(np.ones(1, np.float32), "s"), onnx.numpy_helper.from_array(np.zeros(1, int))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [2**20, 2**20]))
    assert "limit of" in refusal(model, *SHAPES)
