"""Fused nodes against their own fallbacks and float64, on the CPU and, where there is one, on a card."""

import os
import subprocess
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from fusible_graphs import Blocks, add_attention, add_region
from graphs import ROOT
from onnx.reference import ReferenceEvaluator

SEEDS = range(*map(int, os.environ.get("ONNXFIT_FUSION_SEEDS", "0:4").split(":")))
COMPILER = Path(os.environ.get("ONNXFIT_COMPILE_PROGRAMS", ROOT / "build/kernels/tests/compile_programs"))
# On a card, fp32 products and attention round their operands to 11 bits.
TOLERANCES = {np.float32: 2e-5, np.float16: 4e-3, ml_dtypes.bfloat16: 3e-2}
FAMILIES = {
    "regions": (add_region, 8, [{"b": 1, "n": 1, "m": 2}, {"b": 3, "n": 37, "m": 16}]),
    "attention": (
        add_attention,
        3,
        [{"b": 2, "n": 3, "m": 1100}, {"b": 2, "n": 450, "m": 333}, {"b": 1, "n": 21, "m": 40}],
    ),
}


def build(family, seed, computes_in=None):
    add, count, _ = FAMILIES[family]
    g = Blocks(seed, list(TOLERANCES)[max(seed % 4 - 1, 0)], computes_in)
    for _ in range(count):
        add(g)
    return g


def programs_in(path):
    graphs, programs = [onnx.load(path, load_external_data=False).graph], set()
    for graph in graphs:
        attributes = [attribute for node in graph.node for attribute in node.attribute]
        graphs += [attribute.g for attribute in attributes if attribute.HasField("g")]
        programs |= {attribute.s for attribute in attributes if attribute.name == "program"}
    return sorted(programs)


def fit(cli, g, folder, *flags):
    fitted = folder / "fitted.onnx"
    cli("fit", g.save(folder / "model.onnx", *g.outputs), "-o", fitted, *g.profile(), "--kernels", *flags)
    return fitted


def run_fallbacks(path, feeds, dtype):
    options = onnxruntime.SessionOptions()
    # The optimiser crashes on some of the originals, where a product in fp16 follows a transpose.
    if dtype == np.float16:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"]).run(None, feeds)


def relative_error(got, want):
    assert got.shape == want.shape
    return np.linalg.norm(got.astype(float) - want) / np.linalg.norm(want)


def assert_agrees(cli, fitted, family, seed, provider):
    g, wide, folder = build(family, seed), build(family, seed, np.float64), fitted.parent
    reference = ReferenceEvaluator(str(wide.save(folder / "wide.onnx", *wide.outputs)))
    for sizes in FAMILIES[family][2]:
        feeds = g.feeds(sizes)
        with np.errstate(all="ignore"):
            expected = reference.run(None, feeds)
        np.savez(folder / "inputs.npz", **feeds)
        np.savez(folder / "expected.npz", **dict(zip(g.outputs, expected, strict=True)))
        flags = ["--inputs", folder / "inputs.npz", "--expect", folder / "expected.npz", "--runs", 1]
        environment = os.environ | {"NVIDIA_TF32_OVERRIDE": str(seed % 2)}
        (row,) = cli.json("bench", fitted, *flags, "--provider", provider, env=environment)["models"]
        rounds = provider == "cuda" and seed % 2
        assert row["error"] is not None, row
        assert row["error"] < max(TOLERANCES[g.dtype], TOLERANCES[np.float16] if rounds else 0)
        # ONNX Runtime computes no bfloat16 on a CPU.
        if provider == "cpu" and g.dtype != ml_dtypes.bfloat16:
            assert max(map(relative_error, run_fallbacks(fitted, feeds, g.dtype), expected)) < TOLERANCES[g.dtype]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("family", FAMILIES)
def test_kernels_and_fallbacks_agree_with_float64(cli, tmp_path, provider, family, seed):
    fitted = fit(cli, build(family, seed), tmp_path, "--target", "ort-cuda")
    assert len(programs_in(fitted)) >= FAMILIES[family][1]
    assert_agrees(cli, fitted, family, seed, provider)


@pytest.mark.parametrize("family", FAMILIES)
def test_tiles_are_fused_too(cli, tmp_path, provider, family):
    fitted = fit(cli, build(family, 0), tmp_path, "--target", "ort-cuda", "--memory", "min")
    assert programs_in(fitted)
    assert_agrees(cli, fitted, family, 0, provider)


@pytest.mark.parametrize("seed", [0, 1])
def test_the_cpu_kernel_computes_masks(cli, tmp_path, seed):
    fitted = fit(cli, build("attention", seed), tmp_path, "--target", "ort-cpu")
    assert programs_in(fitted) and all(b'"attention"' in text for text in programs_in(fitted))
    assert_agrees(cli, fitted, "attention", seed, "cpu")


@pytest.mark.parametrize("norm", ["LayerNormalization", "SimplifiedLayerNormalization"])
def test_fallbacks_hold_no_norm_that_their_opset_lacks(cli, tmp_path, norm):
    """As in a file that ONNX Runtime has optimised. It crashes on such a function."""
    model, fitted = tmp_path / "model.onnx", tmp_path / "fitted.onnx"
    text = f"g (float[N, 64] x, float[64] w) => (float[N, 64] y) {{ a = Tanh(x) b = {norm}(a, w) y = Add(b, x) }}"
    onnx.save(onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 14]> {text}'), model)
    cli("fit", model, "-o", fitted, "--maxShapes=x:512x64", "--target=ort-cuda", "--kernels")
    (function,) = onnx.load(fitted).functions
    assert norm not in [node.op_type for node in function.node]
    feeds = {
        name: np.random.default_rng(0).normal(size=dims).astype("f4") for name, dims in (("x", (9, 64)), ("w", 64))
    }
    (got,), (want,) = (run_fallbacks(path, feeds, np.float32) for path in (fitted, model))
    assert relative_error(got, want) < TOLERANCES[np.float32]


def test_any_number_of_the_fusions_can_be_made(cli, tmp_path):
    counts = set()
    for rewrites in (4, 9):
        fitted = fit(cli, build("regions", 1), tmp_path, "--target", "ort-cuda", "--stop-after", rewrites)
        counts.add(len(programs_in(fitted)))
        assert_agrees(cli, fitted, "regions", 1, "cpu")
    assert len(counts) == 2


@pytest.mark.skipif(not COMPILER.exists(), reason="needs the CUDA toolkit")
@pytest.mark.parametrize(
    ("family", "seed", "capability"), [("regions", 2, 80), ("attention", 0, 90), ("attention", 3, 86)]
)
def test_generated_kernels_compile_without_a_card(cli, tmp_path, family, seed, capability):
    programs = programs_in(fit(cli, build(family, seed), tmp_path, "--target", "ort-cuda"))
    done = subprocess.run([COMPILER, str(capability)], input=b"\n".join(programs), capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    assert int(done.stdout) >= 3
