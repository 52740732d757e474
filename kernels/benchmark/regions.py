"""The bandwidth of each large generated region in fitted models, as a share of a plain copy's on the same card.

A region must move each element of its results, and of an operand at most as many for each load that always happens.
Regions that look rows up in a table are left out. Needs PyTorch with CUDA.
"""

import argparse
import ctypes
import json
import statistics
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

import onnx
import torch

TYPES = {1: torch.float32, 6: torch.int32, 7: torch.int64, 9: torch.bool, 10: torch.float16, 16: torch.bfloat16}
LEAST_BYTES = 96 << 20  # more than any cache holds
TIMES = 40


def seconds(repeat: Callable[[int], object]) -> float:
    """Of one more call, so that setting up does not count."""
    taken = []
    for times in (1, TIMES, 2 * TIMES):
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        torch.cuda._sleep(10_000_000)  # The host gets ahead of the card.
        start.record()
        repeat(times)
        end.record()
        end.synchronize()
        taken.append(start.elapsed_time(end) / 1e3)
    return float(taken[2] - taken[1]) / TIMES


def regions_of(path: Path) -> Iterator[tuple[str, bytes]]:
    seen = set()
    for node in onnx.load(path, load_external_data=False).graph.node:
        for text in (attribute.s for attribute in node.attribute if attribute.name == "program"):
            if b'"region"' in text and text not in seen:
                seen.add(text)
                yield node.name, text


def bandwidth(library: ctypes.CDLL, text: bytes) -> tuple[int, float] | None:
    program = json.loads(text)
    types = [TYPES[tensor["type"]] for tensor in program["operands"] + program["results"]]
    counts = (ctypes.c_int64 * len(types))()
    if not library.onnxfit_run_region(text, None, counts, 0):
        raise SystemExit(1)
    most = max(counts) if program["region"]["results_by_row"] else counts[-1]
    steps = program["steps"]
    loads = Counter(step[1] for step in steps if step[0] == "load" and steps[step[3]] == ["integer", 1])
    moved = sum(min(count, most * max(loads[i], 1)) * types[i].itemsize for i, count in enumerate(counts))
    if moved < LEAST_BYTES or torch.int64 in types[: len(program["operands"])]:
        return None
    tensors = [torch.randn(count, device="cuda").to(element) for count, element in zip(counts, types, strict=True)]
    pointers = (ctypes.c_void_p * len(types))(*(tensor.data_ptr() for tensor in tensors))
    return moved, moved / seconds(lambda times: library.onnxfit_run_region(text, pointers, counts, times))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path, help="libonnxfit_kernel_benchmark.so")
    parser.add_argument("models", nargs="+", type=Path)
    options = parser.parse_args()
    library = ctypes.CDLL(str(options.library.resolve()))
    library.onnxfit_run_region.restype = ctypes.c_bool
    source, copy = torch.randn(2, 1 << 28, device="cuda")
    best = 2 * source.nbytes / seconds(lambda times: [copy.copy_(source) for _ in range(times)])
    print(f"{torch.cuda.get_device_name()}: a copy moves {best / 1e12:.2f} TB/s")
    shares = []
    for path in options.models:
        for name, text in regions_of(path):
            if found := bandwidth(library, text):
                shares.append(found[1] / best)
                print(f"{shares[-1]:4.0%} {found[0] >> 20:5} MiB  {path.parent.name}/{path.stem}: {name[-40:]}")
    print(f"{len(shares)} regions: least {min(shares):.0%}, median {statistics.median(shares):.0%}")


if __name__ == "__main__":
    main()
