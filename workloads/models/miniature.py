"""One block of each diffusion model: small enough to commit, with the same offending tensor."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from workloads.models.latent_unet import (
    SpatialTransformer,
    TemporalTransformer,
    fold_frames,
    norm_conv,
    unfold_frames,
)

WIDTH = 64
CONTEXT_WIDTH = 32


class TryOnBlock(nn.Module):
    """Self-attention over person and garment tokens together."""

    heads, scale = 8, 8**-0.5

    def __init__(self) -> None:
        super().__init__()
        self.stem, self.head = nn.Conv2d(8, WIDTH, 3, padding=1), norm_conv(nn.Conv2d(WIDTH, 4, 3, padding=1))
        self.norm = nn.LayerNorm(WIDTH)
        self.to_q, self.to_k, self.to_v, self.to_out = (nn.Linear(WIDTH, WIDTH) for _ in range(4))

    def forward(self, x: Tensor, garment: Tensor) -> Tensor:
        b, _, h, w = x.shape
        tokens = torch.cat([self.stem(x).flatten(2).transpose(1, 2), garment], 1)
        projections = self.to_q, self.to_k, self.to_v
        normed = self.norm(tokens)
        q, k, v = (f(normed).view(b, -1, self.heads, 8).transpose(1, 2) for f in projections)
        mixed = F.scaled_dot_product_attention(q, k, v).transpose(1, 2).reshape(b, -1, WIDTH)
        person = (tokens + self.to_out(mixed)).chunk(2, 1)[0]
        return self.head(person.transpose(1, 2).reshape(b, WIDTH, h, w))


class DenoiserBlock(nn.Module):
    """Spatial attention and, for video, attention across frames."""

    def __init__(self, heads: int, video: bool) -> None:
        super().__init__()
        self.stem, self.head = nn.Conv2d(4, 32, 3, padding=1), norm_conv(nn.Conv2d(32, 4, 3, padding=1))
        self.spatial = SpatialTransformer(32, CONTEXT_WIDTH, heads, 8)
        self.temporal = TemporalTransformer(32, heads, 8) if video else None

    def forward(self, x: Tensor, context: Tensor) -> Tensor:
        if self.temporal is None:
            return self.head(self.spatial(self.stem(x), context))
        frames = self.spatial(self.stem(fold_frames(x)), context.repeat(x.shape[2], 1, 1))
        return unfold_frames(self.head(fold_frames(self.temporal(unfold_frames(frames)))))
