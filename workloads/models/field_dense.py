"""Small models that hold many channels at each position."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class TokenLogprobs(nn.Module):
    """Language-model head that scores given tokens and picks the best one at each position."""

    def __init__(self) -> None:
        super().__init__()
        self.norm, self.head = nn.LayerNorm(8), nn.Linear(8, 24000)

    def forward(self, hidden: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        logits = 30 * torch.tanh(self.head(self.norm(hidden)) / 10)  # [b, t, 24000]
        return logits.log_softmax(2).gather(2, targets.unsqueeze(2)).squeeze(2), logits.argmax(2)


class PixelShuffleSr(nn.Module):
    """4x super-resolution: 32 feature channels at the full output resolution."""

    def __init__(self) -> None:
        super().__init__()

        def conv(inputs: int, outputs: int) -> nn.Conv2d:
            return nn.Conv2d(inputs, outputs, 3, padding=1)

        self.stem = conv(3, 32)
        self.body = nn.Sequential(conv(32, 32), nn.PReLU(32), conv(32, 32))
        self.enlarge = nn.Sequential(
            conv(32, 128),
            nn.PixelShuffle(2),
            nn.LeakyReLU(0.1),
            conv(32, 128),
            nn.PixelShuffle(2),
            nn.LeakyReLU(0.1),
            conv(32, 3),
        )

    def forward(self, image: Tensor) -> Tensor:
        x = self.stem(image)
        base = F.interpolate(image, scale_factor=4.0, mode="bilinear")
        return base + self.enlarge(x + self.body(x))


class VolumeUnet(nn.Module):
    """3D segmentation: instance norms need statistics of the whole oversize tensor."""

    def __init__(self) -> None:
        super().__init__()

        def block(inputs: int, outputs: int, stride: int = 1) -> nn.Sequential:
            conv = nn.Conv3d(inputs, outputs, 3, stride, padding=1)
            return nn.Sequential(conv, nn.InstanceNorm3d(outputs, affine=True), nn.LeakyReLU())

        self.encode, self.down, self.decode = block(1, 16), block(16, 16, 2), block(32, 4)
        self.up, self.head = nn.ConvTranspose3d(16, 16, 2, stride=2), nn.Conv3d(4, 2, 1)

    def forward(self, volume: Tensor) -> Tensor:
        _, _, d, h, w = volume.shape
        skip = self.encode(volume)
        coarse = self.up(self.down(skip))[:, :, :d, :h, :w]
        return self.head(self.decode(torch.cat([coarse, skip], 1)))


class StereoVolume(nn.Module):
    """Stereo depth: a cost volume, filtered in 3D, enlarged, and reduced by a soft argmin."""

    def __init__(self) -> None:
        super().__init__()
        self.encode = nn.Conv2d(3, 4, 4, stride=4)
        self.filter = nn.Sequential(nn.Conv3d(8, 4, 3, padding=1), nn.ReLU(), nn.Conv3d(4, 1, 3, padding=1))

    def forward(self, left: Tensor, right: Tensor) -> Tensor:
        a, b = self.encode(left), self.encode(right)
        shifted = [F.pad(b, (d, 0))[..., : a.shape[3]] for d in range(24)]
        volume = torch.stack([torch.cat([a, s], 1) for s in shifted], 2)
        cost = F.interpolate(self.filter(volume), scale_factor=4.0, mode="trilinear")[:, 0]  # [1, 96, h, w]
        return ((3 * cost).softmax(1) * torch.arange(96.0).view(1, 96, 1, 1)).sum(1)


class MaskQueries(nn.Module):
    """Universal segmentation: 100 query masks, enlarged to the image and mixed by class."""

    def __init__(self) -> None:
        super().__init__()
        self.pixels = nn.Conv2d(3, 16, 4, stride=4)
        self.queries, self.classes = nn.Parameter(torch.empty(1, 100, 16)), nn.Linear(16, 4)

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        features = self.pixels(image)
        queries = 8 * self.queries + features.mean((2, 3))[:, None]
        masks = torch.einsum("bqc,bchw->bqhw", queries, features)
        masks = F.interpolate(masks, size=image.shape[2:], mode="bilinear").sigmoid()
        return torch.einsum("bqk,bqhw->bkhw", self.classes(queries).softmax(2), masks), masks.mean((2, 3))


class AtrousSegmenter(nn.Module):
    """Semantic segmentation: dilated branches and a global one, then 150 classes at full size."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 5, 2, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1))
        self.branches = nn.ModuleList(nn.Conv2d(8, 8, 3, padding=r, dilation=r) for r in (1, 6, 12))
        self.pooled, self.classify = nn.Conv2d(8, 8, 1), nn.Conv2d(32, 150, 1)

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        x = self.stem(image)
        pooled = self.pooled(F.adaptive_avg_pool2d(x, 1)).expand_as(x)
        logits = self.classify(torch.cat([*(branch(x) for branch in self.branches), pooled], 1).relu())
        logits = F.interpolate(logits, size=image.shape[2:], mode="bilinear", align_corners=True)
        return logits.argmax(1), logits.softmax(1).amax(1)


class Vocoder(nn.Module):
    """Speech synthesis: transposed and dilated convolutions make 64 samples of each frame."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Conv1d(8, 32, 7, padding=3, padding_mode="reflect")
        self.up = nn.ModuleList(nn.ConvTranspose1d(32, 32, 16, 8, 4) for _ in range(2))
        self.dilated = nn.ModuleList(nn.Conv1d(32, 32, 3, padding=r, dilation=r) for r in (1, 3, 9))
        self.head = nn.Conv1d(32, 1, 7, padding=3, padding_mode="reflect")

    def forward(self, mel: Tensor) -> Tensor:
        x = self.stem(mel)
        for up in self.up:
            x = 2 * up(F.leaky_relu(x, 0.1))
        for conv in self.dilated:
            x = x + conv(x + x.sin() ** 2)
        return (0.2 * self.head(x)).tanh()


class ChannelAttention(nn.Module):
    """Image restoration: attention between channels, whose products sum over every pixel."""

    def __init__(self) -> None:
        super().__init__()
        self.stem, self.head = nn.Conv2d(3, 16, 3, padding=1), nn.Conv2d(16, 3, 3, padding=1)
        self.qkv = nn.Sequential(nn.Conv2d(16, 48, 1), nn.Conv2d(48, 48, 3, padding=1, groups=48))
        self.norm, self.out = nn.LayerNorm(16), nn.Conv2d(16, 16, 1)

    def forward(self, image: Tensor) -> Tensor:
        x = self.stem(image)
        _, _, h, w = x.shape
        parts = self.qkv(self.norm(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)).chunk(3, 1)
        q, k, v = (part.reshape(1, 2, 8, h * w) for part in parts)
        weights = (8 * F.normalize(q, dim=3) @ F.normalize(k, dim=3).transpose(2, 3)).softmax(3)
        return image + self.head(x + self.out((weights @ v).reshape(1, 16, h, w)))
