"""The flags, JSON keys, target keys and Python calls that the manual of version 0.1.0 shows. Never shorten these."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from originals import ORIGINALS, STORED

PROFILE = ORIGINALS["external"].profile
LIMIT = "--max-elements=6000"
HIDDEN = 256 * 64  # the elements of the largest tensor
X = np.random.default_rng(0).normal(size=(200, 8)).astype(np.float32)
LOG = f"trtexec {' '.join(PROFILE)}\n[I] TensorRT version: 10.3.0\n[E] Cuda Runtime (out of memory)\n"

SIZE_KEYS = "fits peak_bytes weight_bytes largest_elements oversize unknown declared target memory warnings"
INSPECT_KEYS = "tensors alive_at_peak peak_node largest_fitting_shapes unprofiled_inputs refused"
TENSOR_KEYS = "name op node type shape formula elements bytes limit"
REWRITE_KEYS = "kind description numerics tensor elements_before elements_after tiles extra_work"


def assert_has(entry, keys):
    assert set(keys.split()) - set(entry) == set()


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ORIGINALS["external"].save("m.onnx")
    for name in ("external.onnx", "external.onnx.data"):
        shutil.copy(STORED / name, name)
    Path("build.log").write_text(LOG)
    (y,) = onnxruntime.InferenceSession("m.onnx", providers=["CPUExecutionProvider"]).run(None, {"x": X})
    np.savez("in.npz", x=X)
    np.savez("out.npz", y=y)
    np.savez("wrong.npz", y=y + 1)


def types_in(path):
    graph = onnx.load(path).graph
    return graph.input[0].type.tensor_type.elem_type, {w.data_type for w in graph.initializer if len(w.dims) == 2}


def operators_in(path):
    return {node.op_type for node in onnx.load(path).graph.node}


@pytest.mark.parametrize(
    "flags",
    [
        "--minShapes=x:1x8 --optShapes=x:8x8 --maxShapes=x:256x8",
        "--minShapes x:1x8 --maxShapes 'x':256x8",
        "--shapes=x:256x8",
        "--shapes=*:256x8",
        "--trt-min-shapes x:[1,8] --trt-opt-shapes x:[8,8] --trt-max-shapes x:[256,8]",
        "trt_profile_min_shapes=x:1x8 trt_profile_opt_shapes=x:8x8 trt_profile_max_shapes=x:256x8",
        "--profile=0 --shapes=x:256x8 --profile=1 --shapes=x:4x8",
        "--from-log build.log --memory=1GiB",
    ],
)
def test_profiles(cli, flags):
    assert cli.json("inspect", "m.onnx", *flags.split())["largest_elements"] == HIDDEN


@pytest.mark.parametrize("size", ["8GiB", "8G", "8GB", "8192MiB", "8589934592"])
def test_sizes(cli, size):
    assert cli.json("inspect", "m.onnx", *PROFILE, "--memory", size)["memory"] == 8 << 30


def test_targets_by_name(cli):
    versions = [f"tensorrt-{version}" for version in ("8.5", "8.6", "10.0", "10.3", "10.7", "10.12", "10.14", "11.0")]
    names = ["portable", "ort-cpu", "ort-cuda", "ort-tensorrt", *versions]
    assert set(names) <= set(cli("targets").stdout.split())
    for name in names:
        assert cli.json("inspect", "m.onnx", *PROFILE, "--target", name)["target"] == name
    assert cli.json("inspect", "m.onnx", *PROFILE, "--target", "tensorrt")["target"].startswith("tensorrt")


def test_inspect(cli):
    report = cli.json("inspect", "m.onnx", *PROFILE, LIMIT, "--html", "page.html", status=1)
    assert_has(report, f"{SIZE_KEYS} {INSPECT_KEYS}")
    assert_has(report["tensors"][0], TENSOR_KEYS)
    assert_has(report["oversize"][0], TENSOR_KEYS)
    assert "<svg" in Path("page.html").read_text()
    assert_has(
        cli.json("inspect", "m.onnx", "--from-log=build.log", status=None)["diagnosis"], "cause tensor explanation"
    )
    assert_has(cli.json("inspect", "absent.onnx", status=2), "error")


def test_fit(cli):
    report = cli.json("fit", "m.onnx", "-o", "o.onnx", *PROFILE, LIMIT, "--target=tensorrt-10.3", "--html=page.html")
    assert_has(report, f"{SIZE_KEYS} files before trtexec rewrites")
    assert_has(report["rewrites"][0], REWRITE_KEYS)
    assert (report["files"], report["trtexec"][0]) == (["o.onnx"], "trtexec")
    assert "<svg" in Path("page.html").read_text()
    assert_has(cli.json("fit", "m.onnx", "-o", "o.onnx", *PROFILE, "--max-elements=1", status=1), "error")


FLOAT, HALF, BRAIN = onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16
PRECISIONS = [
    ({"fp16": True}, (FLOAT, {HALF})),
    ({"bf16": True}, (FLOAT, {BRAIN})),
    ({"fp16": True, "convert_io": True}, (HALF, {HALF})),
    ({"fp16": True, "keep_nodes": ["u*"]}, (FLOAT, {FLOAT, HALF})),
    ({"fp16": True, "keep_ops": ["MatMul"]}, (FLOAT, {FLOAT})),
]


class CommandLine:
    """Takes Python's keywords."""

    def __init__(self, cli):
        self.cli = cli

    def fit(self, model, output, min_shapes, max_shapes, **options):
        flags = [f"--minShapes={min_shapes}", f"--maxShapes={max_shapes}"]
        for key, value in options.items():
            flags.append("--" + key.replace("_", "-"))
            if value is not True:
                flags.append(",".join(value) if isinstance(value, list) else value)
        self.cli("fit", model, "-o", output, *flags)


@pytest.fixture
def onnxfit():
    return pytest.importorskip("onnxfit", reason="needs `pip install .`")


@pytest.fixture(params=["flags", "keywords"])
def fit(request, cli):
    caller = CommandLine(cli) if request.param == "flags" else request.getfixturevalue("onnxfit")

    def call(model="m.onnx", like="external", **options):
        caller.fit(model, "o.onnx", min_shapes=ORIGINALS[like].least, max_shapes=ORIGINALS[like].most, **options)
        return "o.onnx"

    return call


@pytest.mark.parametrize(("options", "types"), PRECISIONS)
def test_precision(fit, options, types):
    assert types_in(fit(**options)) == types


def test_where_the_weights_go(fit):
    fit("external.onnx", reuse_data=True)
    assert b"external.onnx.data" in Path("o.onnx").read_bytes() and not os.path.exists("o.onnx.data")
    fit(external_data=True)
    assert os.path.exists("o.onnx.data")


def test_forms_of_attention(fit):
    model = ORIGINALS["kernels"].save("attention.onnx")
    assert "OnnxfitAttention" in operators_in(fit(model, "kernels", kernels=True))
    assert "Attention" in operators_in(fit(model, "kernels", target="tensorrt", attention_operator=True, bf16=True))
    assert "MultiHeadAttention" in operators_in(fit(model, "kernels", target="ort-cpu", max_elements=4096))
    exact = fit(model, "kernels", target="ort-cpu", max_elements=4096, exact_only=True)
    assert "MultiHeadAttention" not in operators_in(exact)


def running():
    (library,) = Path(onnxruntime.__path__[0], "capi").glob("libonnxruntime.so.*")
    return "--provider", "cpu", "--onnxruntime", library, "--memory", "4GiB", "--inputs", "in.npz"


def test_verify(cli):
    report = cli.json("verify", "m.onnx", "external.onnx", *running(), "--expect", "out.npz")
    assert_has(report, "agrees runtime not_checked checks")
    assert_has(report["checks"][0], "kind label shapes agrees finding region")
    assert not cli.json("verify", "m.onnx", "external.onnx", *running(), "--expect", "wrong.npz", status=1)["agrees"]
    variable = os.environ | {"ONNXFIT_ONNXRUNTIME": "absent.so"}
    assert "absent.so" in cli("verify", "m.onnx", "external.onnx", *PROFILE, env=variable, status=2).stderr


def test_bench(cli):
    os.mkdir("traces")
    flags = "--expect", "out.npz", "--runs", "1", "--no-arena", "--trace", "traces"
    runtime_alone = [word for word in running() if word not in ("--memory", "4GiB")]
    report = cli.json("bench", "m.onnx", "external.onnx", *runtime_alone, *flags)
    assert_has(report, "shapes models")
    assert_has(report["models"][1], "model seconds first_seconds peak_bytes error")
    assert os.listdir("traces")
    assert "--memory" in cli("bench", "--help").stdout  # it needs a GPU
    unknown = onnx.load("m.onnx")
    unknown.graph.node[1].op_type, unknown.graph.node[1].domain = "Unknown", "local"
    unknown.opset_import.add(domain="local", version=1)
    onnx.save(unknown, "unknown.onnx")
    assert_has(cli.json("bench", "unknown.onnx", "--shapes=x:2x8", status=1)["models"][0], "model failure")


FUSED = {
    "form": "MultiHeadAttention", "types": ["float16"], "head_size_multiple": 8, "max_head_size": 64, "max_batch": 9,
    "min_length": 16, "unequal_head_sizes": True, "causal": True, "masks": True, "faster": True,
}  # fmt: skip
OPERATOR = {
    "max_opset": 20, "max_inputs": 2, "max_outputs": 1, "min_rank": 3, "max_rank": 4, "refused_types": ["int64"],
    "constant_inputs": [1], "input_ranges": {"1": [0, 5]}, "attribute_values": {"mode": ["a"]},
    "refused_attribute_characters": {"equation": "A"},
}  # fmt: skip
TARGET = {
    "format": 1, "extends": "tensorrt-10.12", "max_elements": 5000, "max_elements_by_op": {"MatMul": 17179869184},
    "limits_inputs": False, "max_rank": 7, "channels_last": ["float16"], "gated_gelu_widths": [2560],
    "loops_from_nodes": 64, "on_cpu": True, "max_stretch_bytes": 1 << 30, "fuses_attention": False,
    "attention": [FUSED], "attention_on_request": [FUSED | {"form": "Attention"}],
    "tensorrt": {
        "types": ["float32", "int64"], "local_functions": False, "max_opset": 19, "float16_flag": "--fp16",
        "plugin_flag": "--plugins", "operators": {"MyPlugin": {}, "Relu": OPERATOR, "Tanh": None},
    },
}  # fmt: skip


def test_every_key_of_a_target_file(cli):
    Path("mine.json").write_text(json.dumps(TARGET))
    operators = json.loads(cli("targets", "mine.json").stdout)["tensorrt"]["operators"]
    assert "MyPlugin" in operators and "Tanh" not in operators and "Conv" in operators
    report = cli.json("inspect", "m.onnx", *PROFILE, "--target=mine.json", status=1)
    assert [(tensor["op"], tensor["limit"]) for tensor in report["oversize"]] == [("Relu", 5000)]
    assert_has(report["refused"][0], "op reason count")
    assert report["refused"][0]["op"] == "Relu"


def test_python(onnxfit):
    shapes = {"min_shapes": {"x": [1, 8]}, "opt_shapes": "x:8x8", "max_shapes": {"x": [256, 8]}}
    limits = {"target": "ort-cpu", "max_elements": 6000, "memory": "1GiB", "html": "page.html"}
    model = onnx.load("m.onnx")
    inspection = onnxfit.inspect(model, **shapes, **limits)
    assert isinstance(inspection, onnxfit.Inspection) and not inspection and not inspection.fits
    assert inspection.peak_bytes > inspection.weight_bytes and inspection.oversize and inspection.unknown == []
    assert_has(inspection.data, f"{SIZE_KEYS} {INSPECT_KEYS}")
    assert onnxfit.inspect("m.onnx", shapes="x:2x8")
    assert "diagnosis" in onnxfit.inspect("m.onnx", from_log="build.log").data

    result = onnxfit.fit(model, "o.onnx", **shapes, **limits)
    assert isinstance(result, onnxfit.FitResult) and result.files == ["o.onnx"] and result.rewrites
    assert result.weight_bytes < result.peak_bytes < inspection.peak_bytes and "Wrote o.onnx" in str(result)
    assert "diagnosis" in onnxfit.fit("m.onnx", "logged.onnx", from_log="build.log", memory=2**30).data

    verification = onnxfit.verify(model, "o.onnx", **shapes, memory="4GiB", provider="cpu")
    assert isinstance(verification, onnxfit.Verification) and verification and verification.agrees
    assert verification.checks and verification.not_checked == []
    assert onnxfit.verify("m.onnx", "o.onnx", shapes={"x": [2, 8]}) and onnxfit.verify(
        model, model, from_log="build.log"
    )
    assert onnxfit.verify(model, "o.onnx", inputs={"x": X}, expect=dict(np.load("out.npz")))
    assert not onnxfit.verify(model, "o.onnx", inputs=[X], expect=[np.load("wrong.npz")["y"]])

    onnxruntime.SessionOptions().register_custom_ops_library(onnxfit.kernels_library())
    with pytest.raises(onnxfit.InputError):
        onnxfit.inspect("absent.onnx")
    with pytest.raises(onnxfit.DoesNotFit):
        onnxfit.fit(model, "o.onnx", shapes="x:256x8", max_elements=1)
