"""--max-bytes and the targets for browsers, against a dry run and a CPU. benchmarks/browser.py runs them there."""

import json

import numpy as np
import onnx
import pytest
from check_fit import compare, nodes, random_inputs
from dry_run import largest_buffers, parse_shapes
from graphs import Graph, described, example, profile_flags, run, weights

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
WEBGPU = "--target=ort-webgpu"


def largest(model, shapes):
    return largest_buffers(str(model), parse_shapes(shapes))[0].bytes


def widest(model):
    """Of the nodes that a WebGPU kernel would run."""
    inferred = onnx.shape_inference.infer_shapes(onnx.load(model)).graph
    sizes = {value.name for value in inferred.value_info if value.type.tensor_type.elem_type == onnx.TensorProto.INT64}
    return max(len(node.input) + len(node.output) for node in nodes(inferred) if node.output[0] not in sizes)


def assert_agree(model, fitted, shapes, ranges=None):
    feeds = random_inputs(model, parse_shapes(shapes), ranges or {})
    compare(run(model, feeds), run(fitted, feeds))


def scores(path, dtype=np.float32):
    g = Graph()
    x = g.input("x", ["rows", 8], dtype)
    return g.save(path, g.MatMul(g.Softmax(g.MatMul(x, g.Transpose(x))), x))


@pytest.mark.parametrize(("name", "times"), [("diffusion", 8), ("volume", 4), ("netvlad", 8)])
@pytest.mark.parametrize("target", ["ort-webgpu", "ort-wasm"])
def test_a_limit_on_bytes_is_kept_with_the_same_results(cli, tmp_path, name, times, target):
    model, fitted = example(name), tmp_path / "fitted.onnx"
    shapes = described(model)["small"]
    limit = largest(model, shapes) // times
    flags = f"--shapes={shapes}", f"--target={target}", f"--max-bytes={limit}"
    assert cli.json("inspect", model, *flags, status=1)["oversize"]
    assert cli.json("fit", model, "-o", fitted, *flags)["max_bytes"] == limit
    assert largest(fitted, shapes) <= limit
    assert target != "ort-webgpu" or widest(fitted) <= 8
    assert_agree(model, fitted, shapes)


def test_webgpu_has_the_standards_limits_by_default(cli, tmp_path):
    model, fitted = example("diffusion"), tmp_path / "fitted.onnx"
    report = cli.json("fit", model, "-o", fitted, WEBGPU, *profile_flags(model))
    assert report["files"] == [str(fitted)]
    assert largest(fitted, described(model)["max"]) <= 128 * MIB < largest(model, described(model)["max"])
    assert widest(fitted) <= 8
    assert {node.domain for node in nodes(onnx.load(fitted).graph)} == {""}


def test_webassembly_has_4_gib_by_default_and_at_most(cli, tmp_path):
    model, fitted = scores(tmp_path / "m.onnx"), tmp_path / "fitted.onnx"
    flags = "--target=ort-wasm", "--shapes=x:23000x8"
    before = cli.json("inspect", model, *flags, status=1)
    assert not before["oversize"] and before["runtime_bytes"] > before["memory"] == 4 * GIB
    assert cli.json("fit", model, "-o", fitted, *flags)["runtime_bytes"] <= 4 * GIB
    assert "has only 4.0 GiB" in cli("inspect", model, *flags, "--memory=8GiB", status=2).stderr
    assert "cannot map" in cli("inspect", model, *flags, "--stream-weights", status=2).stderr


def test_a_data_file_is_written_only_on_request_and_with_a_warning(cli, tmp_path):
    model = example("volume")
    command = "fit", model, "-o", tmp_path / "fitted.onnx", "--target=ort-wasm", "--shapes=x:1x3x256x256x256"
    report = cli.json(*command)
    assert report["rewrites"] and len(report["files"]) == 1 and not report["warnings"]
    assert "externalData" in cli.json(*command, "--external-data")["warnings"][0]


@pytest.mark.parametrize(("target", "fits"), [("ort-webgpu", True), ("portable", False)])
def test_float16_counts_as_the_runtime_holds_it(cli, tmp_path, target, fits):
    flags = "--shapes=x:256x8", f"--target={target}", "--max-bytes=128KiB"
    assert cli.json("inspect", scores(tmp_path / "m.onnx", np.float16), *flags, status=None)["fits"] == fits


def test_statistics_in_float32_keep_the_limit(cli, tmp_path):
    g, fitted = Graph(), tmp_path / "fitted.onnx"
    x = g.Expand(g.input("x", [1, 1, "length"], np.float16), [1, 4, 1])
    ones = np.ones(4, np.float16)
    model = g.save(tmp_path / "m.onnx", g.ReduceMax(g.InstanceNormalization(x, ones, ones), [1, 2]))
    cli("fit", model, "-o", fitted, "--shapes=x:1x1x8000", WEBGPU, "--max-bytes=16000")
    assert largest(fitted, "x:1x1x8000") <= 16000
    assert_agree(model, fitted, "x:1x1x8000")


def test_a_buffer_inside_an_operator_counts(cli, tmp_path):
    g, fitted = Graph(), tmp_path / "fitted.onnx"
    model = g.save(tmp_path / "m.onnx", g.ConvTranspose(g.input("x", [1, 2, 64, 64]), weights(2, 2, 5, 5)))
    flags = "--target=ort-wasm", "--max-bytes=200KiB"
    (columns,) = cli.json("inspect", model, *flags, status=1)["oversize"]
    assert columns["name"].endswith("(workspace)") and columns["bytes"] == 2 * 5 * 5 * 64 * 64 * 4
    assert cli.json("fit", model, "-o", fitted, *flags)["rewrites"][0]["tiles"] > 4
    assert_agree(model, fitted, "x:1x2x64x64")


def language_model(g, stored):
    table = stored(g, weights(1000, 64) * 8)
    hidden = g.Tanh(g.Gather(table, g.input("ids", ["tokens"], np.int64)))
    return g.MatMul(hidden, g.Transpose(table))


STORED = {
    "float32": lambda g, table: g.constant(table),
    "cast": lambda g, table: g.Cast(table.astype(np.float16), to=onnx.TensorProto.FLOAT),
    "quantised": lambda g, table: g.DequantizeLinear((table * 20).astype(np.int8), 0.05),
}


@pytest.mark.parametrize("stored", STORED)
def test_a_weight_is_split_with_its_readers(cli, tmp_path, stored):
    g, fitted = Graph(), tmp_path / "fitted.onnx"
    model = g.save(tmp_path / "m.onnx", language_model(g, STORED[stored]))
    flags = "--maxShapes=ids:4", WEBGPU, "--max-bytes=20KiB"
    assert "weight" in [tensor["op"] for tensor in cli.json("inspect", model, *flags, status=1)["oversize"]]
    assert "weights" in [rewrite["kind"] for rewrite in cli.json("fit", model, "-o", fitted, *flags)["rewrites"]]
    assert largest(fitted, "ids:4") <= 20 * KIB
    assert widest(fitted) <= 8
    assert_agree(model, fitted, "ids:3")


def test_a_weight_in_four_bits_is_split_into_weights(cli, tmp_path):
    g, fitted, random = Graph(), tmp_path / "fitted.onnx", np.random.default_rng(0)
    packed, zeros = (random.integers(0, 256, dims, np.uint8) for dims in ((101, 3, 16), (101 * 2,)))
    operands = g.input("x", [2, 96]), packed, random.normal(size=101 * 3), zeros, None, random.normal(size=101)
    g.MatMulNBits(*operands, out="y", domain="com.microsoft", K=96, N=101, bits=4, block_size=32)
    y = onnx.helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, [2, 101])
    graph = onnx.helper.make_graph(g.nodes, "g", g.inputs, [y], g.constants)
    opsets = [onnx.helper.make_opsetid(*pair) for pair in (("", 18), ("com.microsoft", 1))]
    onnx.save(onnx.helper.make_model(graph, opset_imports=opsets, ir_version=10), model := tmp_path / "m.onnx")
    cli("fit", model, "-o", fitted, WEBGPU, "--max-bytes=1000")
    after = onnx.load(fitted).graph
    sizes = {weight.name: onnx.numpy_helper.to_array(weight).nbytes for weight in after.initializer}
    assert max(sizes.values()) <= 1000
    assert all(set(node.input[1:4]) <= sizes.keys() for node in after.node if node.op_type == "MatMulNBits")
    assert_agree(model, fitted, "x:2x96")


def suggested_flags(done):
    return done.stderr.split("found to work is ")[1].split(". Or")[0].split()


def test_a_refusal_names_the_weight_and_a_limit_that_works(cli, tmp_path):
    g, fitted = Graph(), tmp_path / "fitted.onnx"
    table = g.constant(weights(10000))
    model = g.save(tmp_path / "m.onnx", g.Gather(table, g.input("ids", [4], np.int64)))
    done = cli("fit", model, "-o", fitted, "--max-bytes=16KiB", status=1)
    assert f"the weight '{table}' [10000] has 39.1 KiB, over the limit of 16.0 KiB" in done.stderr
    assert not fitted.exists()
    cli("fit", model, "-o", fitted, *suggested_flags(done))


def test_a_refusal_names_an_output_or_an_input(cli, tmp_path):
    g, fitted = Graph(), tmp_path / "fitted.onnx"
    model = g.save(tmp_path / "m.onnx", g.Tile(g.input("x", [1024]), [8], out="y"))
    done = cli("fit", model, "-o", fitted, "--max-bytes=16KiB", status=1)
    assert "'y' [8192] has up to 32.0 KiB, over the limit of 16.0 KiB" in done.stderr
    assert suggested_flags(done) == ["--max-bytes", "32KiB"]
    both = cli("fit", model, "-o", fitted, "--max-bytes=16KiB", "--max-elements=5000", status=1)
    cli("fit", model, "-o", fitted, *suggested_flags(both))
    assert "the input 'x'" in cli("fit", model, "-o", fitted, "--max-bytes=1KiB", status=1).stderr


@pytest.mark.parametrize("count", [7, 8, 60])
def test_no_kernel_binds_over_eight_buffers(cli, tmp_path, count):
    g, fitted = Graph(), tmp_path / "fitted.onnx"
    pieces = g.Split(g.input("x", ["rows", 2 * count]), results=count, num_outputs=count, axis=1)
    model = g.save(tmp_path / "m.onnx", g.Concat(*map(g.Sin, reversed(pieces)), axis=0))
    flags = WEBGPU, f"--maxShapes=x:5x{2 * count}"
    refused = cli.json("inspect", model, *flags, status=None)["refused"]
    assert [one["op"] for one in refused] == (["Split", "Concat"] if count > 7 else [])
    assert bool(cli.json("fit", model, "-o", fitted, *flags)["rewrites"]) == (count > 7)
    assert widest(fitted) <= 8
    assert_agree(model, fitted, f"x:3x{2 * count}")


def test_stages_keep_the_limit_and_remember_it(cli, tmp_path):
    model, folder = example("diffusion"), tmp_path / "stages"
    shapes = f"--shapes={described(model)['small']}"
    cli("split", model, "-o", folder, shapes, "--devices=2", WEBGPU, "--max-bytes=1MiB")
    report = cli.json("inspect", folder)
    assert report["max_bytes"] == MIB and 4 * report["largest_elements"] <= MIB
    assert cli.json("inspect", folder, "--max-bytes=64KiB", status=1)["oversize"]


def test_a_target_file_and_python_set_the_limit(cli, tmp_path):
    model, target = scores(tmp_path / "m.onnx"), tmp_path / "phone.json"
    target.write_text(json.dumps({"format": 2, "extends": "ort-webgpu", "max_bytes": 64 * KIB}))
    assert (
        "over the limit of 64.0 KiB" in cli("inspect", model, "--shapes=x:256x8", "--target", target, status=1).stdout
    )
    onnxfit = pytest.importorskip("onnxfit", reason="needs `pip install .`")
    assert onnxfit.inspect(model, shapes="x:256x8", target=target, max_bytes="256KiB")
    onnxfit.fit(model, tmp_path / "fitted.onnx", shapes="x:256x8", max_bytes=32 * KIB)
    assert largest(tmp_path / "fitted.onnx", "x:256x8") <= 32 * KIB


# As onnxruntime-web 1.24 and onnxruntime-webgpu 1.27 say them.
RAISED = "An uncaught WebGPU validation error was raised: "
BINDING = RAISED + "Binding size (1600000000) of [Buffer] is larger than the maximum storage buffer binding size ({})."
BUFFER = RAISED + "Buffer size (1600000000) exceeds the max buffer size limit (1073741824)."
LAYOUT = "FAIL : WebGPU validation failed. In entries[1], binding index 1 not present in the bind group layout."
SEGMENTS = "providers/webgpu/shader_helper.cc:291 Too many storage buffers in shader. Current: 20, Max is 16"
RUN = "Error: failed to call OrtRun(). ERROR_CODE: 6, ERROR_MESSAGE: "


@pytest.mark.parametrize(
    ("log", "rows", "cause", "flags"),
    [
        (BINDING.format(1 << 30), 20000, "limit", f"{WEBGPU} --max-bytes=1GiB\n"),
        (BINDING.format((1 << 30) - 4), 20000, "limit", f"{WEBGPU} --max-bytes=1023MiB\n"),
        (BUFFER, 20000, "limit", f"{WEBGPU}\n"),
        (LAYOUT, 20000, "limit", f"{WEBGPU}\n"),
        (SEGMENTS, 20000, "limit", f"{WEBGPU}\n"),
        (RUN + "std::bad_alloc", 23000, "memory", "--target=ort-wasm --memory="),
        (RUN + "SafeIntOnOverflow() Integer overflow", 40000, "limit", "--target=ort-wasm\n"),
    ],
)
def test_a_browsers_log_gives_the_flags(cli, tmp_path, log, rows, cause, flags):
    model, path = scores(tmp_path / "m.onnx"), tmp_path / "console.log"
    path.write_text(log)
    given = "--from-log", path, f"--shapes=x:{rows}x8"
    assert flags in cli("inspect", model, *given, status=1).stdout
    report = cli.json("fit", model, "-o", tmp_path / "fitted.onnx", *given)
    assert report["diagnosis"]["cause"] == cause and report["rewrites"]


def test_a_log_of_too_many_buffers_names_the_node(cli, tmp_path):
    g, path = Graph(), tmp_path / "console.log"
    model = g.save(tmp_path / "m.onnx", g.Concat(*[g.input("x", [4])] * 8, axis=0))
    path.write_text(
        RAISED + "The number of storage buffers (9) in the Compute stage exceeds the maximum per-stage limit"
    )
    diagnosis = cli.json("inspect", model, "--from-log", path, status=1)["diagnosis"]
    assert diagnosis["cause"] == "limit" and "Concat has over 7" in diagnosis["explanation"]
    small = cli.json("inspect", scores(tmp_path / "m.onnx"), "--from-log", path, "--shapes=x:8x8")
    assert small["diagnosis"]["cause"] == "neither"
