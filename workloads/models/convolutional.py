"""Full-size models without attention."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

LOGIT_STD = 3.0  # sharp enough that a wrong softmax changes the output


def conv3d_pair(in_width: int, width: int, stride: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for conv in (nn.Conv3d(in_width, width, 3, stride, 1), nn.Conv3d(width, width, 3, 1, 1)):
        layers += [conv, nn.InstanceNorm3d(width, affine=True), nn.LeakyReLU()]
    return nn.Sequential(*layers)


class UNet3D(nn.Module):
    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        steps = list(pairwise(widths))
        self.stem = conv3d_pair(3, widths[0], 1)
        self.down = nn.ModuleList(conv3d_pair(fine, coarse, 2) for fine, coarse in steps)
        self.up = nn.ModuleList(nn.ConvTranspose3d(c, fine, 2, 2) for fine, c in steps[::-1])
        self.merge = nn.ModuleList(conv3d_pair(2 * fine, fine, 1) for fine, _ in steps[::-1])
        self.head = nn.Conv3d(widths[0], 2, 1)

    def forward(self, x: Tensor) -> Tensor:
        x, skips = self.stem(x), []
        for down in self.down:
            skips.append(x)
            x = down(x)
        for up, merge in zip(self.up, self.merge, strict=True):
            x = merge(torch.cat([up(x), skips.pop()], dim=1))
        return self.head(x)


class NetVLAD(nn.Module):
    """Sum each descriptor's offset from each centre, weighted by soft cluster membership."""

    def __init__(self, clusters: int, width: int) -> None:
        super().__init__()
        self.centres = nn.Parameter(torch.randn(clusters, width) / math.sqrt(width))
        self.assign = nn.Conv2d(width, clusters, 1, bias=False)
        nn.init.normal_(self.assign.weight, std=LOGIT_STD)  # descriptors have unit length

    def forward(self, x: Tensor) -> Tensor:
        batch, width, rows, columns = x.shape
        clusters, points = self.centres.shape[0], rows * columns
        unit = F.normalize(x, dim=1)
        membership = self.assign(unit).view(batch, clusters, points).softmax(1)
        descriptors = unit.view(batch, width, points).expand(clusters, batch, width, points)
        centres = self.centres.expand(points, clusters, width).permute(1, 2, 0)
        offsets = descriptors.permute(1, 0, 2, 3) - centres[None]
        return (offsets * membership[:, :, None]).sum(3)


def conv3x3(in_width: int, width: int) -> nn.Conv2d:
    conv = nn.Conv2d(in_width, width, 3, padding=1)
    nn.init.kaiming_normal_(conv.weight, a=0.2)
    return conv


class DenseBlock(nn.Module):
    def __init__(self, width: int = 64, growth: int = 32) -> None:
        super().__init__()
        self.grow = nn.ModuleList(conv3x3(width + i * growth, growth) for i in range(4))
        self.fuse = conv3x3(width + 4 * growth, width)

    def forward(self, x: Tensor) -> Tensor:
        features = [x]
        for conv in self.grow:
            joined = torch.cat(features, dim=1) if len(features) > 1 else x
            features.append(F.leaky_relu(conv(joined), 0.2))
        return x + 0.2 * self.fuse(torch.cat(features, dim=1))


class RRDBNet(nn.Module):
    def __init__(self, groups: int, width: int = 64) -> None:
        super().__init__()
        self.stem, self.trunk = conv3x3(3, width), conv3x3(width, width)
        self.groups = nn.ModuleList(nn.Sequential(*(DenseBlock(width) for _ in range(3))) for _ in range(groups))
        self.head = nn.Sequential()
        for _ in range(2):
            self.head.extend([nn.Upsample(scale_factor=2), conv3x3(width, width), nn.LeakyReLU(0.2)])
        self.head.extend([conv3x3(width, width), nn.LeakyReLU(0.2), conv3x3(width, 3)])

    def forward(self, x: Tensor) -> Tensor:
        shallow = deep = self.stem(x)
        for group in self.groups:
            deep = deep + 0.2 * group(deep)
        return self.head(shallow + self.trunk(deep))
