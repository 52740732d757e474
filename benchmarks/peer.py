"""PyTorch's side of the whole-model benchmark: eager with SDPA, torch.compile and .half()."""

import copy
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.cases import Case
from workloads import jobs
from workloads.models.latent_unet import EinsumAttention

Row = dict[str, Any]


def fused_attention(self: EinsumAttention, x: Tensor, context: Tensor | None = None) -> Tensor:
    source = x if context is None else context
    projections = self.to_q(x), self.to_k(source), self.to_v(source)
    q, k, v = (p.unflatten(-1, (self.heads, -1)).transpose(1, 2) for p in projections)
    mixed: Tensor = self.to_out(F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2))
    return mixed


def relative_rms(want: Tensor, got: Tensor) -> float:
    return float((got.double() - want.double()).norm() / want.double().norm())


def timed(name: str, model: Callable[..., Tensor], inputs: list[Tensor], runs: int) -> tuple[Row, Tensor]:
    cuda, seconds = inputs[0].is_cuda, []
    if cuda:
        torch.cuda.reset_peak_memory_stats()
    for _ in range(runs + 1):
        start = time.perf_counter()
        output = model(*inputs)
        if cuda:
            torch.cuda.synchronize()
        seconds.append(time.perf_counter() - start)
        result = output.cpu()
        del output
    peak = torch.cuda.max_memory_allocated() if cuda else 0
    return {"model": name, "seconds": statistics.median(seconds[1:]), "peak_bytes": peak}, result


class Peer:
    """One workload in one process. It waits on the device with its weights alone."""

    def __init__(self, name: str, fp16: bool, full: bool, device: str) -> None:
        torch.set_grad_enabled(False)
        self.workload = jobs.build(jobs.WORKLOADS[name], full, fp16)
        setattr(EinsumAttention, "forward", fused_attention)  # noqa: B010
        self.device, self.dtype = device, torch.float16 if fp16 else torch.float32
        self.model = self.workload.model.to(device)
        self.compiled: Callable[..., Tensor] | None = None

    def inputs(self, case: Case) -> list[Tensor]:
        torch.manual_seed(1)
        axes = self.workload.profiles[case.shape] if isinstance(case.shape, str) else case.shape
        tensors = (spec.sample(axes).to(self.device) for spec in self.workload.inputs)
        return [x.to(self.dtype) if x.is_floating_point() else x for x in tensors]

    def compile(self, case: Case) -> None:
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = True
        compiled = torch.compile(self.model)
        compiled(*self.inputs(case))
        self.compiled = compiled
        torch.cuda.empty_cache()

    def measure(self, case: Case, folder: Path) -> list[Row]:
        """Write inputs.npz, and expected.npz if PyTorch can run the case."""
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = not case.halved
        inputs, rows = self.inputs(case), []
        np.savez(folder / "inputs.npz", *(x.cpu().numpy() for x in inputs))
        try:
            row, expected = timed("PyTorch eager", self.model, inputs, case.runs)
            np.savez(folder / "expected.npz", expected.numpy())
            rows.append(row)
            if case.compiled and self.compiled is not None:
                row, output = timed("torch.compile", self.compiled, inputs, case.runs)
                rows.append(row | {"error": relative_rms(expected, output)})
            if case.halved:
                inputs = [x.half() if x.is_floating_point() else x for x in inputs]
                row, output = timed("PyTorch .half()", copy.deepcopy(self.model).half(), inputs, case.runs)
                rows.append(row | {"error": relative_rms(expected, output)})
        except RuntimeError as error:
            rows.append({"model": "PyTorch", "failure": str(error)[:200]})
        del inputs
        torch.cuda.empty_cache()
        return rows
