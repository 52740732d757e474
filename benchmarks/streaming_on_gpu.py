"""A diffusion transformer under a third of its weights: streamed, resident, and with diffusers' group offloading.

It is Flux at full width in float16, with random weights. An error is the relative RMS difference from PyTorch eager.
"""

import argparse
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import torch

from benchmarks.command import onnxfit
from benchmarks.measure import measured
from benchmarks.peer import Row, relative_rms, timed
from benchmarks.whole_models import own_process, say, show
from workloads import modern

RUNS = 9
Size = tuple[int, int, int]  # double blocks, single blocks, and the side of the image in tokens
OFFLOADING: dict[str, dict[str, object]] = {
    "groups of a block": {"offload_type": "block_level", "num_blocks_per_group": 1},
    "groups of a leaf": {"offload_type": "leaf_level"},
}


def build(size: Size) -> modern.Built:
    torch.manual_seed(0)
    torch.set_default_dtype(torch.float16)
    with torch.device("cuda"):
        model, inputs = modern.flux(False, size[:2], size[2])
    torch.set_default_dtype(torch.float32)
    return model.eval().requires_grad_(False), {name: x.half() for name, x in inputs.items()}


def export(size: Size, folder: Path) -> Row:
    model, inputs = build(size)
    row, expected = timed("PyTorch eager", model, list(inputs.values()), RUNS)
    np.savez(folder / "inputs.npz", *(x.cpu().numpy() for x in inputs.values()))
    np.savez(folder / "expected.npz", expected.numpy())
    modern.export(model.cpu(), {name: x.cpu() for name, x in inputs.items()}, folder / "original.onnx")
    return row


@cache
def offloaded(size: Size, label: str) -> modern.Built:
    model, inputs = build(size)
    model.cpu().model.enable_group_offload(
        torch.device("cuda"), use_stream=True, record_stream=True, non_blocking=True, **OFFLOADING[label]
    )
    model(*inputs.values())
    torch.cuda.empty_cache()
    return model, inputs


def prepare(size: Size, label: str) -> None:
    offloaded(size, label)


def with_offloading(size: Size, label: str, folder: Path) -> Row:
    model, inputs = offloaded(size, label)
    row, output = timed(label, model, list(inputs.values()), RUNS)
    return row | {"error": relative_rms(torch.from_numpy(np.load(folder / "expected.npz")["arr_0"]), output)}


def bytes_sent_per_second() -> float:
    host = torch.empty(1 << 30, dtype=torch.uint8, pin_memory=True)
    card, seconds = host.cuda(), []
    for _ in range(5):
        start = time.perf_counter()
        card.copy_(host)
        seconds.append(time.perf_counter() - start)
    return host.numel() / min(seconds)


def streamed_bytes(path: Path) -> int:
    graphs, sizes, names = [onnx.load(path, load_external_data=False).graph], {}, []
    for graph in graphs:
        graphs += [attribute.g for node in graph.node for attribute in node.attribute if attribute.HasField("g")]
        names += [node.input[0] for node in graph.node if node.op_type == "OnnxfitStreamed"]
        for weight in graph.initializer:
            width = onnx.helper.tensor_dtype_to_np_dtype(weight.data_type).itemsize
            sizes[weight.name] = int(np.prod(weight.dims)) * width
    return sum(sizes[name] for name in names)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.streaming_on_gpu", description=__doc__)
    parser.add_argument("folder", type=Path, help="for the model, which takes 13 GB")
    parser.add_argument("--size", type=int, nargs=3, default=[10, 22, 64], metavar=("DOUBLE", "SINGLE", "SIDE"))
    options = parser.parse_args()
    folder, size = options.folder, tuple(options.size)
    folder.mkdir(parents=True, exist_ok=True)

    def fit(label: str, *flags: object) -> Row:
        common = "--target", "ort-cuda", "--kernels", "--reuse-data"
        return onnxfit("fit", folder / "original.onnx", "-o", folder / f"{label}.onnx", *common, *flags)

    peers = {label: own_process() for label in OFFLOADING}
    preparing = [peer.submit(prepare, size, label) for label, peer in peers.items()]
    with own_process() as process:
        eager = process.submit(export, size, folder).result()
    say("exported")
    weights = (folder / "original.onnx.data").stat().st_size
    with ThreadPoolExecutor() as threads:
        resident = threads.submit(fit, "resident")
        predicted = fit("streamed", "--stream-weights", "--memory", weights // 3)["runtime_bytes"]
        resident.result()
    say(f"weights {weights >> 20:,} MiB, budget {weights // 3 >> 20:,} MiB, predicted {predicted >> 20:,} MiB")

    show("flux", eager)
    for (label, peer), prepared in zip(peers.items(), preparing, strict=True):
        with peer:
            fault = prepared.exception()
            failure = {"model": label, "failure": str(fault)}
            show("flux", failure if fault else peer.submit(with_offloading, size, label, folder).result())
    with own_process() as process:
        rate, sent = process.submit(bytes_sent_per_second).result(), streamed_bytes(folder / "streamed.onnx")
    say(f"{sent >> 20:,} MiB are streamed, which takes {sent / rate * 1e3:.1f} ms at {rate / 1e9:.1f} GB/s")
    data = "--inputs", str(folder / "inputs.npz"), "--expect", str(folder / "expected.npz")
    for label in ("streamed", "resident"):
        row = measured([folder / f"{label}.onnx"], data, "cuda", RUNS)
        show("flux", row | {"model": label})
        say(f"by the card's figure, {label} takes {row['taken_bytes'] >> 20:,} MiB beyond an idle session")


if __name__ == "__main__":
    main()
