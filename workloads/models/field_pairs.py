"""Small models that compare every position with every other."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class CausalGqa(nn.Module):
    """Decoder attention: rotary positions, 8 query heads on 2 key heads, causal and pad masks."""

    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Sequential(nn.Embedding(256, 32), nn.LayerNorm(32))
        self.q, self.k, self.v = nn.Linear(32, 64), nn.Linear(32, 16), nn.Linear(32, 16)
        self.out = nn.Linear(64, 32)
        self.register_buffer("rates", 0.1 ** torch.arange(4.0).repeat(2))

    def forward(self, ids: Tensor, mask: Tensor) -> Tensor:
        b, t = ids.shape
        x = self.embed(ids)
        position = torch.arange(t)
        angle = position[:, None] * self.rates

        def rotate(y: Tensor) -> Tensor:
            return y * angle.cos() + torch.cat([-y[..., 4:], y[..., :4]], -1) * angle.sin()

        def share(y: Tensor) -> Tensor:
            return y[:, :, None].expand(b, 2, 4, t, 8).reshape(b, 8, t, 8)

        q, k, v = (f(x).view(b, t, -1, 8).transpose(1, 2) for f in (self.q, self.k, self.v))
        visible = (position[None, :] <= position[:, None]) & mask.bool()[:, None, None, :]
        bias = torch.where(visible, 0.0, torch.finfo(torch.float32).min)
        scores = rotate(q) @ share(rotate(k)).transpose(2, 3) * 0.7 + bias  # [b, 8, t, t]
        return x + self.out((scores.softmax(-1) @ share(v)).transpose(1, 2).reshape(b, t, 64))


class GridRelpos(nn.Module):
    """Global image attention whose position bias is a row term plus a column term."""

    def __init__(self) -> None:
        super().__init__()
        self.patch = nn.Conv2d(3, 32, 8, stride=8)
        self.norm, self.qkv, self.out = nn.LayerNorm(32), nn.Linear(32, 96), nn.Linear(32, 32)
        self.rows, self.columns = nn.Embedding(511, 8), nn.Embedding(511, 8)

    def forward(self, image: Tensor) -> Tensor:
        x = self.patch(image).permute(0, 2, 3, 1)
        _, h, w, _ = x.shape
        q, k, v = self.qkv(self.norm(x)).view(h * w, 3, 4, 8).permute(1, 2, 0, 3).unbind(0)
        ys, xs = torch.arange(h), torch.arange(w)
        grid = q.reshape(4, h, w, 8)
        by_row = torch.einsum("nyxc,yic->nyxi", grid, self.rows(ys[:, None] - ys + 255))
        by_column = torch.einsum("nyxc,xjc->nyxj", grid, self.columns(xs[:, None] - xs + 255))
        scores = ((q * 0.7) @ k.transpose(1, 2)).view(4, h, w, h, w)
        scores = scores + by_row.unsqueeze(4) + by_column.unsqueeze(3)
        mixed = scores.view(4, h * w, h * w).softmax(-1) @ v
        return x + self.out(mixed.transpose(0, 1).reshape(1, h, w, 32))


class FlowCorrelation(nn.Module):
    """Optical flow: an all-pairs correlation pyramid, sampled in two refinement steps."""

    def __init__(self) -> None:
        super().__init__()
        self.encode = nn.Conv2d(3, 16, 8, stride=8)
        self.update = nn.Conv2d(18, 2, 3, padding=1)
        self.register_buffer("window", torch.cartesian_prod(*[torch.arange(-1.0, 2)] * 2))

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        a, b = self.encode(first), self.encode(second)
        _, _, h, w = a.shape
        volume = (a.flatten(2).transpose(1, 2) @ b.flatten(2)).view(h * w, 1, h, w) / 4
        pyramid = [volume, F.avg_pool2d(volume, 2)]
        xs, ys = torch.arange(w).float().expand(h, w), torch.arange(h).float()[:, None].expand(h, w)
        home = torch.stack([xs, ys], -1)
        extent = home[-1, -1]
        flow = torch.zeros_like(home)
        for _ in range(2):
            centre = (home + flow).view(h * w, 1, 1, 2)
            grids = [(centre + self.window * step) * 2 / extent - 1 for step in (1, 2)]
            taps = [F.grid_sample(c, g, align_corners=True) for c, g in zip(pyramid, grids, strict=True)]
            cost = torch.cat(taps, -1).view(1, h, w, 18).permute(0, 3, 1, 2)
            flow = flow + self.update(cost)[0].permute(1, 2, 0).tanh()
        return flow


class PointKnn(nn.Module):
    """Edge convolution on a point cloud: all pairwise distances, then the 8 nearest."""

    def __init__(self) -> None:
        super().__init__()
        self.edge = nn.Sequential(nn.Linear(6, 16), nn.LeakyReLU(0.2), nn.Linear(16, 16))

    def forward(self, points: Tensor) -> tuple[Tensor, Tensor]:
        b, n, _ = points.shape
        square = (points * points).sum(2, keepdim=True)
        distance = square - 2 * (points @ points.transpose(1, 2)) + square.transpose(1, 2)
        nearest, index = distance.topk(8, dim=2, largest=False)  # from [b, n, n]
        neighbours = points.reshape(-1, 3)[index + torch.arange(b).view(-1, 1, 1) * n]
        centre = points.unsqueeze(2).expand_as(neighbours)
        return self.edge(torch.cat([neighbours - centre, centre], 3)).max(2).values, nearest


class DualSoftmax(nn.Module):
    """Dense image matching: one similarity matrix, normalised along both of its axes."""

    def __init__(self) -> None:
        super().__init__()
        self.encode = nn.Conv2d(3, 16, 8, stride=8)

    def forward(self, first: Tensor, second: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        a, b = (F.normalize(self.encode(image).flatten(2).transpose(1, 2), dim=2) for image in (first, second))
        similarity = torch.einsum("bic,bjc->bij", a, b) / 0.04
        confidence = similarity.softmax(1) * similarity.softmax(2)
        return confidence.amax(2), confidence.amax(1), confidence @ b


class SwinWindows(nn.Module):
    """Attention within shifted 8x8 windows, with a learnt position bias."""

    def __init__(self) -> None:
        super().__init__()
        self.patch = nn.Conv2d(3, 16, 2, stride=2)
        self.norm, self.qkv, self.out = nn.LayerNorm(16), nn.Linear(16, 48), nn.Linear(16, 16)
        self.bias, self.head = nn.Parameter(torch.empty(4, 64, 64)), nn.Linear(16, 3)

    def forward(self, image: Tensor) -> Tensor:
        x = self.patch(image).permute(0, 2, 3, 1)
        _, h, w, _ = x.shape
        rows, columns = (h + 7) // 8, (w + 7) // 8
        y = F.pad(self.norm(x), (0, 0, 0, columns * 8 - w, 0, rows * 8 - h)).roll((-4, -4), (1, 2))
        windows = y.view(rows, 8, columns, 8, 16).transpose(1, 2).reshape(-1, 64, 16)
        q, k, v = self.qkv(windows).view(-1, 64, 3, 4, 4).permute(2, 0, 3, 1, 4).unbind(0)
        scores = q @ k.transpose(2, 3) * 0.9 + 8 * self.bias  # [windows, 4, 64, 64]
        y = self.out((scores.softmax(-1) @ v).transpose(1, 2).reshape(-1, 64, 16))
        y = y.view(rows, columns, 8, 8, 16).transpose(1, 2).reshape(1, rows * 8, columns * 8, 16)
        return self.head(x + y.roll((4, 4), (1, 2))[:, :h, :w])


class ConformerShift(nn.Module):
    """Speech encoder whose relative positions are aligned by padding and reshaping the scores."""

    def __init__(self) -> None:
        super().__init__()
        self.subsample = nn.Conv1d(16, 32, 3, stride=2, padding=1)
        self.qkv, self.position, self.out = nn.Linear(32, 96), nn.Linear(32, 32), nn.Linear(32, 32)
        self.depthwise = nn.Conv1d(32, 32, 7, padding=3, groups=32)
        self.register_buffer("rates", 0.6 ** torch.arange(16.0))

    def forward(self, mel: Tensor) -> Tensor:
        x = self.subsample(mel).transpose(1, 2)
        b, t, _ = x.shape
        q, k, v = self.qkv(x).view(b, t, 3, 4, 8).permute(2, 0, 3, 1, 4).unbind(0)
        angle = torch.arange(t - 1, -t, -1).float()[:, None] * self.rates
        table = self.position(torch.cat([angle.sin(), angle.cos()], 1)).view(1, -1, 4, 8)
        relative = F.pad(q @ table.permute(0, 2, 3, 1), (1, 0))  # [b, 4, t, 2t]
        relative = relative.view(b, 4, -1, t)[:, :, 1:].reshape(b, 4, t, -1)[..., :t]
        weights = ((q @ k.transpose(2, 3) + relative) * 0.5).softmax(-1)
        x = x + self.out((weights @ v).transpose(1, 2).reshape(b, t, 32))
        return F.silu(self.depthwise(x.transpose(1, 2)))


class TriangleAttention(nn.Module):
    """Protein folding: each row of a pair table attends along itself, biased by the table."""

    def __init__(self) -> None:
        super().__init__()
        self.left, self.right, self.norm = nn.Linear(8, 16), nn.Linear(8, 16), nn.LayerNorm(16)
        self.qkv, self.bias = nn.Linear(16, 48), nn.Linear(16, 4)
        self.gate, self.out = nn.Linear(16, 16), nn.Linear(16, 4)

    def forward(self, residues: Tensor) -> Tensor:
        n = residues.shape[0]
        pair = self.norm(self.left(residues)[:, None] + self.right(residues)[None])
        q, k, v = self.qkv(pair).view(n, n, 3, 4, 4).permute(2, 0, 3, 1, 4).unbind(0)
        scores = q @ k.transpose(2, 3) + self.bias(pair).permute(2, 0, 1)  # [n, 4, n, n]
        mixed = (scores.softmax(-1) @ v).transpose(1, 2).reshape(n, n, 16)
        return self.out(mixed * self.gate(pair).sigmoid())


class LateInteraction(nn.Module):
    """Retrieval: each query token takes its best match in each passage."""

    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(512, 16)

    def forward(self, queries: Tensor, passages: Tensor) -> Tensor:
        q, p = (F.normalize(self.embed(ids), dim=2) for ids in (queries, passages))
        similarity = torch.einsum("qic,pjc->qpij", q, p)
        return similarity.masked_fill((passages < 32)[None, :, None], -9999.0).amax(3).sum(2)


class TransducerJoint(nn.Module):
    """Speech recognition: a distribution over tokens for each pair of frame and label."""

    def __init__(self) -> None:
        super().__init__()
        self.encode, self.predict = nn.Linear(16, 16), nn.Embedding(256, 16)
        self.joint = nn.Linear(16, 256)

    def forward(self, frames: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        hidden = torch.tanh(self.encode(frames)[:, :, None] + self.predict(labels)[:, None])
        logprobs = (3 * self.joint(hidden)).log_softmax(3)  # [b, frames, labels, 256]
        wanted = labels[:, None, :, None].expand(-1, frames.shape[1], -1, -1)
        return logprobs[..., 0], logprobs.gather(3, wanted).squeeze(3)
