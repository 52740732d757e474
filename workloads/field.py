"""Small models, shaped after architectures that run out of memory in the field.

NAME.json holds shape strings ("x:1x3x64x64,mask:1x64"):
  min, opt, max  the shape profile; at max an intermediate has over 2^31-1 elements,
                 while every input and output stays far below that
  small          three cheap shapes: min, one with odd sizes, and the traced one
  medium         a shape at which the largest intermediate takes 200 to 500 MB
  ranges         for each integer input, its lowest and highest value (both included)
"""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, nn

from workloads.models import field_dense as dense
from workloads.models import field_pairs as pairs


class Axis(NamedTuple):
    """The size of one dynamic axis in each of the named shapes."""

    min: int
    odd: int
    trace: int
    medium: int
    opt: int
    max: int


@dataclass(frozen=True)
class Case:
    """A model, its signature and how it is exported. A string in a shape names an axis."""

    module: Callable[[], nn.Module]
    inputs: dict[str, tuple[int | str, ...]]
    outputs: list[str]
    axes: dict[str, Axis]
    opset: int
    dynamo: bool = False
    ranges: dict[str, tuple[int, int]] = field(default_factory=dict)

    def shapes(self, size: str) -> dict[str, list[int]]:
        return {
            name: [getattr(self.axes[d], size) if isinstance(d, str) else d for d in dims]
            for name, dims in self.inputs.items()
        }

    def shape_string(self, size: str) -> str:
        return ",".join(f"{n}:{'x'.join(map(str, s))}" for n, s in self.shapes(size).items())

    def sample(self, size: str) -> tuple[Tensor, ...]:
        return tuple(
            torch.randint(self.ranges[n][0], self.ranges[n][1] + 1, shape) if n in self.ranges else torch.randn(shape)
            for n, shape in self.shapes(size).items()
        )

    def build(self) -> nn.Module:
        """Seeded weights that preserve variance, with no zero bias and no unit gain."""
        torch.manual_seed(0)
        model = self.module().eval().requires_grad_(False)
        for weight in model.parameters():
            if weight.dim() > 1:
                weight.normal_(std=weight[0].numel() ** -0.5)
            else:
                weight.add_(0.2 * torch.randn_like(weight))
        return model


BATCH = Axis(1, 1, 2, 1, 1, 2)
IMAGE = (1, 3, "height", "width")

# fmt: off
CASES = {
    "causal_gqa": Case(
        pairs.CausalGqa, {"ids": ("batch", "tokens"), "mask": ("batch", "tokens")}, ["hidden"],
        {"batch": BATCH, "tokens": Axis(1, 131, 48, 3072, 4096, 18432)},
        opset=18, dynamo=True, ranges={"ids": (0, 255), "mask": (0, 1)},
    ),
    "grid_relpos": Case(
        pairs.GridRelpos, {"image": IMAGE}, ["features"],
        {"height": Axis(16, 107, 48, 512, 512, 1280), "width": Axis(16, 139, 80, 576, 512, 1280)},
        opset=17,
    ),
    "flow_correlation": Case(
        pairs.FlowCorrelation, {"first": IMAGE, "second": IMAGE}, ["flow"],
        {"height": Axis(32, 107, 48, 640, 720, 1440), "width": Axis(32, 139, 80, 896, 1280, 2560)},
        opset=16,
    ),
    "point_knn": Case(
        pairs.PointKnn, {"points": ("batch", "count", 3)}, ["features", "distances"],
        {"batch": BATCH, "count": Axis(8, 211, 64, 9000, 8192, 50000)},
        opset=11,
    ),
    "dual_softmax": Case(
        pairs.DualSoftmax, {"first": (1, 3, "h0", "w0"), "second": (1, 3, "h1", "w1")},
        ["first_score", "second_score", "matched"],
        {
            "h0": Axis(16, 107, 48, 640, 640, 2000), "w0": Axis(16, 139, 80, 704, 640, 2000),
            "h1": Axis(16, 89, 56, 640, 640, 2000), "w1": Axis(16, 157, 72, 768, 640, 2000),
        },
        opset=19, dynamo=True,
    ),
    "token_logprobs": Case(
        dense.TokenLogprobs, {"hidden": ("batch", "tokens", 8), "targets": ("batch", "tokens")},
        ["logprob", "best"],
        {"batch": BATCH, "tokens": Axis(1, 67, 24, 3200, 4096, 98304)},
        opset=20, dynamo=True, ranges={"targets": (0, 23999)},
    ),
    "pixel_shuffle_sr": Case(
        dense.PixelShuffleSr, {"image": IMAGE}, ["enlarged"],
        {"height": Axis(4, 37, 16, 304, 540, 2160), "width": Axis(4, 53, 24, 336, 960, 2560)},
        opset=13,
    ),
    "volume_unet": Case(
        dense.VolumeUnet, {"volume": (1, 1, "depth", "height", "width")}, ["logits"],
        {
            "depth": Axis(4, 13, 8, 100, 128, 512), "height": Axis(4, 17, 12, 128, 128, 512),
            "width": Axis(4, 19, 16, 128, 128, 512),
        },
        opset=14,
    ),
    "swin_windows": Case(
        pairs.SwinWindows, {"image": IMAGE}, ["restored"],
        {"height": Axis(16, 107, 48, 896, 1024, 6144), "width": Axis(16, 139, 80, 1024, 1024, 6144)},
        opset=17,
    ),
    "conformer_shift": Case(
        pairs.ConformerShift, {"mel": ("batch", 16, "frames")}, ["encoded"],
        {"batch": BATCH, "frames": Axis(4, 131, 48, 5400, 3000, 30000)},
        opset=17,
    ),
    "triangle_attention": Case(
        pairs.TriangleAttention, {"residues": ("count", 8)}, ["pairs"],
        {"count": Axis(2, 37, 12, 240, 256, 1024)},
        opset=18, dynamo=True,
    ),
    "late_interaction": Case(
        pairs.LateInteraction, {"queries": ("batch", 32), "passages": ("count", "tokens")}, ["scores"],
        {
            "batch": Axis(1, 5, 3, 16, 16, 64), "count": Axis(1, 37, 6, 700, 1000, 10000),
            "tokens": Axis(2, 29, 12, 180, 180, 256),
        },
        opset=14, ranges={"queries": (0, 511), "passages": (0, 511)},
    ),
    "transducer_joint": Case(
        pairs.TransducerJoint, {"frames": ("batch", "time", 16), "labels": ("batch", "count")},
        ["blank", "emit"],
        {
            "batch": Axis(1, 3, 2, 2, 4, 16), "time": Axis(1, 67, 24, 800, 500, 2000),
            "count": Axis(1, 13, 8, 150, 100, 400),
        },
        opset=18, dynamo=True, ranges={"labels": (0, 255)},
    ),
    "stereo_volume": Case(
        dense.StereoVolume, {"left": IMAGE, "right": IMAGE}, ["disparity"],
        {"height": Axis(8, 37, 16, 640, 540, 4320), "width": Axis(8, 107, 48, 896, 960, 7680)},
        opset=16,
    ),
    "mask_queries": Case(
        dense.MaskQueries, {"image": IMAGE}, ["classes", "areas"],
        {"height": Axis(8, 37, 16, 704, 1024, 5120), "width": Axis(8, 53, 24, 768, 1024, 5120)},
        opset=17,
    ),
    "atrous_segmenter": Case(
        dense.AtrousSegmenter, {"image": IMAGE}, ["labels", "confidence"],
        {"height": Axis(8, 107, 48, 577, 1024, 4096), "width": Axis(8, 139, 80, 641, 1024, 4096)},
        opset=13,
    ),
    "vocoder": Case(
        dense.Vocoder, {"mel": ("batch", 8, "frames")}, ["audio"],
        {"batch": BATCH, "frames": Axis(4, 37, 12, 26000, 4000, 600000)},
        opset=15,
    ),
    "channel_attention": Case(
        dense.ChannelAttention, {"image": IMAGE}, ["restored"],
        {"height": Axis(4, 37, 16, 1024, 1024, 6000), "width": Axis(4, 53, 24, 1088, 1024, 8000)},
        opset=17,
    ),
}
# fmt: on


def export(name: str, case: Case, directory: Path) -> None:
    path = directory / f"{name}.onnx"
    dynamic = {
        input_name: {i: d for i, d in enumerate(dims) if isinstance(d, str)} for input_name, dims in case.inputs.items()
    }
    program = torch.onnx.export(
        case.build(),
        case.sample("trace"),
        None if case.dynamo else path,
        input_names=list(case.inputs),
        output_names=case.outputs,
        opset_version=case.opset,
        dynamo=case.dynamo,
        dynamic_shapes=tuple(dynamic.values()) if case.dynamo else None,
        dynamic_axes=None if case.dynamo else dynamic,
        verbose=False,
    )
    if program is not None:
        for node in program.model.graph:  # Stack traces would tie the file to a directory.
            node.metadata_props.pop("pkg.torch.onnx.stack_trace", None)
        program.save(path, external_data=False)

    spec: dict[str, object] = {s: case.shape_string(s) for s in ("min", "opt", "max", "medium")}
    spec["small"] = [case.shape_string(s) for s in ("min", "odd", "trace")]
    if case.ranges:
        spec["ranges"] = case.ranges
    path.with_suffix(".json").write_text(json.dumps(spec, indent=2) + "\n")
