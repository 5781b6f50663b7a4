"""Stands in for MultiScaleDeformableAttention and groundingdino._C.

`im2col_step` only says into which parts the extensions cut a batch.
"""

import torch

import outboard.torch as ops
from outboard._adapters.torch.calls import apply
from outboard._core.call import Call
from outboard._ops.attention import GRADIENTS, INPUTS

__all__ = ["ms_deform_attn_backward", "ms_deform_attn_forward"]


def ms_deform_attn_forward(
    value: torch.Tensor,
    spatial_shapes: torch.Tensor,
    level_start_index: torch.Tensor,
    locations: torch.Tensor,
    weights: torch.Tensor,
    im2col_step: int,
) -> torch.Tensor:
    return ops.ms_deform_attn(value, spatial_shapes, level_start_index, locations, weights)


def ms_deform_attn_backward(
    value: torch.Tensor,
    spatial_shapes: torch.Tensor,
    level_start_index: torch.Tensor,
    locations: torch.Tensor,
    weights: torch.Tensor,
    grad_output: torch.Tensor,
    im2col_step: int,
) -> list[torch.Tensor]:
    tensors = value, spatial_shapes, level_start_index, locations, weights, grad_output
    inputs = dict(zip((*INPUTS, "dy"), tensors, strict=True))
    attributes = {"deterministic": False}  # The adapter raises it when PyTorch asks.
    return list(apply(Call("ms_deform_attn_grad", attributes, inputs, tuple(GRADIENTS.values()))))
