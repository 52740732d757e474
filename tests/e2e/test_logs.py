"""--from-log, on logs that we wrote in the forms of TensorRT 8.5, 10.0 and 11, Polygraphy and ONNX Runtime."""

import codecs
import functools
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
    "utf-16 big-endian": lambda log: codecs.BOM_UTF16_BE + log.encode("utf-16-be"),
    "utf-16 cut short": lambda log: log.encode("utf-16")[:-1],
    "utf-16 with half a pair": lambda log: ("\ud83d\n" + log).encode("utf-16", "surrogatepass"),
    "utf-16 without a mark": lambda log: log.encode("utf-16-le"),
    "utf-32": lambda log: log.encode("utf-32"),
    "script": lambda log: "\x1b[?2004l\r\x1b]0;cuda: ~/onnxruntime\a\x1b(B\x1b=" + log,
    "grep --color": lambda log: log.replace("x", "\x1b[01;31m\x1b[Kx\x1b[m\x1b[K"),
    "links": lambda log: log.replace("x", "\x1b]8;;file:///m\x1b\\x\x1b]8;;\x1b\\"),
    "saved cursor": lambda log: log.replace("x", "\x1b7x\x1b8"),
    "spelled codes": lambda log: log.replace("x", "#033[1mx^[[0m"),
    "backspaces": lambda log: log.replace("x", "9\u00e9\b\bx"),
    "title cut short": lambda log: "\x1b]0;title\n" + log,
}


@pytest.mark.parametrize("paste", PASTES)
@pytest.mark.parametrize(("job", "version"), [("diffusion", "8.5"), ("video", "10.0")])
def test_log_reads_the_same_however_it_was_pasted(cli, tmp_path, paste, job, version):
    model, log, _, _ = write_log(job, version)
    assert inspect(cli, tmp_path, model, PASTES[paste](log)) == inspect(cli, tmp_path, model, log)


PREFIXES = {
    "srun": lambda i: "0: ",
    "mpirun": lambda i: "[1,0]<stdout>:",
    "compose": lambda i: "cuda-onnxruntime-1  | ",
    "kubectl": lambda i: f"[pod/build-7d4b9/main] 2025-03-14T10:00:{i % 60:02}.{i * 7919}Z ",
    "containerd": lambda i: f"2025-03-14T10:00:01.{i:09}Z {('stdout', 'stderr')[i % 2]} F ",
    "syslog": lambda i: f"Mar {9 + i // 4:2} 10:00:01 gpu3 build[{998 + i}]: ",
    "buildkit": lambda i: f"#8 {i * 1.7:.3f} ",
    "cat -n": lambda i: f"{i + 1:6}\t",
    "grep -n": lambda i: f"{i * 3 + 1}:",
    "grep -rn": lambda i: f"logs/build.log:{i + 1}:",
    "two tools": lambda i: f"\x1b[36m10:00:{i % 60:02}\x1b[0m  3: ",
}


def prefixed(log, prefix):
    return "".join(f"{PREFIXES[prefix](i)}{line}\n" for i, line in enumerate(log.splitlines()))


def wrapped(log, width):
    return each_line(lambda line: [line[i : i + width] for i in range(0, len(line), width)])(log)


@pytest.mark.parametrize("prefix", PREFIXES)
@pytest.mark.parametrize(("job", "version"), [("diffusion", "8.5"), ("video", "10.0")])
def test_prefixes_of_lines_do_no_harm(cli, tmp_path, prefix, job, version):
    model, log, _, _ = write_log(job, version)
    wanted = inspect(cli, tmp_path, model, log)
    assert inspect(cli, tmp_path, model, prefixed(log, prefix)) == wanted
    for width in (37, 80):
        assert inspect(cli, tmp_path, model, prefixed(wrapped(log, width), prefix)) == wanted
    if "\x1b" not in PREFIXES[prefix](0):
        assert inspect(cli, tmp_path, model, wrapped(prefixed(log, prefix), 101)) == wanted


FAILED_NODE = "[ONNXRuntimeError] : 6 : Non-zero status code returned while running Softmax node. Name:'{node}' "
SHAPES = "--shapes=x:6x4x64x64,context:6x77x32"


def softmaxes():
    return [node for node in onnx.load(example("diffusion")).graph.node if node.op_type == "Softmax"]


@pytest.mark.parametrize("prefix", [prefix for prefix in PREFIXES if prefix not in ("compose", "containerd")])
def test_prefixes_are_found_without_a_message_to_go_by(cli, tmp_path, prefix):
    log = f"python run.py {SHAPES}\n{FAILED_NODE}Failed to allocate memory for requested buffer of size 3221225472\n"
    log = log.format(node=softmaxes()[0].name) + "1 run failed\n"
    wanted = inspect(cli, tmp_path, example("diffusion"), log)
    assert "allocation of 3.0 GiB" in wanted["diagnosis"]["explanation"]
    for form in (log, wrapped(log, 37)):
        assert inspect(cli, tmp_path, example("diffusion"), prefixed(form, prefix)) == wanted


def test_a_number_is_whole_wherever_a_line_divides_it(cli, tmp_path):
    model, log, _, _ = write_log("diffusion", "8.5")
    wanted = inspect(cli, tmp_path, model, log)
    for width in range(40, 70):
        mailed = each_line(functools.partial(textwrap.wrap, width=width))(log)
        for form in (mailed, prefixed(wrapped(log, width), "grep -n"), wrapped(prefixed(log, "cat -n"), width)):
            assert inspect(cli, tmp_path, model, form) == wanted, form


def test_digits_that_start_a_line_do_not_lengthen_the_number_above(cli, tmp_path):
    log = f"trtexec {SHAPES}\n100%|{'#' * 60}|\n"
    assert inspect(cli, tmp_path, example("diffusion"), log) == inspect(cli, tmp_path, example("diffusion"), SHAPES)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32"])
def test_names_and_target_files_in_any_unicode(cli, tmp_path, encoding):
    name = "entr\u00e9e\U0001f600"
    x, y = (onnx.helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, ["n"]) for n in (name, "y"))
    graph = onnx.helper.make_graph([onnx.helper.make_node("Relu", [name], ["y"])], "g", [x], [y])
    onnx.save(onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 17)]), tmp_path / "m.onnx")
    assert inspect(cli, tmp_path, tmp_path / "m.onnx", f"--shapes={name}:77".encode(encoding))["largest_elements"] == 77
    text = cli("targets", "tensorrt-10.3").stdout
    (tmp_path / "mine.json").write_text(text, encoding, newline="\r\n")
    assert cli("targets", tmp_path / "mine.json").stdout == text


@pytest.mark.parametrize(
    ("message", "cause", "target", "fact"),
    [
        ("Available memory of 1024 is smaller than requested bytes of 3221225472", "memory", "ort-cuda", "3.0 GiB f"),
        ("CUBLAS failure 3: CUBLAS_STATUS_ALLOC_FAILED", "memory", "ort-cuda", ""),
        ("CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED", "memory", "ort-cuda", ""),
        ("CUDA_ERROR_OUT_OF_MEMORY", "memory", "ort-cuda", ""),
        ("DmlCommittedResourceAllocator.cpp(22) 8007000E", "memory", "portable", ""),
        ("[OpenVINO-EP] Failed to allocate 1610612736 bytes of memory", "memory", "portable", "1.5 GiB failed"),
        ("MemoryError: Unable to allocate 2.50 GiB for an array", "memory", "ort-cpu", "2.5 GiB failed"),
        ("\nMemoryError", "memory", "ort-cpu", ""),
        ("\nKilled", "memory", "ort-cpu", "was killed"),
        ("\nKilled by signal 15.", "neither", "ort-cpu", ""),
        ("SafeIntOnOverflow() Integer overflow", "limit", "ort-cpu", "cannot address"),
        (
            "WebGPU: Buffer size (3221225472) exceeds the max buffer size limit (268435456).",
            "limit",
            "ort-webgpu",
            "128",
        ),
        ("\nExited (137) 2 minutes ago", "memory", "ort-cpu", "was killed"),
        ("\nOut of memory: Killed process 7 (python) anon-rss:1048576kB", "memory", "ort-cpu", "ended at 1.0 GiB"),
        ('\n"OOMKilled": true', "memory", "ort-cpu", ""),
        ('\n"OOMKilled": false, "OomKillDisable": null', "neither", "ort-cpu", ""),
        ("CUDAExecutionProvider DmlFusedNode_0 887A0005", "memory", "portable", "device was lost"),
        ("[OpenVINO-EP] [GPU] out of GPU resources", "memory", "portable", ""),
        (
            "[OpenVINO-EP] Exceeded max size of memory object allocation: requested 3221225472 bytes, "
            "but max alloc size supported by device is 1073741824 bytes.",
            "limit",
            "portable",
            "may take 1.0 GiB",
        ),
        (
            "WebGPU: Binding size (3221225472) of [Buffer] is larger than the maximum binding size (134217728).",
            "limit",
            "ort-webgpu",
            "may take 128",
        ),
        ("std::bad_alloc\n| tensorrt | libtriton_tensorrt.so | CUDA", "memory", "ort-cuda", ""),
        ("\nfailed to allocate pinned system memory: no pool, falling back to non-pinned", "neither", "ort-cpu", ""),
        ("Invalid rank", "neither", "ort-cpu", ""),
    ],
)
def test_failures_of_onnx_runtime(cli, tmp_path, message, cause, target, fact):
    log = f"{SHAPES}\n" + FAILED_NODE.format(node=softmaxes()[0].name) + message
    report = inspect(cli, tmp_path, example("diffusion"), log)
    assert (report["diagnosis"]["cause"], report["target"]) == (cause, target)
    assert fact in report["diagnosis"]["explanation"]
    is_of_a_buffer = "One buffer may take" in report["diagnosis"]["explanation"]
    assert (report["max_bytes"] is not None and report["max_bytes"] < report["tensors"][0]["bytes"]) == is_of_a_buffer
    has_budget = report["memory"] is not None and report["memory"] < report["peak_bytes"]
    assert has_budget == (cause != "neither" and not is_of_a_buffer)


@pytest.mark.parametrize("message", ["std::bad_alloc", "CUDA_ERROR_OUT_OF_MEMORY"])
def test_the_budget_from_a_log_leaves_the_runtime_what_it_cannot_do_without(cli, tmp_path, message):
    (tmp_path / "run.log").write_text("--shapes=x:1x4x32x32,context:1x77x32\n" + FAILED_NODE.format(node="") + message)
    report = cli.json("fit", example("diffusion"), "-o", tmp_path / "f.onnx", "--from-log", tmp_path / "run.log")
    assert report["runtime_bytes"] <= report["memory"] < report["before"]["runtime_bytes"]


def test_a_tiny_tensor_is_only_the_last_straw(cli, tmp_path):
    shape = next(node for node in onnx.load(example("diffusion")).graph.node if node.op_type == "Unsqueeze")
    report = inspect(cli, tmp_path, example("diffusion"), f"{SHAPES}\n{FAILED_NODE.format(node=shape.name)}bad_alloc")
    assert report["diagnosis"]["tensor"] == report["tensors"][0]["name"]


@pytest.mark.parametrize("quote", ["\\'", "\\\\\\'", "&#39;", "\\u0027", "\u2019"])
def test_a_name_is_read_between_escaped_quotes(cli, tmp_path, quote):
    small = softmaxes()[1]
    log = f"{SHAPES}\n" + FAILED_NODE.replace("'", quote).format(node=small.name) + "std::bad_alloc"
    assert inspect(cli, tmp_path, example("diffusion"), log)["diagnosis"]["tensor"] == small.output[0]


SKIPPED = "[W] [TRT] Tactic Device request: 3072MB Available: 2048MB. Device memory is insufficient to use tactic.\n"


@pytest.mark.parametrize(
    ("log", "cause"),
    [
        (SKIPPED, "memory"),
        (SKIPPED + "[I] Engine built in 29.8 sec.", "neither"),
        (SKIPPED + "[I] Finished engine building in 29.8 seconds", "neither"),
        (SKIPPED + "&&&& PASSED TensorRT.trtexec", "neither"),
        (SKIPPED + "[I] Engine built in 29.8 sec.\n[E] Requested size was 8589934592 bytes.", "memory"),
        (SKIPPED + "&&&& FAILED TensorRT.trtexec\n&&&& PASSED TensorRT.trtexec", "memory"),
    ],
)
def test_tactics_that_a_successful_build_skips_are_no_failure(cli, tmp_path, log, cause):
    assert inspect(cli, tmp_path, example("diffusion"), f"trtexec {SHAPES}\n{log}")["diagnosis"]["cause"] == cause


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
