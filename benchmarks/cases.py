"""What the whole-model benchmark measures."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Case:
    workload: str
    fp16: bool
    shape: str | dict[str, int]  # a name in the workload's profile, or a size for each axis
    fits: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # flags for `fit`, by the row's name
    original: bool = True  # whether the exported model is worth trying
    compiled: bool = False  # whether torch.compile is measured too
    halved: bool = False  # whether PyTorch's .half() is compared with its float32 result
    runs: int = 7


CUDA = ("--target", "ort-cuda")
ATTENTION = {"fitted": CUDA, "kernels": (*CUDA, "--kernels")}
BUDGET = {"fitted": (*CUDA, "--memory", "16GiB")}
HALF = {"fp16": (*CUDA, "--fp16")}

CASES = {
    "tryon": Case("tryon_unet", True, "max", ATTENTION, compiled=True),
    "ldm": Case("ldm_unet", False, "max", ATTENTION, compiled=True),
    "video": Case("video_unet", True, "opt", ATTENTION, compiled=True),
    "video_40": Case("video_unet", True, "max", {"kernels": ATTENTION["kernels"]}, original=False, runs=3),
    "unet3d": Case("unet3d", True, "max", BUDGET, original=False, runs=1),
    "vae": Case("vae_decoder", True, "max", BUDGET, original=False, runs=1),
    "rrdb": Case("sr_rrdb", True, "max", BUDGET, original=False, runs=1),
    "netvlad": Case("netvlad", False, {"batch": 96}, {"fitted": CUDA}),
    "fp16_tryon": Case("tryon_unet", False, "min", HALF, original=False, halved=True, runs=3),
    "fp16_ldm": Case("ldm_unet", False, "max", HALF, original=False, halved=True, runs=3),
    "fp16_video": Case("video_unet", False, "min", HALF, original=False, halved=True, runs=3),
    "fp16_vae": Case("vae_decoder", False, "opt", HALF, original=False, halved=True, runs=3),
}
