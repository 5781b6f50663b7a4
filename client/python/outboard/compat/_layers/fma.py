"""Replaces `fma`, by which a fork's own modulated_conv2d demodulates and adds noise.

The scales' gradient is a dot product for each plane, so it needs no image of products.
"""

from typing import Any

import torch

from outboard.compat._layers import serving
from outboard.compat._layers.serving import Scope


class _ScaledPlanes(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Any, scales: Any, noise: Any) -> torch.Tensor:
        ctx.save_for_backward(x, scales)
        ctx.noise_shape = noise.shape
        return torch.addcmul(noise, x, scales)

    @staticmethod
    def backward(ctx: Any, dy: torch.Tensor) -> Any:
        (x, scales), (for_x, for_scales, for_noise) = ctx.saved_tensors, ctx.needs_input_grad
        planes = scales.numel()
        dots = dy.reshape(planes, 1, -1) @ x.view(planes, -1, 1) if for_scales else None
        return (
            dy * scales if for_x else None,
            None if dots is None else dots.view(scales.shape),
            dy.sum_to_size(ctx.noise_shape) if for_noise else None,
        )


def fma(_scope: Scope, a: Any, b: Any, c: Any) -> Any:
    if not (serving.is_served(a) and serving.is_served(b) and serving.is_served(c, None)):
        return NotImplemented
    if not a.is_contiguous() or not a.dtype == b.dtype == c.dtype or not a.is_floating_point():
        return NotImplemented
    noise_shapes = (len(a), 1, *a.shape[2:]), a.shape[2:]
    if b.shape != (*a.shape[:2], 1, 1) or c.shape not in noise_shapes:
        return NotImplemented
    return _ScaledPlanes.apply(a, b, c)  # type: ignore[no-untyped-call]
