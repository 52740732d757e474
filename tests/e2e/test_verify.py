"""What `verify` and `bench` feed, say and refuse."""

import shutil
import subprocess
import sysconfig
import time

import numpy as np
import pytest
from graphs import Graph, example, run, weights


def scaled(path, factor=1.0, dtype=np.float32):
    g = Graph()
    return g.save(path, g.Mul(g.input("x", ["n", 8], dtype), dtype(factor), out="y"))


@pytest.fixture
def model(tmp_path):
    return scaled(tmp_path / "model.onnx", 2)


X = np.random.default_rng(0).normal(size=(50, 8)).astype(np.float32)


def test_picked_shapes_keep_the_ties_between_inputs_and_the_memory(cli, tmp_path):
    profile = ["--minShapes=x:1x8x4x4,garment:1x16x64", "--maxShapes=x:1x8x48x48,garment:1x2304x64"]
    cli("fit", example("tryon"), "-o", tmp_path / "fitted.onnx", *profile, "--max-elements", 4_000_000)
    arguments = ["verify", example("tryon"), tmp_path / "fitted.onnx", *profile, "--memory", "400MiB"]
    checks = cli.json(*arguments)["checks"]
    assert [(c["kind"], c["label"]) for c in checks] == [
        ("whole model", "min"),
        ("float16 range", "min"),
        *[("whole model", label) for label in ("awkward", "largest")],
        ("regions", "max"),
    ]
    for shapes in (check["shapes"] for check in checks):
        assert shapes["garment"][1] == shapes["x"][2] * shapes["x"][3]
    child = subprocess.Popen([cli.path, *map(str, arguments)], stdout=subprocess.DEVNULL)
    peak = 0
    while child.poll() is None:  # getrusage would count the memory of this process, from before exec
        with open(f"/proc/{child.pid}/status") as status:
            peak = max([peak] + [int(line.split()[1]) for line in status if line.startswith("VmHWM")])
        time.sleep(0.01)
    assert 0 < peak <= 400 * 1024


def test_picked_sizes_suit_a_stride(cli, tmp_path):
    g = Graph()
    x = g.input("x", [1, 1, "n"])
    g.Concat(x, g.Resize(g.MaxPool(x, kernel_shape=[32], strides=[32]), None, [1.0, 1, 32]), axis=1, out="y")
    path = g.save(tmp_path / "model.onnx", "y")
    report = cli.json("verify", path, path, "--minShapes=x:1x1x32", "--maxShapes=x:1x1x1024")
    assert [check["shapes"]["x"][2] % 32 for check in report["checks"]] == [0, 0, 0]


def test_generated_indices_stay_in_their_table(cli, tmp_path):
    g = Graph()
    ids = g.Cast(g.Reshape(g.input("ids", [3, 500], np.int32), [-1]), to=7)
    path = g.save(tmp_path / "model.onnx", g.Add(g.Gather(weights(900, 4), ids), g.Gather(weights(7, 4), ids), out="y"))
    assert cli.json("verify", path, path)["not_checked"] == []


@pytest.mark.parametrize(("error", "status", "words"), [(0.002, 0, "That is rounding"), (0.1, 1, "too much")])
def test_verdict_knows_float16(cli, tmp_path, error, status, words):
    path = scaled(tmp_path / "half.onnx", dtype=np.float16)
    x = np.random.default_rng(0).uniform(0.5, 2, (1000, 8)).astype(np.float16)
    np.savez(tmp_path / "in.npz", x=x)
    np.savez(tmp_path / "out.npz", y=x + np.float16(error) * (np.arange(8000).reshape(x.shape) % 100 < 29))
    flags = "--inputs", tmp_path / "in.npz", "--expect", tmp_path / "out.npz"
    finding = cli.json("verify", path, path, *flags, status=status)["checks"][-1]["finding"]
    assert "29% of elements" in finding and words in finding and "float16" in finding


def through_bfloat16(g, x):
    return g.Cast(g.Cast(x, to=16), to=1)


def through_a_long_sum(g, x):
    return g.Add(x, g.ReduceMean(g.Expand(g.ReduceMax(x), [1, 2**22])))


@pytest.mark.parametrize(("coarse", "gain"), [(through_bfloat16, 1.02), (through_a_long_sum, 1.0001)])
@pytest.mark.parametrize(("faulty", "status"), [("exact", 1), ("coarse", 0)])
def test_each_output_has_the_tolerance_of_its_own_ancestors(cli, tmp_path, coarse, gain, faulty, status):
    def write(name, gains):
        g = Graph()
        x = g.input("x", [16, 16])
        rounded = coarse(g, x)
        sources = {"exact": g.Reshape(g.Tanh(x), g.Shape(rounded)), "coarse": rounded}
        return g.save(tmp_path / name, *(g.Mul(y, gains.get(out, 1.0), out=out) for out, y in sources.items()))

    cli("verify", write("original.onnx", {}), write("fitted.onnx", {faulty: gain}), status=status)


def test_agreement_below_the_max_shapes_is_not_agreement(cli, tmp_path):
    def write(name, rows):
        g = Graph()
        first = g.Slice(g.input("x", ["n", 1]), [0], [rows], [0])
        return g.save(tmp_path / name, g.ReduceMax(g.MatMul(first, np.ones((1, 64))), [0], out="y"))

    flags = "--minShapes=x:1x1", "--maxShapes=x:20000000x1", "--memory=200MiB"
    done = cli("verify", write("original.onnx", 10**9), write("fitted.onnx", 10**7), *flags, status=2)
    assert all(words in done.stderr for words in ("max shapes, x:20000000x1", "raise --memory", "--maxShapes"))
    assert done.stdout == ""


def test_running_the_fitted_model_without_a_sample_is_not_agreement(cli, tmp_path):
    def write(name, copies):
        g = Graph(name)
        many = g.Expand(g.input("x", [8, 1]), [1, copies])
        kept = g.Compress(many, g.Greater(g.ReduceMax("x", [1], keepdims=0), 0.0), axis=0)  # its shape depends on data
        return g.save(tmp_path / f"{name}.onnx", g.ReduceMax(kept, [1], out="y"))

    done = cli("verify", write("original", 2**40), write("fitted", 1), status=2)
    assert "none of the 1 changed regions can be sampled" in done.stderr


@pytest.mark.parametrize(
    "save",
    [
        lambda path, x: np.savez(path, x),
        lambda path, x: np.savez_compressed(path, x=x),
        lambda path, x: np.savez(path, x=np.asfortranarray(x)),
        lambda path, x: np.savez(path, x=x.astype(">f8")),
    ],
    ids=["by position", "compressed", "column-major", "big-endian float64"],
)
def test_arrays_are_read_however_numpy_saved_them(cli, model, tmp_path, save):
    save(tmp_path / "in.npz", X)
    np.savez(tmp_path / "out.npz", y=run(model, {"x": X})[0])
    report = cli.json("verify", model, model, "--inputs", tmp_path / "in.npz", "--expect", tmp_path / "out.npz")
    assert report["checks"][-1]["finding"] == "'y' is identical."


@pytest.mark.parametrize(
    ("arrays", "words"),
    [({"z": X}, "inputs are 'x'"), ({"x": X[0]}, "'x'"), ({"x": np.array({"a": 1})}, "not a number")],
)
def test_wrong_arrays_are_named(cli, model, tmp_path, arrays, words):
    np.savez(tmp_path / "in.npz", **arrays)
    assert words in cli("verify", model, model, "--inputs", tmp_path / "in.npz", status=2).stderr


def test_damaged_archives_are_refused(cli, model, tmp_path):
    path = tmp_path / "in.npz"
    np.savez(path, x=X)
    whole = path.read_bytes()
    for damaged, words in [(whole[:900], "not a whole .npz"), (whole[:900] + b"\x55" + whole[901:], "checksum")]:
        path.write_bytes(damaged)
        assert words in cli("verify", model, model, "--inputs", path, status=2).stderr


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ([], "give --shapes"),
        (["--shapes=x:2x8", "--memory", "1MiB"], "raise --memory"),
        (["--shapes=x:2x8", "--onnxruntime", "missing.so"], "cannot load ONNX Runtime"),
        (["--shapes=x:2x8", "--provider", "gpu"], "cpu or cuda"),
        (["--expect", "out.npz"], "needs --inputs"),
    ],
)
def test_bad_usage(cli, model, flags, words):
    assert words in cli("verify", model, model, *flags, status=2).stderr


def test_the_package_says_where_the_runtime_is_and_the_working_folder_does_not(cli, model, tmp_path):
    planted = tmp_path / "onnxfit-libraries"
    planted.write_text("#!/bin/sh\necho /planted.so\n")
    planted.chmod(0o755)
    (tmp_path / "apart").mkdir()
    program = shutil.copy(cli.path, tmp_path / "apart")

    def errors(path):
        command = program, "verify", model, model, "--shapes=x:2x8"
        return subprocess.run(command, env={"PATH": path}, cwd=tmp_path, capture_output=True, text=True).stderr

    assert "planted.so" in errors(str(tmp_path))
    assert errors(f".::{sysconfig.get_path('scripts')}") == ""


def test_another_model_is_not_compared(cli, model):
    assert "same model" in cli("verify", model, example("tryon"), status=2).stderr


def test_bench_measures_and_says_what_cannot_run(cli, tmp_path):
    def spread(name, copies, factor=1.0):
        g = Graph()
        many = g.Neg(g.Expand(g.input("x", ["n", 8]), [copies, 1, 1]))
        return g.save(tmp_path / name, g.Mul(g.ReduceMax(many, [0]), factor, out="y"))

    paths = spread("huge.onnx", 2**40), spread("small.onnx", 1), spread("large.onnx", 2**13, 1.1)
    huge, small, large = cli.json("bench", *paths, "--shapes=x:256x8", "--runs", 1)["models"]
    assert "of memory" in huge["failure"]
    assert small["seconds"] > 0 and small["error"] is None
    assert large["peak_bytes"] - small["peak_bytes"] > 0.9 * 2**26
    assert large["error"] == pytest.approx(0.1, rel=1e-3)
    assert "cannot run: needs" in cli("bench", paths[0], "--shapes=x:256x8", status=1).stdout
    assert "--provider cuda" in cli("bench", paths[1], "--shapes=x:256x8", "--memory", "1GiB", status=2).stderr


def test_bench_without_the_arena_does_not_count_its_gaps(cli, tmp_path):
    g = Graph()
    x = g.input("x", [1024, 1024])
    for copies in (5, 9, 17, 33):  # none fits where an earlier one was
        x = g.ReduceMax(g.Expand(x, [copies, 1, 1]), [0], keepdims=0)
    path = g.save(tmp_path / "growing.onnx", g.Neg(x, out="y"))
    pooled, plain = (cli.json("bench", path, "--runs", 1, *flags)["models"][0] for flags in ([], ["--no-arena"]))
    assert 33 * 2**22 < plain["peak_bytes"] < 0.8 * pooled["peak_bytes"]
    assert plain["first_seconds"] > 0


@pytest.mark.parametrize(("gain", "agrees"), [(0.3, True), (0.30001, False)])
def test_a_model_that_amplifies_what_the_optimizer_changes(cli, tmp_path, gain, agrees):
    def phase(name, gain, is_fused):
        g = Graph()
        x = g.Conv(g.Gather(weights(50, 8, 64), g.input("ids", [4], np.int64)), weights(8, 8, 3))
        x = g.Mul(x if is_fused else g.Neg(g.Neg(x)), np.full((8, 1), gain))
        return g.save(tmp_path / name, g.Sin(g.Mul(g.Abs(x), 1e9), out="y"))

    report = cli.json("verify", phase("a.onnx", 0.3, True), phase("b.onnx", gain, False), status=int(not agrees))
    assert ("optimizer off" in report["checks"][-1]["finding"]) == agrees
