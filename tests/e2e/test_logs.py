"""--from-log, on logs that we wrote in the forms of TensorRT 8.5, 10.0 and 11, Polygraphy and ONNX Runtime."""

import textwrap
from pathlib import Path
from string import Template

import onnx
import pytest
from dry_run import largest_tensors, parse_shapes
from graphs import described, example

LARGE_IMAGE = dict.fromkeys(("opt", "max"), "x:2x4x128x128,context:2x77x32")
JOBS = {  # the model, changes to its profile, the cause, and the card's MiB
    "tryon": ("tryon", {}, "limit", 24217),
    "diffusion": ("diffusion", {}, "memory", 7982),
    "video": ("video", {}, "limit", 22515),
    "volume": ("volume", {}, "limit", 81050),
    "large": ("diffusion", LARGE_IMAGE, "limit", 24217),
    "netvlad": ("netvlad", {}, "limit", 15102),
}


def write_log(job, version):
    name, changes, cause, card = JOBS[job]
    model, shapes = example(name), described(example(name)) | changes
    ends = [parse_shapes(shapes[end]) for end in ("min", "opt", "max")]
    tensors = largest_tensors(str(model), ends[2])
    nodes = list(onnx.load(model).graph.node)
    largest = {tensor.name: tensor for tensor in tensors if tensor.elements == tensors[0].elements}
    at = max(i for i, node in enumerate(nodes) if node.output[0] in largest)
    tensor = largest[nodes[at].output[0]]
    fields = {
        "flags": " ".join(f"--{end}Shapes={shapes[end]}" for end in ("min", "opt", "max")),
        "node": nodes[at].name, "before": nodes[at - 9].name, "tensor": tensor.name, "card": card,
        "dims": ",".join(map(str, tensor.shape)), "request": 8 * tensor.elements, "request_mib": tensor.elements >> 17,
        f"if_{cause}": "",
    }  # fmt: skip
    ranges = [f"{name}=" + "+".join("x".join(map(str, end[name])) for end in ends) for name in ends[0]]
    lines = []
    for line in (Path(__file__).parent / "logs" / f"trtexec-{version}.log").read_text().splitlines():
        lines += [Template(line).safe_substitute(fields, range=r) for r in (ranges if "$range" in line else [""])]
    return model, "".join(f"{line}\n" for line in lines if "$if_" not in line), cause, tensor.name


def inspect(cli, tmp_path, model, log):
    (tmp_path / "build.log").write_bytes(log if isinstance(log, bytes) else log.encode())
    return cli.json("inspect", model, "--from-log", tmp_path / "build.log", status=None)


@pytest.mark.parametrize("version", ["8.5", "10.0", "11.0"])
@pytest.mark.parametrize("job", JOBS)
def test_log_leads_to_the_tensor_and_to_a_fit(cli, tmp_path, job, version):
    model, log, cause, tensor = write_log(job, version)
    (tmp_path / "build.log").write_text(log)
    report = cli.json("fit", model, "-o", tmp_path / "fitted.onnx", "--from-log", tmp_path / "build.log")
    assert (report["diagnosis"]["cause"], report["diagnosis"]["tensor"]) == (cause, tensor)
    assert report["target"] == f"tensorrt-{version}"
    assert report["rewrites"] and report["peak_bytes"] <= report["memory"] < JOBS[job][3] << 20
    assert ("--fp16" in report["trtexec"]) == (
        job == "tryon" and version == "8.5" or job != "tryon" and version == "10.0"
    )


def each_line(change):
    return lambda log: "".join(f"{piece}\n" for line in log.splitlines() for piece in change(line))


PASTES = {
    "windows": lambda log: "\ufeff" + log.replace("\n", "\r\n"),
    "powershell": lambda log: log.replace("\n", "\r\n").encode("utf-16"),
    "terminal": each_line(lambda line: [line[i : i + 61] for i in range(0, len(line), 61)]),
    "mail": each_line(lambda line: textwrap.wrap(line, 72, initial_indent="> ", subsequent_indent="> ")),
    "colours": each_line(lambda line: [f"\x1b[38;5;9m{line}\x1b[0m"]),
    "web page": lambda log: log.replace(" ", "\u00a0"),
}


@pytest.mark.parametrize("paste", PASTES)
@pytest.mark.parametrize(("job", "version"), [("diffusion", "8.5"), ("video", "10.0")])
def test_log_reads_the_same_however_it_was_pasted(cli, tmp_path, paste, job, version):
    model, log, _, _ = write_log(job, version)
    assert inspect(cli, tmp_path, model, PASTES[paste](log)) == inspect(cli, tmp_path, model, log)


@pytest.mark.parametrize(
    "profile",
    [
        "[I] RUNNING | Command: polygraphy run m.onnx --trt --trt-max-shapes x:[2,4,128,128] context:[2,77,32] -v",
        "[I] Configuring with profiles:[\n  Profile 0:\n"
        "    {x [min=[1, 4, 8, 8], opt=[2, 4, 8, 8], max=[2, 4, 128, 128]],\n"
        "     context [min=(1, 77, 32), opt=(2, 77, 32), max=(2, 77, 32)]}\n]",
        "[I] Configuring with profiles: [Profile().add('x', min=[1, 4, 8, 8], opt=[2, 4, 8, 8], max=[2, 4, 128, 128])"
        ".add('context', min=[1, 77, 32], opt=[2, 77, 32], max=[2, 77, 32])]",
    ],
)
def test_polygraphy(cli, tmp_path, profile):
    log = f"[V] Loaded Module: tensorrt | Version: 10.3.0 | Path: []\n{profile}\n"
    log += "[E] 4: a: tensor volume exceeds 2147483647"
    report = inspect(cli, tmp_path, example("diffusion"), log)
    assert (report["target"], report["diagnosis"]["cause"]) == ("tensorrt-10.3", "limit")
    assert report["oversize"][0]["shape"] == [16, 16384, 16384]


def test_onnx_runtime(cli, tmp_path):
    softmax = next(node for node in onnx.load(example("diffusion")).graph.node if node.op_type == "Softmax")
    log = (
        "{'trt_profile_max_shapes': 'x:6x4x64x64,context:6x77x32', 'trt_fp16_enable': '0'}\n"
        "2025-02-03 10:11:12.5 [E:onnxruntime:, sequential_executor.cc:516 ExecuteKernel] Non-zero status code "
        f"returned while running Softmax node. Name:'{softmax.name}' Status Message: Failed to allocate memory "
        "for requested buffer of size 3221225472\n"
    )
    report = inspect(cli, tmp_path, example("diffusion"), log)
    assert (report["diagnosis"]["cause"], report["diagnosis"]["tensor"]) == ("memory", softmax.output[0])
    assert report["target"] == "ort-tensorrt" and report["memory"] < 3221225472


def test_a_failure_with_small_tensors_is_neither(cli, tmp_path):
    stem = onnx.load(example("diffusion")).graph.node[0].name
    log = (
        "trtexec --shapes=x:6x4x64x64,context:6x77x32\n[I] Device Global Memory: 24217 MiB\n"
        f"[E] Error Code 10: Internal Error (Could not find any implementation for node {stem}.)"
    )
    assert inspect(cli, tmp_path, example("diffusion"), log)["diagnosis"]["cause"] == "neither"


def test_flags_take_the_place_of_the_log(cli, tmp_path):
    model, log, _, _ = write_log("netvlad", "8.5")
    (tmp_path / "build.log").write_text(log)
    flags = "--shapes=x:1x512x32x32", "--target=ort-cpu", "--memory=1GiB"
    report = cli.json("inspect", model, "--from-log", tmp_path / "build.log", *flags)
    assert (report["target"], report["memory"], report["diagnosis"]["cause"]) == ("ort-cpu", 2**30, "neither")


@pytest.mark.parametrize("text", ["", "hello", "--shapes=" * 100_000, "min=[" * 100_000], ids=len)
def test_text_that_is_no_log(cli, tmp_path, text):
    assert "has no shapes" in inspect(cli, tmp_path, example("netvlad"), text)["error"]
