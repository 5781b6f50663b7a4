"""Stands in for deformable attention in mmcv._ext."""

import torch

from outboard.compat._pytorch import attention_extension
from outboard.compat._pytorch.attention_extension import ms_deform_attn_forward

__all__ = ["ms_deform_attn_backward", "ms_deform_attn_forward"]


def ms_deform_attn_backward(
    value: torch.Tensor,
    spatial_shapes: torch.Tensor,
    level_start_index: torch.Tensor,
    locations: torch.Tensor,
    weights: torch.Tensor,
    grad_output: torch.Tensor,
    grad_value: torch.Tensor,
    grad_locations: torch.Tensor,
    grad_weights: torch.Tensor,
    im2col_step: int,
) -> None:
    found = attention_extension.ms_deform_attn_backward(
        value, spatial_shapes, level_start_index, locations, weights, grad_output, im2col_step
    )
    for target, gradient in zip((grad_value, grad_locations, grad_weights), found, strict=True):
        target.copy_(gradient)
