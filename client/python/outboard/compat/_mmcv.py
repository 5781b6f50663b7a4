"""mmcv's names for the operators. Version 1's upfirdn2d is stylegan2-pytorch's."""

import math
from typing import Any

import outboard.torch as ops
from outboard.compat import _nvidia, _rosinality

activation_funcs = _nvidia.activation_funcs
fused_bias_leakyrelu = _rosinality.fused_leaky_relu


class FusedBiasLeakyReLU(_rosinality.FusedLeakyReLU):
    def __init__(
        self, num_channels: int, negative_slope: float = 0.2, scale: float = 2**0.5
    ) -> None:
        super().__init__(num_channels, True, negative_slope, scale)


def bias_act(
    input: Any,
    bias: Any = None,
    dim: int = 1,
    act: str = "linear",
    alpha: Any = None,
    gain: Any = None,
    clamp: Any = None,
    use_custom_op: bool = True,
) -> Any:
    return ops.bias_act(input, bias, dim, act, alpha, gain, clamp)


def upfirdn2d(
    input: Any,
    filter: Any,
    up: Any = 1,
    down: Any = 1,
    padding: Any = 0,
    flip_filter: bool = False,
    gain: float = 1,
    use_custom_op: bool = True,
) -> Any:
    return ops.upfirdn2d(input, filter, up, down, padding, flip_filter, gain)


def filter2d(
    input: Any,
    filter: Any,
    padding: Any = 0,
    flip_filter: bool = False,
    gain: float = 1,
    use_custom_op: bool = True,
) -> Any:
    return ops.filter2d(input, filter, padding, flip_filter, gain)


def upsample2d(
    input: Any,
    filter: Any,
    up: Any = 2,
    padding: Any = 0,
    flip_filter: bool = False,
    gain: float = 1,
    use_custom_op: bool = True,
) -> Any:
    return ops.upsample2d(input, filter, up, padding, flip_filter, gain)


def downsample2d(
    input: Any,
    filter: Any,
    down: Any = 2,
    padding: Any = 0,
    flip_filter: bool = False,
    gain: float = 1,
    use_custom_op: bool = True,
) -> Any:
    return ops.downsample2d(input, filter, down, padding, flip_filter, gain)


def filtered_lrelu(
    input: Any,
    filter_up: Any = None,
    filter_down: Any = None,
    bias: Any = None,
    up: int = 1,
    down: int = 1,
    padding: Any = 0,
    gain: float = math.sqrt(2),
    slope: float = 0.2,
    clamp: Any = None,
    flip_filter: bool = False,
    use_custom_op: bool = True,
) -> Any:
    return ops.filtered_lrelu(
        input, filter_up, filter_down, bias, up, down, padding, gain, slope, clamp, flip_filter
    )
