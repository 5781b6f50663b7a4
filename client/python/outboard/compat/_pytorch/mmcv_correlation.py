"""Stands in for the correlation in mmcv._ext, which writes into the tensors that it is given."""

import torch

from outboard.compat._pytorch import correlation

__all__ = ["correlation_backward", "correlation_forward"]

_SIZES = [
    name + axis
    for name in ("k", "patch", "pad", "dilation", "dilation_patch", "d")
    for axis in "HW"
]


def _in_order(sizes: tuple[int, ...], named: dict[str, int]) -> list[int]:
    return [*sizes, *(named[name] for name in _SIZES[len(sizes) :])]


def correlation_forward(
    input1: torch.Tensor, input2: torch.Tensor, output: torch.Tensor, *sizes: int, **named: int
) -> None:
    output.copy_(correlation.forward(input1, input2, *_in_order(sizes, named)))


def correlation_backward(
    grad_output: torch.Tensor,
    input1: torch.Tensor,
    input2: torch.Tensor,
    grad_input1: torch.Tensor,
    grad_input2: torch.Tensor,
    *sizes: int,
    **named: int,
) -> None:
    first, second = correlation.backward(input1, input2, grad_output, *_in_order(sizes, named))
    grad_input1.copy_(first)
    grad_input2.copy_(second)
