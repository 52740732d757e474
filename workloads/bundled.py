"""Write the models that are committed: examples/ for the manual, and tests/fixtures/."""

from pathlib import Path

from workloads import field, jobs
from workloads.jobs import Input, Workload, profiles
from workloads.models.convolutional import UNet3D
from workloads.models.miniature import CONTEXT_WIDTH, WIDTH, DenoiserBlock, TryOnBlock

ROOT = Path(__file__).resolve().parents[1]
FIXTURES = ("causal_gqa", "dual_softmax", "flow_correlation", "grid_relpos", "point_knn", "volume_unet")


def tryon(_: bool) -> Workload:
    inputs = [Input("x", ("batch", 8, "height", "width")), Input("garment", ("batch", "tokens", WIDTH))]
    shapes = profiles(
        batch=(2, 1, 2, 2), height=(16, 64, 128, 128), width=(24, 48, 96, 96), tokens=(384, 3072, 12288, 12288)
    )
    return Workload(TryOnBlock(), inputs, shapes, [2, 8, 24576, 24576])


def diffusion(_: bool) -> Workload:
    inputs = [Input("x", ("batch", 4, "height", "width")), Input("context", ("batch", 77, CONTEXT_WIDTH))]
    shapes = profiles(batch=(2, 1, 6, 6), height=(16, 32, 64, 64), width=(24, 32, 64, 64))
    return Workload(DenoiserBlock(8, video=False), inputs, shapes, [48, 4096, 4096])


def video(_: bool) -> Workload:
    inputs = [Input("x", (1, 4, "frames", "height", "width")), Input("context", (1, 77, CONTEXT_WIDTH))]
    shapes = profiles(frames=(3, 1, 16, 40), height=(16, 72, 72, 72), width=(24, 128, 128, 128))
    return Workload(DenoiserBlock(5, video=True), inputs, shapes, [200, 9216, 9216])


def volume(_: bool) -> Workload:
    side = (24, 64, 128, 512)
    inputs, shapes = [Input("x", (1, 3, "depth", "height", "width"))], profiles(depth=side, height=side, width=side)
    return Workload(UNet3D((16, 16)), inputs, shapes, [1, 32, 512, 512, 512])


def main() -> None:
    for make in (tryon, diffusion, video, volume, jobs.netvlad):
        workload = jobs.build(make, full=False, fp16=make is tryon)
        jobs.export(workload, ROOT / "examples" / f"{make.__name__}.onnx")
    folder = ROOT / "tests" / "fixtures"
    folder.mkdir(parents=True, exist_ok=True)
    for name in FIXTURES:
        field.export(name, field.CASES[name], folder)


if __name__ == "__main__":
    main()
