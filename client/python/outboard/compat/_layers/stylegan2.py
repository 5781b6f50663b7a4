"""Replaces StyleGAN2's layers, as StyleGAN2-ADA-PyTorch and StyleGAN3 have them.

Each layer has a test that says whether we take it, and a function that runs it in one call. Blocks
use those directly, to choose the layout between their layers, and networks to bring the styles.
"""

from typing import Any

import torch

import outboard.torch as ops
from outboard.compat._layers import serving
from outboard.compat._layers.serving import Scope

NOISE_MODES = "random", "const", "none"


def takes_layer(scope: Scope, layer: Any, dtype: torch.dtype) -> bool:
    """For each of the three kinds. ToRGBLayer has no activation and no filter."""
    is_last = scope.definition.name.startswith("ToRGB")
    return (
        serving.suits(layer.weight, dtype)
        and serving.has_known_activation(scope, "linear" if is_last else layer.activation)
        and (is_last or serving.is_constant(layer.resample_filter))
    )


def _activation(layer: Any, gain: float) -> dict[str, Any]:
    clamp = None if layer.conv_clamp is None else layer.conv_clamp * gain
    return {"act": layer.activation, "gain": layer.act_gain * gain, "clamp": clamp}


def _is_channels_last(x: torch.Tensor) -> bool:
    return x.stride(1) == 1 and not x.is_contiguous()


def run_conv2d_layer(layer: Any, x: Any, gain: float, channels_last: bool) -> Any:
    bias, up, down = layer.bias, layer.up, layer.down
    weight, _ = serving.kept(layer.weight, None, x, bias)
    weight_gain, activation = layer.weight_gain, _activation(layer, gain)
    if bias is None and layer.activation == "linear" and layer.conv_clamp is None:
        # A skip connection then needs no pass after its convolution.
        weight_gain, activation = weight_gain * activation["gain"], {}
    return ops.conv2d_resample(
        x,
        weight,
        layer.resample_filter if up > 1 or down > 1 else None,
        up,
        down,
        layer.padding,
        flip_weight=up == 1,
        b=serving.like(bias, weight),
        weight_gain=weight_gain,
        channels_last=channels_last,
        **activation,
        **serving.cudnn_options(),
    )


def _noise(layer: Any, x: torch.Tensor, mode: str) -> torch.Tensor | None:
    if not layer.use_noise or mode == "none":
        return None
    size = x.shape[0], 1, layer.resolution, layer.resolution
    field = layer.noise_const if mode == "const" else torch.randn(size, device=x.device)
    return field * layer.noise_strength  # type: ignore[no-any-return]


def run_synthesis_layer(
    layer: Any, x: Any, styles: Any, noise_mode: str, gain: float, channels_last: bool
) -> Any:
    up, noise = layer.up, _noise(layer, x, noise_mode)
    weight, bias = serving.kept(layer.weight, layer.bias, x, styles, noise)
    return ops.modulated_conv2d(
        x,
        weight,
        serving.like(styles, weight),
        serving.like(noise, weight),
        bias,
        up=up,
        padding=layer.padding,
        f=layer.resample_filter if up > 1 else None,
        flip_weight=up == 1,
        channels_last=channels_last,
        **_activation(layer, gain),
        **serving.cudnn_options(),
    )


def run_to_rgb_layer(layer: Any, x: Any, styles: Any, channels_last: bool) -> Any:
    weight, bias = serving.kept(layer.weight, layer.bias, x, styles)
    return ops.modulated_conv2d(
        x,
        weight,
        serving.like(styles, weight),
        b=bias,
        demodulate=False,
        clamp=layer.conv_clamp,
        weight_gain=layer.weight_gain,
        channels_last=channels_last,
        **serving.cudnn_options(),
    )


def conv2d_layer(scope: Scope, layer: Any, x: Any, gain: float = 1) -> Any:
    if not (serving.is_served(x) and takes_layer(scope, layer, x.dtype)):
        return NotImplemented
    return run_conv2d_layer(layer, x, gain, _is_channels_last(x))


def fits_synthesis_layer(layer: Any, shape: tuple[int, ...]) -> bool:
    """Otherwise the original says what is wrong."""
    side = layer.resolution // layer.up
    return shape[1:] == (layer.weight.shape[1], side, side)


def synthesis_layer(
    scope: Scope,
    layer: Any,
    x: Any,
    w: Any,
    noise_mode: str = "random",
    fused_modconv: bool = True,
    gain: float = 1,
) -> Any:
    """With `fused_modconv`, the original's result can be planar whatever x is."""
    if not (serving.is_served(x) and takes_layer(scope, layer, x.dtype)):
        return NotImplemented
    if noise_mode not in NOISE_MODES or not fits_synthesis_layer(layer, x.shape):
        return NotImplemented
    channels_last = _is_channels_last(x) and not fused_modconv
    return run_synthesis_layer(layer, x, layer.affine(w), noise_mode, gain, channels_last)


def to_rgb_layer(scope: Scope, layer: Any, x: Any, w: Any, fused_modconv: bool = True) -> Any:
    if not (serving.is_served(x) and takes_layer(scope, layer, x.dtype)):
        return NotImplemented
    channels_last = _is_channels_last(x) and not fused_modconv
    return run_to_rgb_layer(layer, x, layer.affine(w), channels_last)


def modulated_conv2d(
    _scope: Scope,
    x: Any,
    weight: Any,
    styles: Any,
    noise: Any = None,
    up: int = 1,
    down: int = 1,
    padding: Any = 0,
    resample_filter: Any = None,
    demodulate: bool = True,
    flip_weight: bool = True,
    fused_modconv: bool = True,
) -> Any:
    """Its callers may change the result in place, so that is not kept for the gradient."""
    if not (serving.is_served(x) and serving.suits(weight, x.dtype)):
        return NotImplemented
    if not serving.is_constant(resample_filter):
        return NotImplemented
    return ops.modulated_conv2d(
        x,
        serving.kept(weight, None, x, styles, noise)[0],
        serving.like(styles, weight),
        serving.like(noise, weight),
        up=up,
        down=down,
        padding=padding,
        f=resample_filter,
        demodulate=demodulate,
        flip_weight=flip_weight,
        channels_last=_is_channels_last(x) and not fused_modconv,
        **serving.cudnn_options(),
    )
