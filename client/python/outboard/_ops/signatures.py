"""The list of the operators' signatures. Each becomes a function in every framework's module."""

from collections.abc import Callable
from typing import Any

from outboard._core.call import Apply
from outboard._ops.attention import ms_deform_attn
from outboard._ops.beam_search import gather_tree
from outboard._ops.bias_act import bias_act
from outboard._ops.color import adjust_hsv_in_yiq
from outboard._ops.correlation import correlation
from outboard._ops.deform_conv import deform_conv2d
from outboard._ops.filtered_lrelu import filtered_lrelu
from outboard._ops.filtered_snake import filtered_snake
from outboard._ops.modulated_conv import conv2d_resample, modulated_conv2d
from outboard._ops.pooling import adaptive_avg_pool2d, deformable_psroi_pooling
from outboard._ops.requests import bound
from outboard._ops.resample import grid_sample, resample
from outboard._ops.resampled_conv import conv_downsample_2d, upsample_conv_2d
from outboard._ops.upfirdn2d import downsample2d, filter2d, upfirdn2d, upsample2d

__all__ = [
    "adaptive_avg_pool2d",
    "adjust_hsv_in_yiq",
    "bias_act",
    "conv2d_resample",
    "conv_downsample_2d",
    "correlation",
    "deform_conv2d",
    "deformable_psroi_pooling",
    "downsample2d",
    "filter2d",
    "filtered_lrelu",
    "filtered_snake",
    "gather_tree",
    "grid_sample",
    "modulated_conv2d",
    "ms_deform_attn",
    "resample",
    "upfirdn2d",
    "upsample2d",
    "upsample_conv_2d",
]


def functions_for(
    apply: Apply, module: str, bind: Callable[..., Callable[..., Any]] = bound
) -> dict[str, Callable[..., Any]]:
    return {name: bind(globals()[name], apply, module) for name in __all__}
