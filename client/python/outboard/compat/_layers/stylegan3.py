"""Replaces StyleGAN3's modulated convolution, and the layer around it."""

import math
from typing import Any

import torch

import outboard.torch as ops
from outboard.compat._layers import serving
from outboard.compat._layers.serving import Scope

# The original keeps each image's own weights for its backward pass: twice in float32, and once as
# the convolution takes them.
_BYTES_OF_A_WEIGHT = 8


def _with_unit_power(tensor: torch.Tensor, axes: tuple[int, ...]) -> torch.Tensor:
    return tensor * tensor.square().mean(axes, keepdim=True).rsqrt()


def _convolved(
    x: Any, w: Any, styles: Any, demodulate: bool, padding: Any, input_gain: Any, may_keep_y: bool
) -> Any:
    if demodulate:
        w, styles = _with_unit_power(w, (1, 2, 3)), _with_unit_power(styles, (0, 1))
    # Keeping y spares a convolution. It is kept where it takes less than the original's weights.
    plane_bytes = x.shape[2] * x.shape[3] * x.element_size()
    is_small = plane_bytes <= math.prod(w.shape[1:]) * (_BYTES_OF_A_WEIGHT + x.element_size())
    return ops.modulated_conv2d(
        x,
        w,
        serving.like(styles, w),
        padding=padding,
        demodulate=demodulate,
        input_gain=serving.like(input_gain, w),
        keep_y=may_keep_y and demodulate and is_small,
        channels_last=False,  # As filtered_lrelu's kernels want it.
        **serving.cudnn_options(),
    )


def modulated_conv2d(
    _scope: Scope,
    x: Any,
    w: Any,
    s: Any,
    demodulate: bool = True,
    padding: Any = 0,
    input_gain: Any = None,
) -> Any:
    """Its callers may change the result in place, so that is not kept for the gradient."""
    if not (serving.is_served(x) and serving.suits(w, x.dtype) and (w.ndim, s.ndim) == (4, 2)):
        return NotImplemented
    if type(padding) is not int or padding < 0 or not serving.is_constant(input_gain):
        return NotImplemented
    return _convolved(x, w, s, demodulate, padding, input_gain, may_keep_y=False)


def _mean_square(x: torch.Tensor) -> torch.Tensor:
    """In one pass over x."""
    norms: torch.Tensor = torch.linalg.vector_norm(x.detach(), dim=3, dtype=torch.float32)
    return norms.square().mean() / x.shape[3]


def synthesis_layer(
    scope: Scope,
    layer: Any,
    x: Any,
    w: Any,
    noise_mode: str = "random",
    force_fp32: bool = False,
    update_emas: bool = False,
) -> Any:
    if not serving.is_served(x) or x.dtype == torch.float64:
        return NotImplemented
    dtype = torch.float16 if layer.use_fp16 and x.is_cuda and not force_fp32 else torch.float32
    filtering, weight, power = scope.names["filtered_lrelu"], layer.weight, layer.magnitude_ema
    if not (
        serving.suits(weight, dtype)
        and serving.is_constant(power)
        and noise_mode in ("random", "const", "none")
        and x.shape[1:] == (layer.in_channels, *layer.in_size[::-1])
        and w.shape == (x.shape[0], layer.w_dim)
    ):
        return NotImplemented

    if update_emas:
        power.copy_(torch.lerp(_mean_square(x), power, layer.magnitude_ema_beta))
    input_gain, styles, is_last = power.rsqrt(), layer.affine(w), layer.is_torgb
    if is_last:
        styles = styles / math.sqrt(layer.in_channels * layer.conv_kernel**2)
    x = _convolved(
        x.to(dtype), weight, styles, not is_last, layer.conv_kernel - 1, input_gain, True
    )
    return filtering.filtered_lrelu(
        x,
        layer.up_filter,
        layer.down_filter,
        layer.bias.to(dtype),
        layer.up_factor,
        layer.down_factor,
        layer.padding,
        *((1, 1) if is_last else (math.sqrt(2), 0.2)),
        layer.conv_clamp,
    )
