"""Small calls that reach each kind of kernel, with which a GPU is compared with the CPU.

A derivative needs no sample: the gradient rules lead to it.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Draw = Callable[..., NDArray[Any]]  # Normal noise of a shape, in the type that is being compared.
Sample = Callable[[Any, Draw], object]  # Makes its calls with the functions of its first argument.


def _window(taps: int) -> NDArray[np.float32]:
    window = np.hanning(taps + 2)[1:-1]
    return np.array(window / window.sum(), np.float32)


def _wide(draw: Draw, values: Any) -> NDArray[Any]:
    """Positions have at least 32 bits, so that none falls on the very edge of a pixel."""
    return np.array(values, np.promote_types(draw(1).dtype, np.float32))


def _uniform(draw: Draw, *shape: int) -> NDArray[Any]:
    return _wide(draw, np.random.default_rng(0).uniform(-1.1, 1.1, shape))


def _channels_last(x: NDArray[Any]) -> NDArray[Any]:
    return x.transpose(0, 3, 1, 2)


_BLUR = np.outer(_window(4), _window(4))
_BOXES = [[0, 1, 1, 6, 7], [1, 0, 2, 5, 5]]
_PARENTS = np.arange(24, dtype=np.int32).reshape(4, 2, 3) ** 2 % 3


def _bias_act(ops: Any, draw: Draw) -> None:
    ops.bias_act(draw(2, 3, 32, 32), draw(3), act="lrelu", clamp=2)
    ops.bias_act(draw(2, 8, 4, 4), draw(8), act="swish")
    ops.bias_act(_channels_last(draw(2, 5, 5, 8)), draw(8), act="tanh")
    ops.bias_act(draw(2, 3, 5, 14)[..., ::2], draw(3))  # It is copied first.


def _upfirdn2d(ops: Any, draw: Draw) -> None:
    ops.upsample2d(draw(1, 2, 6, 64), _BLUR)
    ops.downsample2d(draw(2, 3, 12, 12), _BLUR)
    ops.filter2d(_channels_last(draw(1, 6, 6, 8)), _BLUR)
    ops.upfirdn2d(draw(1, 2, 9, 8), _window(7), up=3, down=2, padding=3)


def _filtered_lrelu(ops: Any, draw: Draw) -> None:
    f = _window(12)
    ops.filtered_lrelu(draw(1, 2, 36, 36), f, f, draw(2), 2, 2, [9, 8, 9, 8], clamp=256)
    ops.filtered_lrelu(_channels_last(draw(1, 20, 20, 8)), f, f, draw(8), 2, 2, [9, 8, 9, 8])
    ops.filtered_lrelu(draw(1, 2, 9, 8), _window(7), _window(5), draw(2), 3, 2, 4)
    ops.filtered_lrelu(draw(1, 4, 16, 16), b=draw(4))


def _resample(ops: Any, draw: Draw) -> None:
    ops.grid_sample(draw(2, 3, 9, 8), _uniform(draw, 2, 6, 7, 2))
    ops.grid_sample(draw(1, 2, 5, 4, 6), _uniform(draw, 1, 3, 4, 5, 3), padding_mode="border")
    ops.grid_sample(draw(2, 3, 9, 8), _uniform(draw, 2, 6, 7, 2), "bicubic", "reflection")


def _modulated_conv2d(ops: Any, draw: Draw) -> None:
    x, w, styles = draw(2, 8, 8, 8), draw(8, 8, 3, 3), 1 + draw(2, 8) / 4
    ops.modulated_conv2d(x, w, styles, draw(2, 1, 16, 16), draw(8), up=2, padding=1, f=_BLUR)


def _ms_deform_attn(ops: Any, draw: Draw) -> None:
    shapes, starts = np.array([[4, 5], [2, 3]], np.int64), np.array([0, 20], np.int64)
    locations, weights = (_uniform(draw, 2, 7, 2, 2, 4, 2) + 1) / 2, draw(2, 7, 2, 2, 4)
    for channels in 32, 3:
        ops.ms_deform_attn(draw(2, 26, 2, channels), shapes, starts, locations, weights)


def _filtered_snake(ops: Any, draw: Draw) -> None:
    for f in _window(12), _window(8):
        ops.filtered_snake(draw(2, 3, 100), draw(3) / 4, draw(3) / 4, f, f, logscale=True)


def _correlation(ops: Any, draw: Draw) -> None:
    ops.correlation(*draw(2, 2, 8, 9, 10), patch_size=9)
    ops.correlation(*draw(2, 2, 8, 9, 10), kernel_size=3, patch_size=5, stride=2, dilation_patch=2)


def _deform_conv2d(ops: Any, draw: Draw) -> None:
    offset, mask = 2 * _uniform(draw, 2, 36, 9, 8), draw(2, 18, 9, 8)
    for channels in 64, 6:
        x, weight = draw(2, channels, 9, 8), draw(channels, channels, 3, 3) / 8
        ops.deform_conv2d(x, offset, weight, draw(channels), padding=1, mask=mask)


# By the operator that each calls.
SAMPLES: dict[str, Sample] = {
    "adaptive_avg_pool2d": lambda ops, draw: [
        ops.adaptive_avg_pool2d(draw(2, 3, 9, 8), size) for size in [(4, 3), (1, 1)]
    ],
    "adjust_hsv_in_yiq": lambda ops, draw: ops.adjust_hsv_in_yiq(draw(2, 9, 8, 3), 0.7, 1.2, 0.9),
    "bias_act": _bias_act,
    "conv2d_resample": lambda ops, draw: ops.conv2d_resample(
        draw(2, 8, 8, 8), draw(8, 8, 3, 3) / 8, _BLUR, down=2, padding=1
    ),
    "conv_downsample_2d": lambda ops, draw: ops.conv_downsample_2d(
        draw(2, 8, 8, 8), draw(3, 3, 8, 8) / 8, _window(4)
    ),
    "correlation": _correlation,
    "deform_conv2d": _deform_conv2d,
    "deformable_psroi_pooling": lambda ops, draw: ops.deformable_psroi_pooling(
        draw(2, 3, 9, 8),
        _wide(draw, _BOXES),
        _uniform(draw, 2, 2, 3, 3),
        pooled_size=3,
        trans_std=0.1,
    ),
    "filtered_lrelu": _filtered_lrelu,
    "filtered_snake": _filtered_snake,
    "gather_tree": lambda ops, _: ops.gather_tree(
        np.arange(24, dtype=np.int32).reshape(4, 2, 3), _PARENTS, np.array([4, 3], np.int32), 99
    ),
    "modulated_conv2d": _modulated_conv2d,
    "ms_deform_attn": _ms_deform_attn,
    "resample": _resample,
    "upfirdn2d": _upfirdn2d,
    "upsample_conv_2d": lambda ops, draw: ops.upsample_conv_2d(
        draw(2, 8, 6, 6), draw(3, 3, 8, 8) / 8, _window(4)
    ),
}
