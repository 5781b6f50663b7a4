"""Calls of ms_deform_attn like a detector's, and the composition that detectors fall back on."""

from typing import NamedTuple

import torch
from torch.nn import functional


class Problem(NamedTuple):
    batch: int
    levels: tuple  # Each one's height and width.
    heads: int = 8
    channels: int = 32
    points: int = 4
    queries: int | None = None  # At random places. By default the pixels are the queries.
    spread: float = 3  # The offsets' standard deviation, in pixels of each level.
    dtype: torch.dtype = torch.float32  # Beside 16 bits, locations and weights are float32.

    def inputs(self, device):
        shapes = torch.tensor(self.levels)
        sizes = shapes.prod(1)
        if self.queries is None:
            axes = [[(torch.arange(n) + 0.5) / n for n in level] for level in self.levels]
            centres = torch.cat([torch.cartesian_prod(*both) for both in axes]).flip(1)[None]
        else:
            centres = torch.rand(self.batch, self.queries, 2)
        samples = self.batch, centres.shape[1], self.heads, len(self.levels), self.points
        extents = shapes.flip(1)[:, None].to(device)
        offsets = self.spread * torch.randn(*samples, 2, device=device)
        pixels = centres.to(device)[:, :, None, None, None] * extents + offsets
        # Off the pixels' centres, where rounding would choose between two slopes.
        locations = ((pixels * 64).floor() + 0.5) / 64 / extents
        weights = torch.randn(samples, device=device).flatten(3).softmax(3).view(samples)
        value = torch.randn(self.batch, int(sizes.sum()), self.heads, self.channels, device=device)
        wide = torch.promote_types(self.dtype, torch.float32)
        tables = shapes.to(device), (sizes.cumsum(0) - sizes).to(device)
        return [value.to(self.dtype), *tables, locations.to(wide), weights.to(wide)]


def by_grid_sample(value, shapes, starts, locations, weights):
    """Tables on a GPU are waited for, so pass lists to time it."""
    batch, _, heads, channels = value.shape
    shapes, starts = (torch.as_tensor(table).tolist() for table in (shapes, starts))
    planes = value.permute(0, 2, 3, 1).flatten(0, 1)
    grids, weights = (t.transpose(1, 2).flatten(0, 1) for t in (2 * locations - 1, weights))
    y = 0
    for level, ((height, width), start) in enumerate(zip(shapes, starts, strict=True)):
        image = planes.narrow(2, start, height * width).unflatten(2, (height, width))
        samples = functional.grid_sample(
            image.to(grids.dtype), grids[:, :, level], align_corners=False
        )
        y = y + (samples * weights[:, None, :, level]).sum(3)
    return y.view(batch, heads * channels, -1).transpose(1, 2).to(value.dtype)


def with_gradients(function, inputs):
    """y, and the gradients for a cotangent that every type holds exactly."""
    inputs = [t.detach().requires_grad_(t.is_floating_point()) for t in inputs]
    y = function(*inputs)
    dy = (1 - torch.arange(y.numel(), device=y.device) ** 2 % 61 / 32).view(y.shape).to(y.dtype)
    return [y.detach(), *torch.autograd.grad(y, [t for t in inputs if t.requires_grad], dy)]
