"""The models of the five jobs and three more, each `small` or `full`.

Each is traced at a small input with dynamic axes, so the oversize tensor is never allocated. NAME.json holds
the min, opt and max shapes, a `small` shape that is cheap to run on a CPU, and the dimensions of the offending
tensor at max. A small model has fewer channels and blocks than the full one, but the same offending tensor.
"""

import json
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import onnx
import torch
from torch import Tensor, nn

from workloads.models.convolutional import LOGIT_STD, NetVLAD, RRDBNet, UNet3D
from workloads.models.latent_unet import LatentConfig, LatentUNet
from workloads.models.stable_diffusion import Denoiser, GarmentBlock, image_decoder

PROTOBUF_LIMIT = 2**31 - 1
Axes = dict[str, int]


@dataclass(frozen=True)
class Input:
    name: str
    dims: tuple[int | str, ...]
    dtype: torch.dtype = torch.float32

    def shape(self, axes: Axes) -> list[int]:
        return [axes[dim] if isinstance(dim, str) else dim for dim in self.dims]

    def sample(self, axes: Axes) -> Tensor:
        if self.dtype.is_floating_point:
            return torch.randn(self.shape(axes))
        return torch.randint(1000, self.shape(axes), dtype=self.dtype)

    def dynamic_axes(self) -> dict[int, str]:
        return {i: dim for i, dim in enumerate(self.dims) if isinstance(dim, str)}


@dataclass
class Workload:
    model: nn.Module
    inputs: list[Input]
    profiles: dict[str, Axes]
    offending_dims: list[int]
    opset: int = 17
    fold_constants: bool = True

    def sample(self) -> tuple[Tensor, ...]:
        dtype = next(self.model.parameters()).dtype
        tensors = (spec.sample(self.profiles["small"]) for spec in self.inputs)
        return tuple(x.to(dtype) if x.is_floating_point() else x for x in tensors)


def profiles(**axes: tuple[int, int, int, int]) -> dict[str, Axes]:
    """Regroup each axis's (small, min, opt, max) sizes by profile."""
    names = ("small", "min", "opt", "max")
    return {name: {axis: sizes[i] for axis, sizes in axes.items()} for i, name in enumerate(names)}


def denoiser_inputs(channels: int, t: Input) -> list[Input]:
    x = Input("x", ("batch", channels, "height", "width"))
    return [x, t, Input("context", ("batch", 77, 768))]


def tryon_unet(full: bool) -> Workload:
    model = Denoiser(full, in_channels=8)
    unet, inputs = model.unet, denoiser_inputs(8, Input("t", (1,), torch.int64))
    shapes = profiles(batch=(2, 1, 2, 2), height=(16, 64, 128, 128), width=(24, 48, 96, 96))
    levels = list(range(len(unet.down_blocks)))
    blocks = [*unet.down_blocks, unet.mid_block, *unet.up_blocks]
    index = 0
    for level, block in zip([*levels, levels[-1], *levels[::-1]], blocks, strict=True):
        for axes in shapes.values():
            axes[f"tokens_{level}"] = axes["height"] * axes["width"] // 4**level
        for transformer in getattr(block, "attentions", ()):
            inner = transformer.transformer_blocks
            inputs.append(Input(f"garment_{index}", ("batch", f"tokens_{level}", inner[0].dim)))
            inner[0] = GarmentBlock(inner[0], index)
            index += 1
    return Workload(model, inputs, shapes, [2, 8, 24576, 24576])


def ldm_unet(full: bool) -> Workload:
    widths = (320, 640, 1280, 1280) if full else (64, 64, 128)
    heads, head_dims = (8,) * len(widths), tuple(width // 8 for width in widths)
    model = LatentUNet(LatentConfig(4, widths, 2 if full else 1, 768, heads, head_dims, False))
    inputs = denoiser_inputs(4, Input("t", ("batch",), torch.int32))
    shapes = profiles(batch=(2, 1, 6, 6), height=(16, 32, 64, 64), width=(24, 32, 64, 64))
    return Workload(model, inputs, shapes, [48, 4096, 4096])


def video_unet(full: bool) -> Workload:
    widths, heads = ((320, 640, 1280, 1280), (5, 10, 20, 20)) if full else ((64, 64), (5, 5))
    config = LatentConfig(8, widths, 2 if full else 1, 1024, heads, (64,) * len(widths), True)
    x = Input("x", (1, 8, "frames", "height", "width"))
    inputs = [x, Input("t", (1,), torch.int64), Input("context", (1, 77, 1024))]
    shapes = profiles(frames=(3, 1, 16, 40), height=(16, 72, 72, 72), width=(24, 128, 128, 128))
    return Workload(LatentUNet(config), inputs, shapes, [200, 9216, 9216])


def unet3d(full: bool) -> Workload:
    model = UNet3D((32, 64, 128, 256, 320, 320) if full else (32, 48, 64))
    side = (64 if full else 24, 64, 128, 512)
    inputs = [Input("x", (1, 3, "depth", "height", "width"))]
    shapes = profiles(depth=side, height=side, width=side)
    return Workload(model, inputs, shapes, [1, 64, 512, 512, 512])


def netvlad(full: bool) -> Workload:
    """Both sizes are the same model."""
    inputs, shapes = [Input("x", ("batch", 512, 32, 32))], profiles(batch=(2, 1, 16, 256))
    dims = [256, 32, 512, 1024]
    return Workload(NetVLAD(32, 512), inputs, shapes, dims, opset=11, fold_constants=False)


def big_unet(full: bool) -> Workload:
    inputs = denoiser_inputs(4, Input("t", (1,), torch.int64))
    shapes = profiles(batch=(2, 1, 2, 2), height=(16, 32, 64, 128), width=(24, 32, 64, 128))
    return Workload(Denoiser(full, in_channels=4), inputs, shapes, [2, 8, 16384, 16384])


def vae_decoder(full: bool) -> Workload:
    shapes = profiles(height=(8, 32, 128, 512), width=(12, 32, 128, 512))
    return Workload(image_decoder(full), [Input("x", (1, 4, "height", "width"))], shapes, [1, 1, 512**2, 512**2])


def sr_rrdb(full: bool) -> Workload:
    inputs = [Input("x", (1, 3, "height", "width"))]
    shapes = profiles(height=(32, 64, 512, 2560), width=(48, 64, 512, 2560))
    return Workload(RRDBNet(23 if full else 1), inputs, shapes, [1, 64, 10240, 10240])


WORKLOADS: dict[str, Callable[[bool], Workload]] = {
    make.__name__: make for make in (tryon_unet, ldm_unet, video_unet, unet3d, netvlad, big_unet, vae_decoder, sr_rrdb)
}


def sharpen_attention(workload: Workload) -> None:
    """Rescale each key projection so that a row of logits has deviation LOGIT_STD on average."""
    queries: list[Tensor] = []

    def rescale(attention: nn.Module, to_k: nn.Module, _: Any, keys: Tensor) -> Tensor:
        q, k = (p.unflatten(-1, (attention.heads, -1)) for p in (queries.pop(), keys))
        logits = torch.einsum("bihd,bjhd->bhij", q, k) * attention.scale
        gain = LOGIT_STD / logits.std(-1).mean()
        for parameter in to_k.parameters():
            parameter.mul_(gain)
        return keys * gain

    hooks = []
    for module in workload.model.modules():
        if hasattr(module, "to_q"):
            hooks.append(module.to_q.register_forward_hook(lambda _, __, q: queries.append(q)))
            hooks.append(module.to_k.register_forward_hook(partial(rescale, module)))
    workload.model(*workload.sample())
    for hook in hooks:
        hook.remove()


def build(make: Callable[[bool], Workload], full: bool, fp16: bool = False) -> Workload:
    """Create a workload with weights under which a wrong rewrite changes the output."""
    torch.manual_seed(0)
    workload = make(full)
    workload.model.eval().requires_grad_(False)
    for module in workload.model.modules():
        if isinstance(module, (nn.GroupNorm, nn.LayerNorm, nn.InstanceNorm3d)):
            module.weight.uniform_(0.7, 1.3)
            module.bias.normal_(std=0.1)
    sharpen_attention(workload)
    if fp16:
        workload.model.half()
    return workload


def trace(workload: Workload, path: Path, dynamo: bool) -> None:
    args = workload.sample()
    options: dict[str, Any]
    if dynamo:
        shapes = torch.export.ShapesCollection()
        for tensor, spec in zip(args, workload.inputs, strict=True):
            shapes[tensor] = spec.dynamic_axes()
        # Opset 18 is the oldest that the dynamo exporter emits directly.
        options = {"opset_version": 18, "verbose": False}
        options["dynamic_shapes"] = shapes.dynamic_shapes(workload.model, args)
    else:
        options = {"opset_version": workload.opset, "do_constant_folding": workload.fold_constants}
        options["dynamic_axes"] = {spec.name: spec.dynamic_axes() for spec in workload.inputs}
    options["input_names"] = [spec.name for spec in workload.inputs]
    # The TorchScript exporter writes external data only when the path is a str.
    torch.onnx.export(workload.model, args, str(path), output_names=["y"], dynamo=dynamo, **options)


def pin_axes(graph: onnx.GraphProto, axes: Axes) -> None:
    for value in (*graph.input, *graph.output, *graph.value_info):
        for dim in value.type.tensor_type.shape.dim:
            if dim.dim_param in axes:
                dim.dim_value = axes[dim.dim_param]


def export(workload: Workload, path: Path, dynamo: bool = False, static: bool = False) -> None:
    """Write the model, its external data if it needs any, and its JSON description."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as name:
        scratch = Path(name)
        trace(workload, scratch / path.name, dynamo)
        external = sum(file.stat().st_size for file in scratch.iterdir()) > PROTOBUF_LIMIT
        model = onnx.load(scratch / path.name)
    shapes = workload.profiles
    if static:
        pin_axes(model.graph, shapes["max"])
        shapes = dict.fromkeys(shapes, shapes["max"])
    data = path.with_suffix(".onnx.data")
    data.unlink(missing_ok=True)  # onnx appends to an existing data file
    onnx.save(model, path, save_as_external_data=external, location=data.name)
    description: dict[str, Any] = {
        profile: ",".join(f"{i.name}:{'x'.join(map(str, i.shape(axes)))}" for i in workload.inputs)
        for profile, axes in shapes.items()
    }
    description["offending_dims"] = workload.offending_dims
    path.with_suffix(".json").write_text(json.dumps(description, indent=2) + "\n")
