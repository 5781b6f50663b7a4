"""Small tensors that are made once for each device."""

import functools
from collections.abc import Callable, Hashable
from typing import Any

import torch
from numpy.typing import NDArray

from outboard._adapters.torch import graphs

Make = Callable[..., NDArray[Any]]


@functools.lru_cache(maxsize=64)
def _cached(device: torch.device, make: Make, *arguments: Hashable) -> torch.Tensor:
    with torch.inference_mode(False):  # A later backward pass may have to keep it.
        return torch.tensor(make(*arguments), device=device)


def on(device: torch.device, make: Make, *arguments: Hashable) -> torch.Tensor:
    """Holds `make(*arguments)`. Nobody may change it."""
    if device.type == "cuda" and graphs.is_capturing(device):
        return graphs.constant_tensor(make(*arguments), device)
    return _cached(device, make, *arguments)
