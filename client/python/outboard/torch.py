"""Outboard's operators for PyTorch tensors, differentiable twice."""

from typing import Any as _Any

import torch as _torch

from outboard import _filters, _pytorch
from outboard._operators import Operators as _Operators

_operators = _Operators(_pytorch.apply)
bias_act = _operators.bias_act
upfirdn2d = _operators.upfirdn2d
filter2d = _operators.filter2d
upsample2d = _operators.upsample2d
downsample2d = _operators.downsample2d
filtered_lrelu = _operators.filtered_lrelu
resample = _operators.resample
grid_sample = _operators.grid_sample


def setup_filter(
    f: _Any,
    device: _torch.device | str | None = "cpu",
    normalize: bool = True,
    flip_filter: bool = False,
    gain: float = 1,
    separable: bool | None = None,
) -> _torch.Tensor:
    """`outboard.setup_filter`, as a float32 tensor on `device`."""
    taps = _filters.make_filter(f, normalize, flip_filter, gain, separable)
    return _torch.as_tensor(taps, device=device)


__all__ = [
    "bias_act",
    "downsample2d",
    "filter2d",
    "filtered_lrelu",
    "grid_sample",
    "resample",
    "setup_filter",
    "upfirdn2d",
    "upsample2d",
]
