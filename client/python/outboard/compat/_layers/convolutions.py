"""Replaces conv2d_gradfix and conv2d_resample, for the layers that a fork has changed.

PyTorch's own convolution is as fast, but its second derivative is not.
"""

from typing import Any

import torch

import outboard.torch as ops
from outboard._ops.filters import downsampling_pads, upsampling_pads
from outboard.compat._layers import serving
from outboard.compat._layers.serving import Scope


def _pair(value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, (list, tuple)) else (value, value)


def _takes(scope: Scope, x: Any, w: Any, b: Any, stride: Any, groups: int, dilation: Any) -> bool:
    """A convolution in groups mostly has weights for each image, which are not worth packing."""
    return bool(
        scope.names["enabled"]
        and serving.is_served(x)
        and serving.suits(w, x.dtype)
        and (w.ndim, w.dtype) == (4, x.dtype)
        and (b is None or b.dtype == x.dtype)
        and len(set(_pair(stride))) == 1
        and (groups, _pair(dilation)) == (1, (1, 1))
    )


def _are_pads(pads: tuple[Any, ...]) -> bool:
    return len(pads) == 2 and all(type(pad) is int and pad >= 0 for pad in pads)


def conv2d(
    scope: Scope,
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Any:
    if not _takes(scope, input, weight, bias, stride, groups, dilation):
        return NotImplemented
    if not _are_pads(pads := _pair(padding)):
        return NotImplemented
    down = _pair(stride)[0]
    added = downsampling_pads(1, down)
    pads = tuple(pad - own for pad in reversed(pads) for own in added)
    options = serving.cudnn_options()
    return ops.conv2d_resample(input, weight, None, 1, down, pads, b=bias, **options)


def conv_transpose2d(
    scope: Scope,
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
) -> Any:
    if not _takes(scope, input, weight, bias, stride, groups, dilation):
        return NotImplemented
    if not _are_pads(crops := _pair(padding)) or _pair(output_padding) != (0, 0):
        return NotImplemented
    up = _pair(stride)[0]
    across, down = (
        padding_of_transposed(-crop, -crop, size, 1, up)
        for crop, size in zip(crops[::-1], weight.shape[:1:-1], strict=True)
    )
    return ops.conv2d_resample(
        input,
        weight.transpose(0, 1),
        up=up,
        padding=across + down,
        flip_weight=False,
        b=bias,
        weight_gain=1 / up**2,
        **serving.cudnn_options(),
    )


def padding_of_transposed(
    before: int, after: int, size: int, taps: int, up: int
) -> tuple[int, int]:
    """Ours along one axis, for a transposed convolution whose result is padded and filtered."""
    own_before, own_after = upsampling_pads(taps, up)
    return before + size - 1 - own_before, after + size - up - own_after


def conv2d_resample(
    _scope: Scope,
    x: Any,
    w: Any,
    f: Any = None,
    up: int = 1,
    down: int = 1,
    padding: Any = 0,
    groups: int = 1,
    flip_weight: bool = True,
    flip_filter: bool = False,
) -> Any:
    if not (serving.is_served(x) and serving.suits(w, x.dtype) and w.dtype == x.dtype):
        return NotImplemented
    if groups != 1 or not (f is None or (isinstance(f, torch.Tensor) and serving.is_constant(f))):
        return NotImplemented
    geometry = up, down, padding, groups, flip_weight, flip_filter
    return ops.conv2d_resample(x, w, f, *geometry, **serving.cudnn_options())
