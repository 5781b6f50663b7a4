"""Replaces the augmentation of StyleGAN2-ADA, where it changes only geometry and colours.

The host needs the random numbers in any case, because they decide the padding. So it also makes
the transformations of them, in place of hundreds of tiny kernels. They are drawn on a stream of
their own, so that the host stays ahead of the networks' work.
"""

import contextlib
import functools
import math
from typing import Any

import numpy as np
import torch
from torch.nn import functional
from torch.utils.weak import WeakTensorKeyDictionary

import outboard.torch as ops
from outboard.compat._layers import serving
from outboard.compat._layers.augmentation_choices import (
    CHROMA,
    GEOMETRY,
    TONE,
    Array,
    Choices,
    Draw,
)
from outboard.compat._layers.serving import Scope
from outboard.compat._layers.watched_number import WatchedNumber

# A call with a new shape has to be planned while the GPU waits. So the padded images grow in steps,
# of this share of a side.
_STEP = 1 / 4
_ROUNDING = 1e-9  # A quarter turn leaves less in a length that should be whole.


# By each pipeline's p. On the pipeline itself, they would go into snapshots.
_watched: Any = WeakTensorKeyDictionary()


@functools.cache
def _stream_aside(device: torch.device) -> Any:
    return torch.cuda.Stream(device, priority=-1)  # type: ignore[no-untyped-call]


def _drawn(pipe: Any, draws: list[Draw], images: torch.Tensor) -> Choices:
    batch = len(images)
    sizes = [size for draw in draws for size in (draw.amounts * batch, batch)]
    with (
        torch.cuda.stream(_stream_aside(images.device))
        if images.is_cuda
        else contextlib.nullcontext()
    ):
        pieces = torch.split(numbers := images.new_empty(sum(sizes)), sizes)
        for draw, amounts, chances in zip(draws, pieces[::2], pieces[1::2], strict=True):
            (amounts.normal_ if draw.is_normal else amounts.uniform_)()
            chances.uniform_()
        on_host = numbers.cpu().numpy()
    p = _watched.setdefault(pipe.p, WatchedNumber("the augmentation's p")).read(pipe.p)
    return Choices(pipe, draws, on_host, np.float32(p), batch)


def _uploaded(values: Array, like: torch.Tensor) -> torch.Tensor:
    """A copy from memory that is not pinned may wait for the GPU."""
    tensor = torch.from_numpy(values)
    return tensor.pin_memory().to(like.device, non_blocking=True) if like.is_cuda else tensor


class _Axis:
    """How the sources are padded along one axis, so that every result lies within them.

    Attributes:
        mirrored: The pixels before and after, which are at most one reflection.
        used: The size with those.
        whole: The size with the zeros after them, up to the next step.
    """

    def __init__(self, size: int, centres: Array, reaches: Array, least: int) -> None:
        excesses = (reaches - centres).max(), (reaches + centres).max()
        needed = [math.ceil(excess - (size - 1) / 2 - _ROUNDING) + least for excess in excesses]
        self.mirrored = [min(max(pixels, 0), size - 1) for pixels in needed]
        self.used, unmoved, step = (
            size + sum(self.mirrored),
            size + 2 * least,
            math.ceil(size * _STEP),
        )
        self.whole = unmoved + math.ceil((self.used - unmoved) / step) * step
        self._size = size

    def normalised(self, frame: Array) -> Array:
        """From pixels to grid_sample's units, for steps of half a pixel in the upsampled source.

        Upsampling moves an image by a quarter of a pixel.
        """
        centre = 2 * (frame[2] + self.mirrored[0]) + self._size - 0.5 - self.whole
        return np.stack([part / self.whole for part in (frame[0], frame[1], centre)])


class _Cut(torch.autograd.Function):
    """Clears in place what upsampling spread into the added zeros. It is its own adjoint."""

    @staticmethod
    def forward(ctx: Any, images: torch.Tensor, height: int, width: int, taps: int) -> Any:
        ctx.sizes = height, width, taps
        ctx.mark_dirty(images)
        images[:, :, height : height + taps].zero_()
        images[:, :, :, width : width + taps].zero_()
        return images

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> Any:
        return _Cut.apply(gradient, *ctx.sizes), None, None, None  # type: ignore[no-untyped-call]


def _grid(frame: Array, width: int, height: int, like: torch.Tensor) -> torch.Tensor:
    right, down, centre = frame[:, :, None]
    columns, rows = (np.arange(1, size + 1) - size / 2 for size in (width, height))
    both = np.concatenate([right * columns + centre, down * rows], 1, dtype=np.complex64)
    points = _uploaded(both.view(np.float32), like).view(len(both), -1, 2)
    return points[:, None, :width] + points[:, width:, None]


def _warped(images: torch.Tensor, frame: Array, f: torch.Tensor) -> torch.Tensor:
    """Samples at twice the resolution, between two passes of the filter f."""
    (height, width), border = images.shape[2:], len(f) // 4

    def axis(size: int, parts: Array) -> _Axis:
        reaches = abs(parts[0]) * (width - 1) / 2 + abs(parts[1]) * (height - 1) / 2
        return _Axis(size, parts[2], reaches, 2 * border)

    x, y = axis(width, frame.real), axis(height, frame.imag)
    images = functional.pad(images.contiguous(), [*x.mirrored, *y.mirrored], "reflect")
    if has_zeros := (x.whole, y.whole) != (x.used, y.used):
        images = functional.pad(images, [0, x.whole - x.used, 0, y.whole - y.used])
    images = ops.upsample2d(images, f)
    if has_zeros:
        images = _Cut.apply(images, 2 * y.used, 2 * x.used, len(f))  # type: ignore[no-untyped-call]
    frame = x.normalised(frame.real) + 1j * y.normalised(frame.imag)
    grid = _grid(frame, 2 * (width + 2 * border), 2 * (height + 2 * border), images)
    images = ops.grid_sample(images, grid)
    return ops.downsample2d(images, f, padding=-2 * border, flip_filter=True)


def _recoloured(images: torch.Tensor, colours: Array) -> torch.Tensor:
    matrices, offsets = torch.split(_uploaded(colours, images), [images.shape[1], 1], 2)
    return torch.baddbmm(offsets, matrices, images.flatten(2)).view(images.shape)


def augment_pipe(_scope: Scope, pipe: Any, images: Any, debug_percentile: Any = None) -> Any:
    p, f = pipe.p, pipe.Hz_geom
    if not (serving.is_served(images) and serving.is_served(p, 0) and serving.is_served(f, 1)):
        return NotImplemented
    if {images.dtype, p.dtype, f.dtype, torch.get_default_dtype()} != {torch.float32}:
        return NotImplemented
    if debug_percentile is not None or pipe.imgfilter > 0 or pipe.noise > 0 or pipe.cutout > 0:
        return NotImplemented
    _, channels, height, width = images.shape
    geometric, colouring = (
        [draw for draw in draws if getattr(pipe, draw.name) > 0]
        for draws in (GEOMETRY, TONE + CHROMA if channels > 1 else TONE)
    )
    if p.requires_grad or f.requires_grad or (colouring and channels not in (1, 3)):
        return NotImplemented
    if not geometric:  # Then the original does not wait for the GPU.
        return NotImplemented

    choices = _drawn(pipe, geometric + colouring, images)
    images = _warped(images, choices.geometry(width, height), f)
    return _recoloured(images, choices.colours(channels)) if colouring else images
