"""Models built on diffusers, which is imported late because the other workloads run without it."""

from typing import Any

import torch
from torch import Tensor, nn


class Denoiser(nn.Module):
    """The Stable Diffusion 1.5 UNet with positional tensor inputs."""

    def __init__(self, full: bool, in_channels: int) -> None:
        from diffusers import UNet2DConditionModel

        super().__init__()
        widths = (320, 640, 1280, 1280) if full else (64, 64, 128)
        attended = len(widths) - 1
        self.unet = UNet2DConditionModel(
            in_channels=in_channels,
            block_out_channels=widths,
            layers_per_block=2 if full else 1,
            down_block_types=("CrossAttnDownBlock2D",) * attended + ("DownBlock2D",),
            up_block_types=("UpBlock2D",) + ("CrossAttnUpBlock2D",) * attended,
            cross_attention_dim=768,
            attention_head_dim=8,  # diffusers reads this as the number of heads
        )

    def forward(self, x: Tensor, t: Tensor, context: Tensor, *garments: Tensor) -> Tensor:
        extra = {"garments": garments} if garments else None
        return self.unet(x, t, context, cross_attention_kwargs=extra, return_dict=False)[0]


class GarmentBlock(nn.Module):
    """A transformer block whose self-attention runs over person and garment tokens together."""

    def __init__(self, block: nn.Module, index: int) -> None:
        super().__init__()
        self.index = index
        for name, child in block.named_children():
            self.add_module(name, child)

    def forward(self, x: Tensor, encoder_hidden_states: Tensor, cross_attention_kwargs: Any, **_: Any) -> Tensor:
        x = torch.cat([x, cross_attention_kwargs["garments"][self.index]], dim=1)
        x = (x + self.attn1(self.norm1(x))).chunk(2, dim=1)[0]
        x = x + self.attn2(self.norm2(x), encoder_hidden_states)
        return x + self.ff(self.norm3(x))


def image_decoder(full: bool) -> nn.Module:
    from diffusers import AutoencoderKL

    vae = AutoencoderKL(
        block_out_channels=(128, 256, 512, 512) if full else (128,) * 4,
        layers_per_block=2 if full else 1,
        down_block_types=("DownEncoderBlock2D",) * 4,
        up_block_types=("UpDecoderBlock2D",) * 4,
    )
    return nn.Sequential(vae.post_quant_conv, vae.decoder)
