"""Stands in for the extension of spatial-correlation-sampler, whose arguments mmcv's has too."""

from typing import Any

import torch

import outboard.torch
from outboard._adapters.torch.calls import apply
from outboard._core.call import Call

__all__ = ["backward", "forward"]

# In the extension's order, where each has a height and then a width.
_ATTRIBUTES = "kernel_size", "patch_size", "padding", "dilation", "dilation_patch", "stride"


def _attributes(sizes: tuple[int, ...]) -> dict[str, Any]:
    pairs = zip(sizes[::2], sizes[1::2], strict=True)
    return dict(zip(_ATTRIBUTES, pairs, strict=True))


def gradients(
    a: torch.Tensor, b: torch.Tensor, dy: torch.Tensor, **attributes: Any
) -> tuple[torch.Tensor, ...]:
    return apply(Call("correlation_grad", attributes, {"a": a, "b": b, "dy": dy}, ("da", "db")))


def forward(input1: torch.Tensor, input2: torch.Tensor, *sizes: int) -> torch.Tensor:
    return outboard.torch.correlation(input1, input2, **_attributes(sizes))


def backward(
    input1: torch.Tensor, input2: torch.Tensor, grad_output: torch.Tensor, *sizes: int
) -> list[torch.Tensor]:
    return list(gradients(input1, input2, grad_output, **_attributes(sizes)))
