"""Time the CPU kernel beside ONNX Runtime's MultiHeadAttention, both inside ONNX Runtime.

Prints a Markdown table. Each contender runs in a process of its own, so that its peak memory is its own.
"""

import argparse
import multiprocessing
import resource
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

BATCH, HEADS, TOKENS, SIZE = 2, 8, 4096, 40
ROUNDS, CALLS = 3, 5
OURS = (
    f"scale = {SIZE**-0.5}, causal = 0, "
    "q_perm = [0, 2, 1, 3], k_perm = [0, 2, 1, 3], v_perm = [0, 2, 1, 3], y_perm = [0, 2, 1, 3]"
)
PEER = f"com.microsoft.MultiHeadAttention<num_heads = {HEADS}>"
# The node, the shape of Q, K and V, and the type and shape of the mask.
SPLIT, MERGED = (BATCH, TOKENS, HEADS, SIZE), (BATCH, TOKENS, HEADS * SIZE)
Contender = tuple[str, tuple[int, ...], tuple[str, tuple[int, ...]] | None]
CONTENDERS: dict[tuple[str, str], Contender] = {
    ("none", "onnxfit"): (f"ai.onnxfit.OnnxfitAttention<{OURS}>(q, k, v)", SPLIT, None),
    ("none", "MultiHeadAttention"): (f"{PEER}(q, k, v)", MERGED, None),
    ("padding", "onnxfit"): (
        f"ai.onnxfit.OnnxfitMaskedAttention<{OURS}>(q, k, v, mask)",
        SPLIT,
        ("bool", (BATCH, 1, 1, TOKENS)),
    ),
    ("padding", "MultiHeadAttention"): (f'{PEER}(q, k, v, "", mask)', MERGED, ("int32", (BATCH, TOKENS))),
    ("bias", "onnxfit"): (
        f"ai.onnxfit.OnnxfitBiasedAttention<{OURS}>(q, k, v, mask)",
        SPLIT,
        ("float32", (1, 1, TOKENS, TOKENS)),
    ),
    ("bias", "MultiHeadAttention"): (
        f'{PEER}(q, k, v, "", "", mask)',
        MERGED,
        ("float32", (1, 1, TOKENS, TOKENS)),
    ),
}


def measure(contender: Contender, library: Path, threads: int) -> tuple[float, float]:
    """The median milliseconds, and the MiB by which running raised the process's peak."""
    node, shape, mask = contender
    generator = np.random.default_rng(0)
    inputs = {name: generator.standard_normal(shape, np.float32) for name in "qkv"}
    if mask is not None:
        inputs["mask"] = np.ones(mask[1], mask[0])
        inputs["mask"][..., -100:] = 0
    declared = ", ".join(f"{x.dtype.name.replace('float32', 'float')}{list(x.shape)} {n}" for n, x in inputs.items())
    model = onnx.parser.parse_model(
        '<ir_version: 9, opset_import: ["": 18, "ai.onnxfit": 1, "com.microsoft": 1]>'
        f"model ({declared}) => (float{list(shape)} y) {{ y = {node} }}"
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.register_custom_ops_library(str(library))
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    times = []
    for _ in range(1 + CALLS):
        start = time.perf_counter()
        session.run(None, inputs)
        times.append(1000 * (time.perf_counter() - start))
    return statistics.median(times[1:]), (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path, help="build/kernels/libonnxfit_kernels.so")
    parser.add_argument("--threads", type=int, default=2)
    args = parser.parse_args()
    results: dict[tuple[str, str], list[tuple[float, float]]] = {name: [] for name in CONTENDERS}
    for _ in range(ROUNDS):
        for name, contender in CONTENDERS.items():
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                results[name].append(process.submit(measure, contender, args.library.resolve(), args.threads).result())
    print(f"{[BATCH, HEADS, TOKENS, SIZE]} fp32, {args.threads} threads, ONNX Runtime {onnxruntime.__version__}\n")
    print("| Mask | Kernel | ms | MiB |\n|---|---|---|---|")
    for (mask, kernel), rounds in results.items():
        milliseconds, mebibytes = (statistics.median(column) for column in zip(*rounds, strict=True))
        print(f"| {mask} | {kernel} | {milliseconds:.0f} | {mebibytes:.0f} |")


if __name__ == "__main__":
    main()
