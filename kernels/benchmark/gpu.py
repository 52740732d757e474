"""Time the CUDA kernels beside PyTorch's, and measure each one's error against fp64.

Needs PyTorch with CUDA. Prints a Markdown table.
"""

import argparse
import ctypes
import statistics
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

Run = Callable[[], Tensor]
ELEMENTS = [torch.float32, torch.float16, torch.bfloat16]
FASTEST, AMPERE = 0, 1
TILE_QUERIES = 8192
CHECKED_QUERIES = 512
ROUNDS = 3


@dataclass(frozen=True)
class Case:
    shape: tuple[int, int, int, int]  # batch, heads, tokens, head size
    element: torch.dtype
    peers: tuple[str, ...] = ("cuDNN", "flash")
    keys: int | None = None
    causal: bool = False
    bias: bool = False
    deviation: int = 1  # of the scores

    def __str__(self) -> str:
        notes = [f"{self.keys} keys"] * bool(self.keys) + ["causal"] * self.causal + ["bias"] * self.bias
        notes += [f"scores times {self.deviation}"] * (self.deviation != 1)
        return ", ".join([f"{list(self.shape)} {str(self.element).removeprefix('torch.')}", *notes])


CASES = [
    Case((6, 8, 4096, 40), torch.float32, ("unfused TF32", "memory-efficient", "onnxfit without TF32")),
    Case((2, 8, 24576, 40), torch.float16),
    Case((1, 1, 65536, 512), torch.float16, ("tiled products",)),
    Case((16, 5, 9216, 64), torch.float16),
    Case((2, 8, 6144, 80), torch.float16),
    Case((2, 8, 1536, 160), torch.float16),
    Case((1, 24, 16384, 128), torch.bfloat16),
    Case((1, 24, 16384, 128), torch.bfloat16, causal=True),
    Case((2, 8, 4096, 64), torch.float16, ("cuDNN", "memory-efficient"), bias=True),
    Case((2, 8, 24576, 40), torch.float16, deviation=16),
    Case((2, 8, 24576, 40), torch.float16, keys=77),
    Case((9216, 5, 16, 64), torch.float16),
]


class Operands:
    """Normal random inputs, stored as [batch, length, heads, size] and seen as [batch, heads, length, size]."""

    def __init__(self, case: Case) -> None:
        batch, heads, queries, size = case.shape
        keys = case.keys or queries
        self.case = case
        self.q, self.k, self.v = (
            torch.randn(batch, length, heads, size, dtype=case.element, device="cuda").transpose(1, 2)
            for length in (queries, keys, keys)
        )
        self.bias = torch.randn(1, heads, queries, keys, dtype=case.element, device="cuda") if case.bias else None
        self.scale: float = case.deviation * size**-0.5

    def ours(self, library: ctypes.CDLL, path: int, *, allow_tf32: bool = True) -> Run:
        inputs = [x.transpose(1, 2) for x in (self.q, self.k, self.v)] + ([] if self.bias is None else [self.bias])
        pointers = (ctypes.c_void_p * 4)(*(x.data_ptr() for x in inputs))
        shapes = (ctypes.c_int64 * 16)(*(size for x in inputs for size in x.shape))
        options = (ELEMENTS.index(self.case.element), path, allow_tf32, self.case.causal, ctypes.c_float(self.scale))

        def call(y: int | None, scratch: int | None) -> int:
            result: int = library.onnxfit_attend(
                pointers, shapes, ctypes.c_void_p(y), ctypes.c_void_p(scratch), *options
            )
            if result < 0:
                raise SystemExit(f"the kernel failed on {self.case}")
            return result

        y = torch.full_like(self.q, torch.nan)
        scratch = torch.empty(call(None, None), dtype=torch.uint8, device="cuda")

        def run() -> Tensor:
            call(y.data_ptr(), scratch.data_ptr())
            return y

        return run

    def fused(self, backend: SDPBackend) -> Tensor:
        with sdpa_kernel(backend):
            return torch.nn.functional.scaled_dot_product_attention(
                self.q, self.k, self.v, self.bias, is_causal=self.case.causal, scale=self.scale
            )

    def products(self, tile: int) -> Tensor:
        tiles = [((q * self.scale) @ self.k.mT).softmax(-1) @ self.v for q in self.q.split(tile, dim=2)]
        return torch.cat(tiles, dim=2) if len(tiles) > 1 else tiles[0]

    def error(self, y: Tensor) -> float:
        """The norm of the difference from fp64 over the norm of fp64, for the last queries of the last batch."""
        rows = slice(-CHECKED_QUERIES, None)
        scores = self.q[-1, :, rows].double() @ self.k[-1].double().mT * self.scale
        if self.bias is not None:
            scores += self.bias[-1, :, rows]
        if self.case.causal:
            positions = torch.arange(self.q.shape[2], device="cuda")
            scores.masked_fill_(positions > positions[rows, None], -torch.inf)
        expected = scores.softmax(-1) @ self.v[-1].double()
        return float((y[-1, :, rows] - expected).norm() / expected.norm())


def milliseconds(run: Run) -> float:
    """The median of 10 calls, after a pause that gives every contender the same cool card."""
    time.sleep(0.05)
    events = [torch.cuda.Event(enable_timing=True) for _ in range(11)]
    run()
    for event in events:
        run()
        event.record()
    torch.cuda.synchronize()
    return float(statistics.median(start.elapsed_time(end) for start, end in zip(events, events[1:], strict=False)))


def measure(case: Case, library: ctypes.CDLL) -> None:
    operands = Operands(case)
    runs: dict[str, Run] = {
        "onnxfit": operands.ours(library, FASTEST),
        "onnxfit, mma.sync": operands.ours(library, AMPERE),
        "onnxfit without TF32": operands.ours(library, FASTEST, allow_tf32=False),
        "cuDNN": lambda: operands.fused(SDPBackend.CUDNN_ATTENTION),
        "flash": lambda: operands.fused(SDPBackend.FLASH_ATTENTION),
        "memory-efficient": lambda: operands.fused(SDPBackend.EFFICIENT_ATTENTION),
        "unfused TF32": lambda: operands.products(case.shape[2]),
        "tiled products": lambda: operands.products(TILE_QUERIES),
    }
    errors = {}
    for name in ("onnxfit", "onnxfit, mma.sync", *case.peers):
        try:
            errors[name] = operands.error(runs[name]())
        except RuntimeError:
            print(f"| {case} | {name} | has no kernel | |")
    rounds = [{name: milliseconds(runs[name]) for name in errors} for _ in range(ROUNDS)]
    for name, error in errors.items():
        median = statistics.median(times[name] for times in rounds)
        print(f"| {case} | {name} | {median:.3f} | {error:.3e} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path, help="build/kernels/libonnxfit_kernel_benchmark.so")
    library = ctypes.CDLL(str(parser.parse_args().library.resolve()))
    library.onnxfit_attend.restype = ctypes.c_int64
    warnings.simplefilter("ignore")  # PyTorch explains at length why a backend has no kernel.
    torch.manual_seed(0)
    torch.backends.cuda.matmul.allow_tf32 = True
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, cuDNN {torch.backends.cudnn.version()}\n")
    print("| Case | Kernel | ms | Error |\n|---|---|---|---|")
    for case in CASES:
        measure(case, library)


if __name__ == "__main__":
    main()
