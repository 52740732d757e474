"""A latent diffusion UNet with einsum attention, for images and for video."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn


class EinsumAttention(nn.Module):
    """Multi-head attention with the heads folded into the batch axis."""

    def __init__(self, width: int, source_width: int, heads: int, head_dim: int) -> None:
        super().__init__()
        self.heads, self.scale = heads, head_dim**-0.5
        self.to_q = nn.Linear(width, heads * head_dim, bias=False)
        self.to_k = nn.Linear(source_width, heads * head_dim, bias=False)
        self.to_v = nn.Linear(source_width, heads * head_dim, bias=False)
        self.to_out = nn.Linear(heads * head_dim, width)

    def forward(self, x: Tensor, context: Tensor | None = None) -> Tensor:
        source = x if context is None else context
        projections = self.to_q(x), self.to_k(source), self.to_v(source)
        q, k, v = (rearrange(p, "b n (h d) -> (b h) n d", h=self.heads) for p in projections)
        scores = torch.einsum("b i d, b j d -> b i j", q, k) * self.scale
        mixed = torch.einsum("b i j, b j d -> b i d", scores.softmax(-1), v)
        return self.to_out(rearrange(mixed, "(b h) n d -> b n (h d)", h=self.heads))


class TransformerBlock(nn.Module):
    def __init__(self, width: int, context_width: int, heads: int, head_dim: int) -> None:
        super().__init__()
        self.norm1, self.norm2, self.norm3 = (nn.LayerNorm(width) for _ in range(3))
        self.attn1 = EinsumAttention(width, width, heads, head_dim)
        self.attn2 = EinsumAttention(width, context_width, heads, head_dim)
        self.ff_in, self.ff_out = nn.Linear(width, 8 * width), nn.Linear(4 * width, width)

    def forward(self, x: Tensor, context: Tensor | None = None) -> Tensor:
        x = x + self.attn1(self.norm1(x))
        x = x + self.attn2(self.norm2(x), context)
        value, gate = self.ff_in(self.norm3(x)).chunk(2, dim=-1)
        return x + self.ff_out(value * F.gelu(gate))


class SpatialTransformer(nn.Module):
    def __init__(self, width: int, context_width: int, heads: int, head_dim: int) -> None:
        super().__init__()
        self.norm = nn.GroupNorm(32, width, eps=1e-6)
        self.proj_in, self.proj_out = nn.Conv2d(width, width, 1), nn.Conv2d(width, width, 1)
        self.block = TransformerBlock(width, context_width, heads, head_dim)

    def forward(self, x: Tensor, context: Tensor) -> Tensor:
        tokens = rearrange(self.proj_in(self.norm(x)), "b c h w -> b (h w) c")
        tokens = self.block(tokens, context)
        return x + self.proj_out(rearrange(tokens, "b (h w) c -> b c h w", h=x.shape[2]))


class TemporalTransformer(nn.Module):
    """Attention across the frames of each pixel."""

    def __init__(self, width: int, heads: int, head_dim: int) -> None:
        super().__init__()
        self.norm = nn.GroupNorm(32, width, eps=1e-6)
        self.proj_in, self.proj_out = nn.Linear(width, width), nn.Linear(width, width)
        self.block = TransformerBlock(width, width, heads, head_dim)

    def forward(self, clip: Tensor) -> Tensor:
        height, width = clip.shape[3:]
        tokens = self.proj_in(rearrange(self.norm(clip), "b c t h w -> (b h w) t c"))
        tokens = self.proj_out(self.block(tokens))
        return clip + rearrange(tokens, "(b h w) t c -> b c t h w", h=height, w=width)


def norm_conv(conv: nn.Conv2d | nn.Conv3d) -> nn.Sequential:
    return nn.Sequential(nn.GroupNorm(32, conv.in_channels), nn.SiLU(), conv)


@dataclass(frozen=True)
class LatentConfig:
    in_channels: int
    widths: tuple[int, ...]
    depth: int
    context_width: int
    heads: tuple[int, ...]
    head_dims: tuple[int, ...]
    video: bool


class Stage(nn.Module):
    """A residual block and optional attention, each followed by a temporal layer for video."""

    def __init__(self, config: LatentConfig, in_width: int, level: int, attend: bool) -> None:
        super().__init__()
        width, heads = config.widths[level], (config.heads[level], config.head_dims[level])
        self.conv1 = norm_conv(nn.Conv2d(in_width, width, 3, padding=1))
        self.conv2 = norm_conv(nn.Conv2d(width, width, 3, padding=1))
        self.time = nn.Linear(4 * config.widths[0], width)
        self.skip = nn.Identity() if in_width == width else nn.Conv2d(in_width, width, 1)
        self.spatial = SpatialTransformer(width, config.context_width, *heads) if attend else None
        self.temporal = TemporalTransformer(width, *heads) if attend and config.video else None
        self.frame_conv = None
        if config.video:
            self.frame_conv = norm_conv(nn.Conv3d(width, width, (3, 1, 1), padding=(1, 0, 0)))

    def forward(self, x: Tensor, time: Tensor, context: Tensor) -> Tensor:
        x = self.skip(x) + self.conv2(self.conv1(x) + self.time(F.silu(time))[:, :, None, None])
        if self.frame_conv is not None:
            x = x + fold_frames(self.frame_conv(unfold_frames(x)))
        if self.spatial is not None:
            x = self.spatial(x, context)
        if self.temporal is not None:
            x = fold_frames(self.temporal(unfold_frames(x)))
        return x


def fold_frames(clip: Tensor) -> Tensor:
    return rearrange(clip, "b c t h w -> (b t) c h w")


def unfold_frames(frames: Tensor) -> Tensor:
    return rearrange(frames, "(b t) c h w -> b c t h w", b=1)


class LatentUNet(nn.Module):
    def __init__(self, config: LatentConfig) -> None:
        super().__init__()
        self.config = config
        base, last = config.widths[0], len(config.widths) - 1
        self.time = nn.Sequential(nn.Linear(base, 4 * base), nn.SiLU(), nn.Linear(4 * base, 4 * base))
        self.down = nn.ModuleList([nn.Conv2d(config.in_channels, base, 3, padding=1)])
        skips = [base]
        for level, width in enumerate(config.widths):
            for _ in range(config.depth):
                self.down.append(Stage(config, skips[-1], level, level < last))
                skips.append(width)
            if level < last:
                self.down.append(nn.Conv2d(width, width, 3, stride=2, padding=1))
                skips.append(width)
        current = skips[-1]
        self.middle = nn.ModuleList(Stage(config, current, last, on) for on in (True, False))
        self.up = nn.ModuleList()
        for level in range(last, -1, -1):
            for _ in range(config.depth + 1):
                self.up.append(Stage(config, current + skips.pop(), level, level < last))
                current = config.widths[level]
            if level > 0:
                conv = nn.Conv2d(current, current, 3, padding=1)
                self.up.append(nn.Sequential(nn.Upsample(scale_factor=2), conv))
        self.out = norm_conv(nn.Conv2d(base, 4, 3, padding=1))

    def forward(self, x: Tensor, t: Tensor, context: Tensor) -> Tensor:
        half = self.config.widths[0] // 2
        rates = torch.exp(torch.arange(half, device=t.device) * (-math.log(1e4) / half))
        angles = t[:, None].float() * rates
        time = self.time(torch.cat([angles.cos(), angles.sin()], dim=1).to(x.dtype))
        if self.config.video:
            time, context = time.repeat(x.shape[2], 1), context.repeat(x.shape[2], 1, 1)
            x = fold_frames(x)
        skips = []
        for layer in self.down:
            x = layer(x, time, context) if isinstance(layer, Stage) else layer(x)
            skips.append(x)
        for layer in self.middle:
            x = layer(x, time, context)
        for layer in self.up:
            x = layer(torch.cat([x, skips.pop()], dim=1), time, context) if isinstance(layer, Stage) else layer(x)
        return unfold_frames(self.out(x)) if self.config.video else self.out(x)
