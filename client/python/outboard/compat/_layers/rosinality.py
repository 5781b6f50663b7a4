"""Replaces the layers of stylegan2-pytorch's model.py.

Their results are planar, because the models go on to `view` them.
"""

import math
from typing import Any

import torch

import outboard.torch as ops
from outboard._adapters.torch import private
from outboard._ops.filters import downsampling_pads
from outboard.compat._layers import dense, serving
from outboard.compat._layers.convolutions import padding_of_transposed
from outboard.compat._layers.serving import Scope

_FACTOR = 2  # Of all resampling.


def _suits(x: Any, weight: Any) -> bool:
    return serving.is_served(x) and serving.suits(weight, x.dtype) and weight.dtype == x.dtype


def _is_usual_blur(blur: Any) -> bool:
    return bool(
        serving.scope_of(blur, "Blur")
        and serving.is_constant(kernel := blur.kernel)
        and kernel.shape[0] == kernel.shape[-1]
        and len(blur.pad) == 2
    )


def _downsampling(blur: Any) -> dict[str, Any]:
    own = downsampling_pads(len(blur.kernel), _FACTOR)
    pads = blur.pad[0] - own[0], blur.pad[1] - own[1]
    return {"f": blur.kernel, "down": _FACTOR, "padding": pads * 2}


def _activation(activate: Any, gain: float = 1) -> dict[str, Any]:
    slope, scale = activate.negative_slope, activate.scale * gain
    return {"b": activate.bias, "act": "lrelu", "alpha": slope, "gain": scale}


def equal_linear(_scope: Scope, layer: Any, input: Any) -> Any:
    weight, bias = layer.weight, layer.bias
    if not dense.takes(input, weight, bias):
        return NotImplemented
    return dense.run(input, weight, bias, layer.scale, layer.lr_mul, bool(layer.activation))


# The generator.


def _takes_modulated(conv: Any, x: Any) -> bool:
    resamples = conv.upsample or conv.downsample
    return (
        _suits(x, conv.weight)
        and x.shape[1] == conv.weight.shape[2]
        and (not resamples or _is_usual_blur(conv.blur))
    )


def _result_side(conv: Any, side: int) -> int:
    size = conv.weight.shape[-1]
    if not (conv.upsample or conv.downsample):
        return int(side + 2 * conv.padding - size + 1)
    blurred = sum(conv.blur.pad) - len(conv.blur.kernel) + 1
    if conv.upsample:
        return int((side - 1) * _FACTOR + size + blurred)
    return int((side + blurred - size) // _FACTOR + 1)


def _styles(conv: Any, x: Any, style: Any) -> Any:
    return conv.modulation(style).reshape(x.shape[:2])


def _modulated(conv: Any, x: Any, styles: Any, b: Any = None, **options: Any) -> Any:
    weight, b = serving.kept(conv.weight.squeeze(0), b, x, styles, options.get("noise"))
    if conv.upsample:
        kernel, (before, after) = conv.blur.kernel, conv.blur.pad
        pads = padding_of_transposed(before, after, weight.shape[-1], len(kernel), _FACTOR)
        # The blur's kernel already makes up for the zeros between the samples, as ours would.
        options |= {"f": kernel / _FACTOR**2, "up": _FACTOR, "padding": pads * 2}
    else:
        options |= _downsampling(conv.blur) if conv.downsample else {"padding": conv.padding}
    return ops.modulated_conv2d(
        x,
        weight,
        styles,
        b=b,
        demodulate=conv.demodulate,
        flip_weight=not conv.upsample,
        weight_gain=conv.scale,
        channels_last=False,
        **options,
        **serving.cudnn_options(),
    )


def modulated_conv2d(_scope: Scope, conv: Any, input: Any, style: Any) -> Any:
    if not _takes_modulated(conv, input):
        return NotImplemented
    return _modulated(conv, input, _styles(conv, input, style))


def styled_conv(_scope: Scope, layer: Any, input: Any, style: Any, noise: Any = None) -> Any:
    conv = layer.conv
    if not (
        serving.scope_of(conv, "ModulatedConv2d")
        and serving.scope_of(layer.noise, "NoiseInjection")
        and serving.scope_of(layer.activate, "FusedLeakyReLU")
        and _takes_modulated(conv, input)
    ):
        return NotImplemented
    size = len(input), 1, *[_result_side(conv, side) for side in input.shape[2:]]
    if noise is not None and not (_suits(noise, conv.weight) and noise.shape[1:] == size[1:]):
        return NotImplemented
    if noise is not None and len(noise) not in (1, len(input)):
        return NotImplemented
    styles = _styles(conv, input, style)
    field = input.new_empty(size).normal_() if noise is None else noise
    options = _activation(layer.activate)
    return _modulated(conv, input, styles, noise=field * layer.noise.weight, **options)


def to_rgb(_scope: Scope, layer: Any, input: Any, style: Any, skip: Any = None) -> Any:
    conv, bias = layer.conv, layer.bias
    if not (serving.scope_of(conv, "ModulatedConv2d") and _takes_modulated(conv, input)):
        return NotImplemented
    if bias.shape != (1, conv.weight.shape[1], 1, 1):
        return NotImplemented
    colours = _modulated(conv, input, _styles(conv, input, style), b=bias.reshape(-1))
    return colours if skip is None else colours + layer.upsample(skip)


# The discriminator.


def _convolved(conv: Any, x: Any, channels_last: bool = False, **options: Any) -> Any:
    options = {"padding": conv.padding, "b": conv.bias, "weight_gain": conv.scale} | options
    weight, _ = serving.kept(conv.weight, None, x, options["b"])
    return ops.conv2d_resample(
        x, weight, channels_last=channels_last, **options, **serving.cudnn_options()
    )


def _is_unstrided(conv: Any) -> bool:
    return conv.stride == 1 and type(conv.padding) is int and conv.padding >= 0


def equal_conv2d(_scope: Scope, conv: Any, input: Any) -> Any:
    if not (_suits(input, conv.weight) and _is_unstrided(conv)):
        return NotImplemented
    return _convolved(conv, input)


def _as_one_call(layer: Any, x: Any, gain: float) -> tuple[Any, dict[str, Any]] | None:
    """For a sequence of perhaps a blur, a convolution, and perhaps an activation."""
    is_sequence = getattr(type(layer), "forward", None) is torch.nn.Sequential.forward
    if not is_sequence or "forward" in vars(layer) or private.is_call_observed(layer):
        return None
    parts = list(layer)
    blur = parts.pop(0) if parts and _is_usual_blur(parts[0]) else None
    activate = parts.pop() if parts and serving.scope_of(parts[-1], "FusedLeakyReLU") else None
    if len(parts) != 1 or not serving.scope_of(conv := parts[0], "EqualConv2d"):
        return None
    is_usual = _is_unstrided(conv) if blur is None else (conv.stride, conv.padding) == (_FACTOR, 0)
    if not (is_usual and conv.bias is None and _suits(x, conv.weight)):
        return None
    options = (
        {"weight_gain": conv.scale * gain} if activate is None else _activation(activate, gain)
    )
    return conv, options | ({} if blur is None else _downsampling(blur))


def residual_block(_scope: Scope, block: Any, input: Any) -> Any:
    gain = math.sqrt(0.5)
    first = _as_one_call(block.conv1, input, 1)
    second = _as_one_call(block.conv2, input, gain)
    skip = _as_one_call(block.skip, input, gain)
    if not (first and second and skip):
        return NotImplemented
    within = serving.prefers_channels_last(input, input.dtype)
    x = _convolved(first[0], input, within, **first[1])
    return _convolved(second[0], x, **second[1]) + _convolved(skip[0], input, **skip[1])
