"""Outboard's operators for PyTorch tensors, with derivatives."""

from typing import TYPE_CHECKING as _TYPE_CHECKING
from typing import Any as _Any

import torch as _torch

from outboard._adapters.torch.calls import apply as _apply
from outboard._adapters.torch.functions import bound as _bound
from outboard._adapters.torch.shared import constant as _constant
from outboard._core.former_names import answer_to_former_names as _answer_to_former_names
from outboard._ops import signatures as _signatures
from outboard._ops.filters import make_filter as _make_filter

if _TYPE_CHECKING:
    from outboard._ops.signatures import *  # noqa: F403
globals().update(_signatures.functions_for(_apply, __name__, _bound))
_answer_to_former_names(__name__)


def setup_filter(
    f: _Any,
    device: _torch.device | str | None = "cpu",
    normalize: bool = True,
    flip_filter: bool = False,
    gain: float = 1,
    separable: bool | None = None,
) -> _torch.Tensor:
    """Prepares a filter as `outboard.setup_filter` does, but as a float32 tensor on `device`."""
    taps = _make_filter(
        _constant("f", f), normalize, flip_filter, _constant("gain", gain), separable
    )
    return _torch.as_tensor(taps, device=device)


__all__ = ["setup_filter"]
__all__ += _signatures.__all__
