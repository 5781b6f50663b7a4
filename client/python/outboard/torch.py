"""Outboard's operators for PyTorch tensors, differentiable twice."""

from typing import TYPE_CHECKING as _TYPE_CHECKING
from typing import Any as _Any

import torch as _torch

from outboard import _filters, _frameworks, _pytorch

if _TYPE_CHECKING:
    from outboard._operators import *  # noqa: F403

_signatures = _frameworks.operators_for("torch", _pytorch.apply)
globals().update(_frameworks.functions_of(_signatures))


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


__all__ = ["setup_filter"]
__all__ += _frameworks.functions_of(_signatures)
