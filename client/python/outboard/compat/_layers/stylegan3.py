"""Replaces StyleGAN3's generator: its modulated convolution, its layers, and the whole of them."""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

import outboard.torch as ops
from outboard.compat._layers import constants, dense, serving
from outboard.compat._layers.serving import Scope, Survey
from outboard.compat._layers.stylegan2 import NOISE_MODES

# The original keeps each image's own weights for its backward pass: twice in float32, and once as
# the convolution takes them.
_BYTES_OF_A_WEIGHT = 8
# The original brings w and the styles to unit power, which demodulation undoes. All that remains is
# that its 1e-8 is lost in rounding, whatever their magnitude. A large gain does the same for free.
_DROWNING_GAIN = 2.0**30


def _convolved(
    x: Any, w: Any, styles: Any, demodulate: bool, may_keep_y: bool, gain: float = 1, **options: Any
) -> Any:
    # Keeping y spares a convolution. It is kept where it takes less than the original's weights.
    plane_bytes = x.shape[2] * x.shape[3] * x.element_size()
    is_small = plane_bytes <= math.prod(w.shape[1:]) * (_BYTES_OF_A_WEIGHT + x.element_size())
    return ops.modulated_conv2d(
        x,
        w,
        serving.like(styles, w),
        demodulate=demodulate,
        weight_gain=_DROWNING_GAIN if demodulate else gain,
        keep_y=may_keep_y and demodulate and is_small,
        channels_last=False,  # As filtered_lrelu's kernels want it.
        **options,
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
    w, input_gain = serving.kept(w, input_gain, x, s)
    return _convolved(x, w, s, demodulate, False, padding=padding, input_gain=input_gain)


def _dtype_of(layer: Any, x: torch.Tensor, force_fp32: bool) -> torch.dtype:
    return torch.float16 if layer.use_fp16 and x.is_cuda and not force_fp32 else torch.float32


def _takes_layer(layer: Any, dtype: torch.dtype) -> bool:
    buffers = layer.magnitude_ema, layer.up_filter, layer.down_filter
    return serving.suits(layer.weight, dtype) and all(map(serving.is_constant, buffers))


def _input_gain(layer: Any, x: torch.Tensor, update_emas: bool) -> Any:
    power = layer.magnitude_ema
    if update_emas:  # In one pass over x. Short sums keep the CPU's digits.
        norm = torch.linalg.vector_norm(x.detach(), dim=3, dtype=torch.float32)
        norm, beta = torch.linalg.vector_norm(norm), layer.magnitude_ema_beta
        power.mul_(beta).addcmul_(norm, norm, value=(1 - beta) / x.numel())
    return power.rsqrt()


def _run_layer(layer: Any, x: Any, styles: Any, input_gain: Any, dtype: torch.dtype) -> Any:
    (weight, _), is_last = serving.kept(layer.weight, None, x, styles), layer.is_torgb
    gain = 1 / math.sqrt(layer.in_channels * layer.conv_kernel**2)
    options = {"padding": layer.conv_kernel - 1, "input_gain": serving.like(input_gain, weight)}
    return ops.filtered_lrelu(
        _convolved(x.to(dtype), weight, styles, not is_last, True, gain, **options),
        layer.up_filter,
        layer.down_filter,
        serving.like(layer.bias, weight),
        layer.up_factor,
        layer.down_factor,
        layer.padding,
        1 if is_last else math.sqrt(2),
        1 if is_last else 0.2,
        layer.conv_clamp,
    )


def synthesis_layer(
    _scope: Scope,
    layer: Any,
    x: Any,
    w: Any,
    noise_mode: str = "random",
    force_fp32: bool = False,
    update_emas: bool = False,
) -> Any:
    if not (
        serving.is_served(x)
        and x.dtype != torch.float64
        and _takes_layer(layer, dtype := _dtype_of(layer, x, force_fp32))
        and noise_mode in NOISE_MODES
        and x.shape[1:] == (layer.in_channels, *layer.in_size[::-1])
        and w.shape == (x.shape[0], layer.w_dim)
    ):
        return NotImplemented
    input_gain = _input_gain(layer, x, update_emas)
    return _run_layer(layer, x, layer.affine(w), input_gain, dtype)


def _pixel_centres(width: int, height: int, sampling_rate: float) -> NDArray[np.float32]:
    """A row of (x, y, 1) for each pixel. The origin is the image's centre."""
    xs, ys = np.meshgrid(*[(np.arange(n) + (1 - n) / 2) / sampling_rate for n in (width, height)])
    return np.stack([xs, ys, np.ones_like(xs)], 2).reshape(-1, 3).astype(np.float32)


def _quarter_turn() -> NDArray[np.float32]:
    return np.array([[0, -1], [1, 0]], np.float32)


def synthesis_input(_scope: Scope, layer: Any, w: Any) -> Any:
    """Plane waves, seen through the user's transform and a rigid motion that w gives."""
    weight, transform, frequencies = layer.weight, layer.transform, layer.freqs
    if not serving.is_served(w, 2) or transform.shape != (3, 3):
        return NotImplemented
    if not all(serving.suits(each, torch.float32) for each in (w, weight, transform, frequencies)):
        return NotImplemented
    (width, height), device = map(int, layer.size), w.device
    motion = layer.affine(w)
    motion = motion / torch.linalg.vector_norm(motion[:, :2], dim=1, keepdim=True)
    cosine, sine, shift = motion.unsqueeze(2).split([1, 1, 2], 1)
    shifted = torch.addcmul(transform[:2], shift, transform[2], value=-1)
    moved = torch.addcmul(cosine * shifted, sine, constants.on(device, _quarter_turn) @ shifted)
    waves = frequencies @ moved  # Each channel's two frequencies and its shift.

    # A wave fades out between the band's edge and the highest frequency that the pixels can hold.
    highest, radii = layer.sampling_rate / 2, torch.linalg.vector_norm(waves[..., :2], dim=2)
    amplitudes = ((highest - radii) / (highest - layer.bandwidth)).clamp(0, 1)
    centres = constants.on(device, _pixel_centres, width, height, float(layer.sampling_rate))
    turns = torch.baddbmm(layer.phases, centres.expand(len(w), -1, -1), waves.mT)
    features = (turns * math.tau).sin() * amplitudes.unsqueeze(1)
    mixed = torch.nn.functional.linear(features, weight / math.sqrt(layer.channels))
    return mixed.view(len(w), height, width, -1).permute(0, 3, 1, 2)


def synthesis_network(
    _scope: Scope,
    network: Any,
    ws: Any,
    *,
    noise_mode: str = "random",
    force_fp32: bool = False,
    update_emas: bool = False,
    **others: Any,
) -> Any:
    """If nothing within the network is observed, all of its styles take one product."""
    if not serving.is_served(ws, 3) or ws.shape[1:] != (network.num_ws, network.w_dim):
        return NotImplemented
    survey, layers = Survey(), [getattr(network, name) for name in network.layer_names]
    if others or noise_mode not in NOISE_MODES:
        return NotImplemented
    if not survey.scope_of(start := network.input, "SynthesisInput"):
        return NotImplemented
    for layer in layers:
        scope = survey.scope_of(layer, "SynthesisLayer")
        if not scope or scope.definition.ours != "stylegan3:synthesis_layer":
            return NotImplemented
        if not _takes_layer(layer, _dtype_of(layer, ws, force_fp32)):
            return NotImplemented
    affines, rows = [layer.affine for layer in layers], range(1, len(layers) + 1)
    if not survey.scope_of(start.affine, "FullyConnectedLayer"):
        return NotImplemented
    if not (all_styles := dense.styles_at_once(survey, affines, ws, rows)):
        return NotImplemented

    x = start(ws[:, 0].float())
    for layer, styles in zip(layers, all_styles, strict=True):
        input_gain = _input_gain(layer, x, update_emas)
        x = _run_layer(layer, x, styles, input_gain, _dtype_of(layer, x, force_fp32))
    return (x if network.output_scale == 1 else x * network.output_scale).float()
