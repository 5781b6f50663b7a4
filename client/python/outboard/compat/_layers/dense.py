"""Replaces the fully connected layers. They are so small that only the count of steps matters."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from outboard.compat._layers import constants, serving
from outboard.compat._layers.serving import Scope, Survey

_SLOPE, _GAIN = 0.2, math.sqrt(2)  # Of the leaky ReLU.


def _are_usual(weight: Any, bias: Any, dtype: torch.dtype) -> bool:
    return (
        dtype in (torch.float32, torch.float64)
        and serving.suits(weight, dtype)
        and serving.suits(bias, dtype)
        and bias.shape == weight.shape[:-1]
    )


def takes(x: Any, weight: Any, bias: Any) -> bool:
    return serving.is_served(x, 2) and _are_usual(weight, bias, x.dtype)


def run(x: Any, weight: Any, bias: Any, weight_gain: float, bias_gain: float, bends: bool) -> Any:
    """The product takes all gains, since a leaky ReLU lets a positive one through."""
    if bends:
        weight_gain, bias_gain = weight_gain * _GAIN, bias_gain * _GAIN
    if x.requires_grad and torch.is_grad_enabled():  # As in `serving.kept`.
        weight, weight_gain = weight * weight_gain, 1
    y = torch.addmm(bias, x, weight.t(), beta=bias_gain, alpha=weight_gain)
    return torch.nn.functional.leaky_relu(y, _SLOPE) if bends else y


def _has_plain_gains(layer: Any) -> bool:
    return isinstance(layer.weight_gain, (int, float)) and isinstance(layer.bias_gain, (int, float))


def fully_connected_layer(scope: Scope, layer: Any, x: Any) -> Any:
    weight, bias, bends = layer.weight, layer.bias, layer.activation != "linear"
    if bends and not (layer.activation == "lrelu" and serving.has_known_activation(scope, "lrelu")):
        return NotImplemented
    if not (takes(x, weight, bias) and _has_plain_gains(layer)):
        return NotImplemented
    return run(x, weight, bias, layer.weight_gain, layer.bias_gain, bends)


def _padded(tensors: list[torch.Tensor], widths: list[int]) -> torch.Tensor:
    """Stacks them, each with zeros up to the widest."""
    widest, rest = max(widths), tensors[0].shape[1:]
    zeros, pieces = tensors[0].new_zeros((widest - min(widths), *rest)), []
    for tensor, width in zip(tensors, widths, strict=True):
        pieces += [tensor] if width == widest else [tensor, zeros[: widest - width]]
    return torch.cat(pieces).view(len(tensors), widest, *rest)


def styles_at_once(
    survey: Survey, affines: Sequence[Any], ws: torch.Tensor, rows: Sequence[int]
) -> list[torch.Tensor] | None:
    """Each affine layer's result for its row of ws[N, rows, features], if none is observed."""
    weights, biases, gains = [], [], set()
    for affine in affines:
        if not (survey.scope_of(affine, "FullyConnectedLayer") and _has_plain_gains(affine)):
            return None
        weight, bias = affine.weight, affine.bias
        if affine.activation != "linear" or not _are_usual(weight, bias, torch.float32):
            return None
        if weight.shape[1:] != ws.shape[2:]:
            return None
        weights.append(weight)
        biases.append(bias)
        gains.add((affine.weight_gain, affine.bias_gain))
    if len(gains) != 1 or max(rows) >= ws.shape[1]:
        return None

    ((weight_gain, bias_gain),), widths = gains, [bias.numel() for bias in biases]
    chosen = constants.on(ws.device, np.array, tuple(rows))
    latents = ws.float().transpose(0, 1).index_select(0, chosen) * weight_gain
    offsets, matrices = _padded(biases, widths).unsqueeze(1), _padded(weights, widths).mT
    styles, widest = torch.baddbmm(offsets, latents, matrices, beta=bias_gain), max(widths)
    pairs = zip(styles.unbind(), widths, strict=True)
    return [each if width == widest else each[:, :width] for each, width in pairs]
