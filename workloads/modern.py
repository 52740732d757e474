"""Full-width blocks of current transformers, from the libraries' own classes, with random weights.

They are exported by PyTorch's dynamo exporter at opset 20, with static shapes. `tiny` shrinks the inputs and widths.
"""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

import diffusers
import torch
import transformers
from torch import Tensor, nn

OPSET = 20
Inputs = dict[str, Tensor]
Built = tuple[nn.Module, Inputs]


class Call(nn.Module):
    """Takes its inputs by position, and gives the first result."""

    def __init__(self, model: nn.Module, names: list[str], fixed: dict[str, Any]) -> None:
        super().__init__()
        self.model, self.names, self.fixed = model, names, fixed

    def forward(self, *tensors: Tensor) -> Tensor:
        result: Tensor = self.model(**dict(zip(self.names, tensors, strict=True)), **self.fixed, return_dict=False)[0]
        return result


def called(model: nn.Module, inputs: Inputs, **fixed: object) -> Built:
    return Call(model, list(inputs), fixed), inputs


def tokens(batch: int, length: int) -> Inputs:
    """The last sequence is padded."""
    mask = torch.ones(batch, length, dtype=torch.int64)
    mask[-1, length * 7 // 8 :] = 0
    return {"input_ids": torch.randint(1000, (batch, length)), "attention_mask": mask}


def flux(tiny: bool, layers: tuple[int, int] = (1, 2), side: int = 128) -> Built:
    side, text, heads = (8, 16, 2) if tiny else (side, 512, 24)
    model = diffusers.FluxTransformer2DModel(
        num_layers=layers[0], num_single_layers=layers[1], num_attention_heads=heads
    )
    inputs = {
        "hidden_states": torch.randn(1, side * side, 64),
        "encoder_hidden_states": torch.randn(1, text, 4096),
        "pooled_projections": torch.randn(1, 768),
        "timestep": torch.tensor([0.5]),
        "img_ids": torch.cartesian_prod(torch.arange(1), torch.arange(side), torch.arange(side)).float(),
        "txt_ids": torch.zeros(text, 3),
    }
    return called(model, inputs)


def wan(tiny: bool) -> Built:
    size, heads, width = ((3, 8, 8), 2, 256) if tiny else ((21, 60, 104), 12, 8960)
    model = diffusers.WanTransformer3DModel(num_attention_heads=heads, ffn_dim=width, num_layers=2 if tiny else 4)
    inputs = {
        "hidden_states": torch.randn(1, 16, *size),
        "timestep": torch.tensor([500]),
        "encoder_hidden_states": torch.randn(1, 512, 4096),
    }
    return called(model, inputs)


def sam(tiny: bool) -> Built:
    side = 256 if tiny else 1024
    config = transformers.SamVisionConfig(
        num_hidden_layers=3 if tiny else 6, global_attn_indexes=[2, 5], image_size=side, initializer_range=0.02
    )
    model = transformers.SamVisionModel(config)
    for name, weight in model.named_parameters():
        if "rel_pos" in name:
            nn.init.normal_(weight, std=0.1)
    return called(model, {"pixel_values": torch.randn(1 if tiny else 12, 3, side, side)})


def qwen(tiny: bool) -> Built:
    config = transformers.Qwen3Config(
        vocab_size=1000,
        hidden_size=1024,
        intermediate_size=3072,
        num_hidden_layers=2 if tiny else 6,
        num_attention_heads=16,
        num_key_value_heads=8,
    )
    return called(transformers.Qwen3Model(config), tokens(2, 64 if tiny else 12288), use_cache=False)


def sd3(tiny: bool) -> Built:
    side, heads = (16, 2) if tiny else (192, 24)
    model = diffusers.SD3Transformer2DModel(
        num_layers=2 if tiny else 4,
        num_attention_heads=heads,
        caption_projection_dim=heads * 64,
        pos_embed_max_size=side // 2,
        qk_norm="rms_norm",
    )
    inputs = {
        "hidden_states": torch.randn(2, 16, side, side),
        "encoder_hidden_states": torch.randn(2, 333, 4096),
        "pooled_projections": torch.randn(2, 2048),
        "timestep": torch.tensor([500.0, 500.0]),
    }
    return called(model, inputs)


def modernbert(tiny: bool) -> Built:
    """Two layers in three attend within a window."""
    config = transformers.ModernBertConfig(num_hidden_layers=3 if tiny else 6, local_attention=16 if tiny else 128)
    return called(transformers.ModernBertModel(config), tokens(*((2, 64) if tiny else (4, 8192))))


def t5(tiny: bool) -> Built:
    """Its bias is looked up by distance."""
    config = transformers.T5Config(
        vocab_size=1000,
        d_model=1024,
        d_ff=2816,
        num_heads=16,
        num_layers=2 if tiny else 6,
        feed_forward_proj="gated-gelu",
    )
    return called(transformers.T5EncoderModel(config), tokens(*((2, 64) if tiny else (4, 4096))))


def dinov3(tiny: bool) -> Built:
    side = 64 if tiny else 1024
    config = transformers.DINOv3ViTConfig(
        hidden_size=1024,
        intermediate_size=4096,
        num_attention_heads=16,
        num_hidden_layers=2 if tiny else 6,
        num_register_tokens=4,
    )
    return called(transformers.DINOv3ViTModel(config), {"pixel_values": torch.randn(2 if tiny else 8, 3, side, side)})


MODELS: dict[str, Callable[[bool], Built]] = {
    make.__name__: make for make in (flux, wan, sam, qwen, sd3, modernbert, t5, dinov3)
}


def build(name: str, tiny: bool, dtype: torch.dtype = torch.float16) -> Built:
    torch.manual_seed(0)
    model, inputs = MODELS[name](tiny)
    model.eval().requires_grad_(False).to(dtype)
    return model, {key: x.to(dtype) if x.is_floating_point() else x for key, x in inputs.items()}


def export(model: nn.Module, inputs: Inputs, path: Path) -> None:
    # The exporter refuses `output_size`, which only spares a synchronisation.
    repeat = torch.Tensor.repeat_interleave
    torch.Tensor.repeat_interleave = lambda x, *args, output_size=None, **named: repeat(x, *args, **named)
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        torch.onnx.export(
            model,
            tuple(inputs.values()),
            str(path),
            input_names=list(inputs),
            output_names=["y"],
            dynamo=True,
            opset_version=OPSET,
            verbose=False,
        )
    finally:
        torch.Tensor.repeat_interleave = repeat


def main() -> None:
    parser = argparse.ArgumentParser("python -m workloads.modern", description=__doc__)
    parser.add_argument("outdir", type=Path)
    parser.add_argument("names", nargs="*", choices=[[], *MODELS])
    parser.add_argument("--tiny", action="store_true")
    parser.add_argument("--fp32", action="store_true")
    options = parser.parse_args()
    for name in options.names or MODELS:
        built = build(name, options.tiny, torch.float32 if options.fp32 else torch.float16)
        export(*built, options.outdir / f"{name}.onnx")


if __name__ == "__main__":
    main()
