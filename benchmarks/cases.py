"""What the whole-model benchmark measures."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

FIFTH = "fifth"  # stands for a budget of the weights plus a fifth of the original's activations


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
CUT = {"unrolled": ("--target", str(Path(__file__).with_name("portable_gpu.json")), "--memory", FIFTH)}
CUT_IN_LOOPS = {"ort-cuda": (*CUDA, "--memory", FIFTH)}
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
    "fifth_ldm": Case("ldm_unet", False, "max", CUT, runs=5),
    "fifth_tryon": Case("tryon_unet", True, "max", CUT, runs=5),
    "fifth_video": Case("video_unet", True, {"frames": 8, "height": 72, "width": 128}, CUT, runs=5),
    "fifth_netvlad": Case("netvlad", False, {"batch": 96}, CUT, runs=5),
    "fifth_big": Case("big_unet", True, "max", CUT, runs=5),
    "fifth_rrdb": Case("sr_rrdb", True, {"height": 1024, "width": 1024}, CUT_IN_LOOPS, runs=3),
    "fifth_vae": Case("vae_decoder", True, "opt", CUT_IN_LOOPS, runs=3),
    "fifth_unet3d": Case("unet3d", True, {"depth": 256, "height": 256, "width": 256}, CUT_IN_LOOPS, runs=3),
    "fp16_tryon": Case("tryon_unet", False, "min", HALF, original=False, halved=True, runs=3),
    "fp16_ldm": Case("ldm_unet", False, "max", HALF, original=False, halved=True, runs=3),
    "fp16_video": Case("video_unet", False, "min", HALF, original=False, halved=True, runs=3),
    "fp16_vae": Case("vae_decoder", False, "opt", HALF, original=False, halved=True, runs=3),
}
