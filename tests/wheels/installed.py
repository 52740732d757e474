"""What scripts/wheel has built, as a user installs it. Only scripts/test-wheels runs these, since they are slow."""

import filecmp
import itertools
import json
import shutil
import subprocess
import sys
import zipfile

import numpy as np
import onnx
import onnxruntime
import pytest
from systems import ROOT, WORK, OldDebian, Qemu, Wine

SYSTEMS = OldDebian, Qemu, Wine
EXAMPLES = sorted(path.stem for path in (ROOT / "examples").glob("*.onnx"))
OPTIONS = {
    "portable": [],
    "tensorrt": ["--target=tensorrt-8.5"],
    "budget": ["--target=ort-cpu", "--memory=4GiB"],
    "kernels": ["--target=ort-cuda", "--fp16", "--kernels"],
}
NETVLAD = "--minShapes=x:1x512x32x32", "--maxShapes=x:256x512x32x32"
MAIN_JOB = """
import os, onnxfit, onnxruntime
is_limited = os.name == "nt" and onnxruntime.__version__.startswith("1.23")  # to the code page's letters
model, fitted = "examples/netvlad.onnx", "modèle.onnx" if is_limited else "modèle-模型.onnx"
onnxfit.fit(model, fitted, min_shapes={"x": [1, 512, 32, 32]}, max_shapes={"x": [256, 512, 32, 32]})
assert onnxfit.verify(model, fitted, shapes={"x": [1, 512, 32, 32]})
try:
    onnxfit.inspect("absent.onnx")
except onnxfit.InputError:
    print("done")
"""


def with_examples(folder):
    shutil.copytree(ROOT / "examples", folder / "examples")
    (folder / "main_job.py").write_text(MAIN_JOB, encoding="utf-8")
    return folder


@pytest.fixture(scope="session")
def installed(tmp_path_factory):
    made = {}

    def get(kind, version="3.12"):
        if (kind, version) not in made:
            made[kind, version] = kind(version, with_examples(tmp_path_factory.mktemp(kind.name)))
        return made[kind, version]

    return get


@pytest.fixture(params=SYSTEMS, ids=lambda kind: kind.name)
def system(request, installed):
    return installed(request.param)


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def example_flags(name):
    shapes = json.loads((ROOT / "examples" / f"{name}.json").read_text())
    return [f"examples/{name}.onnx", *(f"--{end}Shapes={shapes[end]}" for end in ("min", "opt", "max"))]


def assert_writes_the_same(cli, system, tmp_path, *arguments):
    """The arguments write into the folder `out`, as they do for the build of scripts/setup."""
    with_examples(tmp_path)
    for folder in tmp_path, system.folder:
        shutil.rmtree(folder / "out", ignore_errors=True)
        (folder / "out").mkdir()
    cli(*arguments, cwd=tmp_path)
    system.onnxfit(*arguments)
    expected, written = contents(tmp_path / "out"), contents(system.folder / "out")
    assert expected and written.keys() == expected.keys()
    assert [name for name in expected if written[name] != expected[name]] == []


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("name", EXAMPLES)
def test_examples_are_fitted_to_the_same_bytes(cli, system, tmp_path, name, options):
    flags = ["--target=ort-cpu", "--memory=32GiB"] if (name, options) == ("volume", "budget") else OPTIONS[options]
    assert_writes_the_same(cli, system, tmp_path, "fit", *example_flags(name), *flags, "-o", "out/m.onnx")


def test_stages_are_the_same_bytes(cli, system, tmp_path):
    flags = "--target=ort-cpu", "--devices=2", "--triton"
    assert_writes_the_same(cli, system, tmp_path, "split", *example_flags("diffusion"), *flags, "-o", "out/stages")


# Python 3.14 needs a later Wine, and a later ONNX Runtime than qemu runs.
@pytest.mark.parametrize(
    ("kind", "version"),
    [*itertools.product(SYSTEMS, ["3.10", "3.11", "3.12"]), (OldDebian, "3.14")],
    ids=lambda one: getattr(one, "name", one),
)
def test_main_job_in_python(installed, kind, version):
    system = installed(kind, version)
    assert system.run(system.python, "main_job.py").stdout == "done\n"


def test_main_job_on_the_command_line(system):
    assert not system.json("inspect", "examples/netvlad.onnx", *NETVLAD, status=1)["fits"]
    system.onnxfit("fit", "examples/netvlad.onnx", "-o", "fitted.onnx", *NETVLAD)
    assert system.json("inspect", "fitted.onnx", *NETVLAD)["fits"]
    flags = "--shapes=x:1x512x32x32", *system.runtime
    assert system.json("verify", "examples/netvlad.onnx", "fitted.onnx", *flags)["agrees"]


def test_the_runtime_survives_a_refusal_of_memory(system):
    """Its allocator is ours, and throws through code that another compiler has built."""
    body = """ones = Cast<to=7>(x)  many = ReduceSum(ones)  size = Mul(many, million)
              all = ConstantOfShape(size)  y = ReduceSum(all)"""
    text = f"g (int32[4096] x) => (float[1] y) <int64[1] million = {{1000000}}> {{ {body} }}"
    onnx.save(onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {text}'), system.folder / "grows.onnx")
    np.savez(system.folder / "grows.npz", x=np.ones(4096, np.int32))
    done = system.onnxfit(
        "verify", "grows.onnx", "grows.onnx", "--inputs=grows.npz", "--memory=1GiB", *system.runtime, status=2
    )
    assert "memory" in done.stderr


@pytest.mark.parametrize("kind", [OldDebian, Qemu], ids=lambda kind: kind.name)
def test_kernels_run(installed, kind):
    system, shapes = installed(kind), {"x": [2, 8, 16, 24], "garment": [2, 384, 64]}
    code = f"""
import numpy, onnxfit, onnxruntime
onnxfit.fit("examples/tryon.onnx", "k.onnx", shapes={shapes}, target="ort-cpu", kernels=True)
feeds = {{name: numpy.random.default_rng(0).random(dims).astype("f2") for name, dims in {shapes}.items()}}
options = onnxruntime.SessionOptions()
options.register_custom_ops_library(onnxfit.kernels_library())
options.optimized_model_filepath = "as_run.onnx"
numpy.savez("k.npz", *onnxruntime.InferenceSession("k.onnx", options).run(None, feeds), **feeds)"""
    system.run(system.python, "-c", code)
    assert "ai.onnxfit" in {node.domain for node in onnx.load(system.folder / "as_run.onnx").graph.node}
    feeds = dict(np.load(system.folder / "k.npz"))
    result = feeds.pop("arr_0")
    (expected,) = onnxruntime.InferenceSession(ROOT / "examples/tryon.onnx").run(None, feeds)
    np.testing.assert_allclose(result, expected, atol=4e-3)  # in float16


def test_names_that_are_not_ascii(system):
    """Nor are they all in any one code page of Windows."""
    name = "données 模型 Ω 🙂"
    folder = system.folder / name
    folder.mkdir()
    model, target, inputs = (f"{name}/{name}.{suffix}" for suffix in ("onnx", "json", "npz"))
    netvlad = onnx.load(ROOT / "examples/netvlad.onnx")
    onnx.save(netvlad, system.folder / model, save_as_external_data=True, location=f"{name}.bin")
    (system.folder / target).write_text('{"format": 2, "extends": "ort-cpu"}', encoding="utf-16")
    np.savez(system.folder / inputs, x=np.ones((2, 512, 32, 32), np.float32))
    assert system.onnxfit("inspect", model, "--target", target, "--inputs", inputs).stdout.startswith(f"{model} fits")
    # The second time replaces the first.
    for _ in range(2):
        system.onnxfit("fit", model, "-o", f"{name}/é.onnx", *NETVLAD, "--external-data", "--html", f"{name}/é.html")
        system.onnxfit("split", model, "-o", f"{name}/étapes", *NETVLAD, "--target", target, "--devices=2")
    onnx.checker.check_model(folder / "é.onnx")
    assert system.json("inspect", f"{name}/étapes")["fits"]
    written = {path.name for path in folder.iterdir() if not path.name.startswith(name)}
    assert written == {"é.onnx", "é.onnx.data", "é.html", "étapes"}
    assert name in system.onnxfit("inspect", f"{name}/absent.onnx", status=2).stderr
    assert "would replace the input" in system.onnxfit("fit", model, "-o", model, *NETVLAD, status=2).stderr


def write_large_model(folder):
    """Five weights of 1 GiB, of which the last lies past 4 GiB. The file is sparse, but for a mark in every MiB."""
    side, count = 16384, 5
    size, names = side * side * 4, ["x", *(f"h{i}" for i in range(1, count)), "y"]
    body = " ".join(f"{names[i + 1]} = MatMul({names[i]}, w{i})" for i in range(count))
    text = f"g (float[1, {side}] x) => (float[1, {side}] y) {{ {body} }}"
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {text}')
    for i in range(count):
        weight = model.graph.initializer.add(name=f"w{i}", dims=[side, side], data_type=1, data_location=1)
        for key, value in {"location": "large.bin", "offset": i * size, "length": size}.items():
            weight.external_data.add(key=key, value=str(value))
    (folder / "large.onnx").write_bytes(model.SerializeToString())
    with open(folder / "large.bin", "wb") as file:
        file.truncate(count * size)
        for mark in range(count * size >> 20):
            file.seek(mark << 20)
            file.write(np.float32(mark + 1).tobytes())


def test_files_over_4_gib_on_windows(installed):
    system = installed(Wine)
    folder = system.folder / "größe"
    folder.mkdir()
    try:
        write_large_model(folder)
        assert system.json("inspect", "größe/large.onnx")["weight_bytes"] == 5 << 30
        for _ in range(2):
            system.onnxfit("fit", "größe/large.onnx", "-o", "größe/fitted.onnx")
        assert filecmp.cmp(folder / "large.bin", folder / "fitted.onnx.data", shallow=False)
        fitted = onnx.load(folder / "fitted.onnx", load_external_data=False)
        offsets = [onnx.external_data_helper.ExternalDataInfo(weight).offset for weight in fitted.graph.initializer]
        assert offsets == [i << 30 for i in range(5)]
        system.onnxfit("split", "größe/fitted.onnx", "-o", "größe/stages", "--target=ort-cpu", "--devices=2")
        marks = [np.memmap(file, np.float32, "r")[:: 1 << 18] for file in sorted(folder.glob("stages/*.data"))]
        assert len(marks) == 2 and np.array_equal(np.concatenate(marks), np.arange(1, 5121))
    finally:
        shutil.rmtree(folder)


def test_the_windows_program_needs_no_other_file(installed):
    system = installed(Wine)
    shutil.copy(ROOT / "dist/onnxfit.exe", system.folder)
    system.run("./onnxfit.exe", "fit", "examples/netvlad.onnx", "-o", "alone.onnx", *NETVLAD)
    assert "Windows" in system.run("./onnxfit.exe", "bench", "alone.onnx", "--shapes=x:1x512x32x32", status=2).stderr


def test_the_old_debian_has_no_compiler(installed):
    installed(OldDebian).run("sh", "-c", "command -v cc || command -v c++ || command -v gcc || exit 7", status=7)


def test_the_x86_program_runs_on_glibc_2_28(installed):
    folder, libraries = installed(OldDebian).folder, WORK / "gcc/linux-64/x86_64-conda-linux-gnu/sysroot/lib64"
    loader = libraries / "ld-linux-x86-64.so.2", "--library-path", f"{libraries}:{WORK}/gcc/linux-64/lib"
    command = *loader, "venv/bin/onnxfit", "fit", "examples/netvlad.onnx", "-o", "old.onnx", *NETVLAD
    subprocess.run(command, cwd=folder, check=True)


@pytest.mark.skipif(not shutil.which("nvcc"), reason="the wheel has CUDA kernels only where nvcc is")
def test_the_x86_wheel_has_the_cuda_kernels(installed):
    assert b".nv_fatbin" in zipfile.ZipFile(installed(OldDebian).wheel).read("onnxfit/libonnxfit_kernels.so")


def test_pip_installs_from_git(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    programs = tmp_path / "venv/bin"
    subprocess.run([programs / "pip", "install", "--quiet", f"git+file://{ROOT}"], check=True)
    apart = {"cwd": with_examples(tmp_path), "env": {"ORT_DISABLE_TELEMETRY": "1"}, "check": True}
    subprocess.run([programs / "python", "main_job.py"], **apart)
    files = "examples/netvlad.onnx", "fitted.onnx"
    subprocess.run([programs / "onnxfit", "fit", files[0], "-o", files[1], *NETVLAD], **apart)
    subprocess.run([programs / "onnxfit", "verify", *files, "--shapes=x:2x512x32x32"], **apart)
