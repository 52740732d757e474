"""Output appears whole or not at all, inputs are never changed, and size does not matter."""

import contextlib
import os
import resource
import subprocess
import time
from pathlib import Path

import numpy as np
import onnx
import pytest
from twins import LIMIT, SHAPES, assert_computes_the_same, clean, listing, parse, save, save_external


def places(path):
    tensors = onnx.load(path, load_external_data=False).graph.initializer
    return [{entry.key: entry.value for entry in tensor.external_data} for tensor in tensors if tensor.external_data]


def test_external_data_is_one_aligned_file_and_reproducible(cli, tmp_path):
    command = ["fit", save(clean(), tmp_path / "m.onnx"), "-o", tmp_path / "out.onnx", *SHAPES, LIMIT]
    cli(*command, "--external-data")
    first = listing(tmp_path)
    assert set(first) == {"m.onnx", "out.onnx", "out.onnx.data"}
    assert {(p["location"], int(p["offset"]) % 64) for p in places(tmp_path / "out.onnx")} == {("out.onnx.data", 0)}
    assert_computes_the_same(tmp_path / "out.onnx")
    cli(*command, "--external-data")
    assert listing(tmp_path) == first


def test_data_is_reused_beside_the_model_and_copied_elsewhere(cli, tmp_path):
    path = save_external(clean(), tmp_path / "m.onnx")
    assert cli("fit", path, "-o", tmp_path / "out.onnx", *SHAPES, LIMIT, "--reuse-data").stderr == ""
    assert places(tmp_path / "out.onnx") == places(path)
    assert_computes_the_same(tmp_path / "out.onnx")

    (tmp_path / "other").mkdir()
    done = cli("fit", path, "-o", tmp_path / "other" / "out.onnx", *SHAPES, LIMIT, "--reuse-data")
    assert "outside the model's folder" in done.stderr
    assert_computes_the_same(tmp_path / "other" / "out.onnx")


@pytest.mark.parametrize("output", ["m.onnx", "./sub/../m.onnx", "link.onnx", "old.onnx.data", "old.onnx"])
def test_inputs_are_never_replaced(cli, tmp_path, output):
    save_external(clean(), tmp_path / "m.onnx", location="old.onnx.data")
    (tmp_path / "sub").mkdir()
    (tmp_path / "link.onnx").symlink_to("m.onnx")
    before = listing(tmp_path)
    done = cli("fit", "m.onnx", "-o", output, *SHAPES, "--external-data", status=2, cwd=tmp_path)
    assert "would replace the input" in done.stderr and listing(tmp_path) == before


def test_a_failed_write_leaves_the_earlier_output(cli, tmp_path):
    command = ["fit", save(clean(), tmp_path / "m.onnx"), "-o", tmp_path / "out.onnx", *SHAPES, "--external-data"]
    cli(*command)
    before = listing(tmp_path)
    done = cli(*command, LIMIT, status=2, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000)))
    assert "cannot write" in done.stderr and listing(tmp_path) == before
    cli(*command, "--max-elements=1", status=1)
    assert listing(tmp_path) == before


ROWS = 24_000  # of a square matrix of 2.3 GB
LAST = np.float32([1, 2, 3, 4]).tobytes()


@pytest.fixture
def large(tmp_path):
    """The data file is a hole, apart from its end."""
    model = parse(f"g (float[1, {ROWS}] x) => (float[1, {ROWS}] y) {{ y = MatMul(x, w) }}")
    weight = model.graph.initializer.add(name="w", dims=[ROWS, ROWS], data_type=onnx.TensorProto.FLOAT)
    weight.data_location = weight.EXTERNAL
    weight.external_data.add(key="location", value="weights.bin")
    with open(tmp_path / "weights.bin", "wb") as data:
        data.seek(4 * ROWS * ROWS - len(LAST))
        data.write(LAST)
    yield save(model, tmp_path / "m.onnx")
    for path in tmp_path.iterdir():
        path.unlink()


def test_weights_over_2_gb_are_streamed(cli, large, tmp_path):
    def cap_memory():
        resource.setrlimit(resource.RLIMIT_AS, (300 << 20, 300 << 20))

    assert cli.json("fit", large, "-o", tmp_path / "out.onnx", preexec_fn=cap_memory)["weight_bytes"] == 4 * ROWS**2
    (place,) = places(tmp_path / "out.onnx")
    written = np.memmap(tmp_path / place["location"], np.uint8, "r", int(place["offset"]))
    assert len(written) == 4 * ROWS**2 and written[-len(LAST) :].tobytes() == LAST


def test_large_weights_replace_earlier_ones(cli, large, tmp_path):
    for name in ("out.onnx", "out.onnx.data"):
        (tmp_path / name).write_text("earlier")
    cli("fit", large, "-o", tmp_path / "out.onnx")
    assert sorted(os.listdir(tmp_path)) == ["m.onnx", "out.onnx", "out.onnx.data", "weights.bin"]
    assert places(tmp_path / "out.onnx")[0]["location"] == "out.onnx.data"
    data = (tmp_path / "out.onnx.data").stat()
    assert (data.st_size, data.st_nlink) == (4 * ROWS**2, 1)


def test_a_kill_leaves_nothing(cli, large, tmp_path):
    def is_writing(process):
        with contextlib.suppress(FileNotFoundError):
            files = [path.stat() for path in Path(f"/proc/{process.pid}/fd").iterdir()]
            return any(1 << 20 < file.st_size < 1 << 30 and file.st_nlink == 0 for file in files)

    with subprocess.Popen(
        [cli.path, "fit", large, "-o", tmp_path / "out.onnx"], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as process:
        while process.poll() is None and not is_writing(process):
            time.sleep(0.001)
        process.kill()
    assert process.returncode == -9
    assert sorted(os.listdir(tmp_path)) == ["m.onnx", "weights.bin"]


def test_the_attention_operator_upgrades_the_opset_and_still_reuses_data(cli, tmp_path):
    path = save_external(clean(), tmp_path / "m.onnx")
    cli("fit", path, "-o", tmp_path / "out.onnx", *SHAPES, "--target=tensorrt", "--attention-operator", "--reuse-data")
    assert {entry.domain: entry.version for entry in onnx.load(tmp_path / "out.onnx").opset_import}[""] == 23
    assert places(tmp_path / "out.onnx") == places(path)
    assert_computes_the_same(tmp_path / "out.onnx")
