"""The operators' Python signatures, written once. `_frameworks` runs this file for each framework.

Every function takes `out`: an array of the result's shape and type to write into. Results are of
the first argument's kind.
"""

import math
from collections.abc import Sequence
from typing import Any, TypeVar

from outboard import _filters
from outboard._call import Apply, Call
from outboard._errors import invalid
from outboard._filters import Ints
from outboard._gradients import linear

_apply: Apply = globals().get("_apply", NotImplemented)  # The framework's.

Array = TypeVar("Array")
Boundary = str | Sequence[str | Sequence[str]]


def _is_pair(value: Any) -> bool:
    return isinstance(value, list | tuple) and len(value) == 2


def _boundary_modes(boundary: Boundary, x: Any) -> Boundary:
    """Flattens (lower, upper) pairs for the protocol."""
    if not isinstance(boundary, list | tuple) or all(isinstance(mode, str) for mode in boundary):
        return boundary
    pairs = [(side, side) if isinstance(side, str) else side for side in boundary]
    axes = len(_filters.shape_of("x", x)) - 2
    if len(pairs) != axes or not all(map(_is_pair, pairs)):
        remedy = f"give a mode or a (lower, upper) pair for each of x's {axes} spatial axes"
        raise invalid("boundary", f"is {boundary!r}; {remedy}")
    return [mode for pair in pairs for mode in pair]


def _hashable(value: Any) -> Any:
    """Adapters find a repeated call by its attributes."""
    return tuple(value) if isinstance(value, list) else value


def _choose(name: str, value: Any, meanings: dict[str, str]) -> str:
    if not isinstance(value, str) or value not in meanings:
        raise invalid(name, f"{value!r} is unknown; use one of {', '.join(meanings)}")
    return meanings[value]


def _run(operator: str, attributes: dict[str, Any], out: Array | None, **inputs: Any) -> Array:
    tensors: dict[str, Any] = {}
    for name, value in inputs.items():
        if value is not None or not tensors:
            tensors[name] = value
    result: Array = _apply(Call(operator, attributes, tensors), out)[0]
    return result


def bias_act(
    x: Array,
    b: Any = None,
    dim: int = 1,
    act: str = "linear",
    alpha: float | None = None,
    gain: float | None = None,
    clamp: float | None = None,
    *,
    out: Array | None = None,
) -> Array:
    """Adds the bias `b` along `dim`, applies `act`, scales by `gain` and clamps to ±`clamp`.

    `act` is linear, relu, lrelu (with slope `alpha`, by default 0.2), tanh, sigmoid, elu,
    selu, softplus or swish. `gain` defaults to √2 for relu, lrelu and swish, and else to 1.
    """
    attributes = {"dim": dim, "act": act, "alpha": alpha, "gain": gain, "clamp": clamp}
    return _run("bias_act", attributes, out, x=x, b=b)


@linear("x", constants=("f",), resizes=True)
def upfirdn2d(
    x: Array,
    f: Any,
    up: Ints = 1,
    down: Ints = 1,
    padding: Ints = 0,
    flip_filter: bool = False,
    gain: float = 1,
    *,
    out: Array | None = None,
) -> Array:
    """Upsamples x[N, C, H, W] with zeros, pads it, convolves it with `f` and downsamples it.

    `f` is 2-D, 1-D (separable) or None. `up` and `down` are an integer or [x, y]. `padding` is
    an integer, [x, y] or [x_before, x_after, y_before, y_after]; negative values crop.
    """
    attributes = {
        "up": _hashable(up),
        "down": _hashable(down),
        "padding": _hashable(padding),
        "flip_filter": bool(flip_filter),
        "gain": gain,
    }
    return _run("upfirdn2d", attributes, out, x=x, f=f)


def filter2d(
    x: Array,
    f: Any,
    padding: Ints = 0,
    flip_filter: bool = False,
    gain: float = 1,
    *,
    out: Array | None = None,
) -> Array:
    """Filters x[N, C, H, W], keeping its size apart from `padding`."""
    pads = _filters.padded(f, padding, (1, 1), _filters.upsampling_pads)
    return upfirdn2d(x, f, 1, 1, pads, flip_filter, gain, out=out)


def upsample2d(
    x: Array,
    f: Any,
    up: Ints = 2,
    padding: Ints = 0,
    flip_filter: bool = False,
    gain: float = 1,
    *,
    out: Array | None = None,
) -> Array:
    """Makes x[N, C, H, W] `up` times as large, keeping the signal's magnitude."""
    factor = _filters.factors("up", up)
    pads = _filters.padded(f, padding, factor, _filters.upsampling_pads)
    # Else the server says what is wrong.
    if isinstance(gain, int | float) or getattr(gain, "ndim", None) == 0:
        gain = float(gain) * factor[0] * factor[1]
    return upfirdn2d(x, f, factor, 1, pads, flip_filter, gain, out=out)


def downsample2d(
    x: Array,
    f: Any,
    down: Ints = 2,
    padding: Ints = 0,
    flip_filter: bool = False,
    gain: float = 1,
    *,
    out: Array | None = None,
) -> Array:
    """Makes x[N, C, H, W] `down` times as small. `padding` counts input pixels."""
    factor = _filters.factors("down", down)
    pads = _filters.padded(f, padding, factor, _filters.downsampling_pads)
    return upfirdn2d(x, f, 1, factor, pads, flip_filter, gain, out=out)


def filtered_lrelu(
    x: Array,
    fu: Any = None,
    fd: Any = None,
    b: Any = None,
    up: int = 1,
    down: int = 1,
    padding: Ints = 0,
    gain: float = math.sqrt(2),
    slope: float = 0.2,
    clamp: float | None = None,
    flip_filter: bool = False,
    *,
    out: Array | None = None,
) -> Array:
    """Adds the bias `b` to x[N, C, H, W], and applies a leaky ReLU at a higher resolution.

    It upsamples by `up` with the filter `fu` and `padding`, applies the activation with
    `slope`, scales by `gain`, clamps to ±`clamp`, and downsamples by `down` with `fd`.
    """
    attributes = {
        "up": up,
        "down": down,
        "padding": _hashable(padding),
        "gain": gain,
        "slope": slope,
        "clamp": clamp,
        "flip_filter": bool(flip_filter),
    }
    return _run("filtered_lrelu", attributes, out, x=x, b=b, fu=fu, fd=fd)


def resample(
    x: Array,
    coords: Any,
    *,
    interp: str = "linear",
    boundary: Boundary = "constant",
    cval: float = 0,
    units: str = "index",
    order: str = "axes",
    channels: str = "last",
    coords_axis: int = -1,
    edge: str = "taps",
    rounding: str = "half_even",
    deterministic: bool = False,
    out: Array | None = None,
) -> Array:
    """Samples x[B, n..., C], with 1 to 3 spatial axes, at coords[B, points..., axes].

    Args:
        interp: nearest, linear or cubic.
        boundary: constant, replicate, circular, symmetric or reflect: one mode, or for each
            spatial axis a mode or a (lower, upper) pair.
        cval: The value beyond a constant boundary.
        units: index; or from -1 to 1 between the outer samples (corners) or cells (edges).
        order: axes, or reversed for (x, y, z) components.
        channels: last, or first for x[B, C, n...].
        coords_axis: The axis of `coords` that holds the components: -1 or 1.
        edge: taps, fold, cut or open: what happens to points near and beyond the border.
        rounding: How nearest breaks ties: half_even or half_up.
        deterministic: Whether the gradient for x must have the same bits on every run.
    """
    attributes = {
        "interp": interp,
        "boundary": _hashable(_boundary_modes(boundary, x)),
        "cval": cval,
        "units": units,
        "order": order,
        "channels": channels,
        "coords_axis": coords_axis,
        "edge": edge,
        "rounding": rounding,
        "deterministic": bool(deterministic),
    }
    return _run("resample", attributes, out, x=x, coords=coords)


def grid_sample(
    input: Array,
    grid: Any,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = False,
    *,
    out: Array | None = None,
) -> Array:
    """`torch.nn.functional.grid_sample`, as a call of `resample`."""
    interps = {"bilinear": "linear", "nearest": "nearest", "bicubic": "cubic"}
    mirror = "reflect" if align_corners else "symmetric"
    boundaries = {"zeros": "constant", "border": "replicate", "reflection": mirror}
    return resample(
        input,
        grid,
        interp=_choose("mode", mode, interps),
        boundary=_choose("padding_mode", padding_mode, boundaries),
        units="corners" if align_corners else "edges",
        order="reversed",
        channels="first",
        edge="taps" if mode == "bicubic" else "fold",
        out=out,
    )


def _convolution(
    factor: int, gain: float, padding: int, data_format: str, allow_tf32: bool, deterministic: bool
) -> dict[str, Any]:
    return {
        "factor": factor,
        "gain": gain,
        "padding": padding,
        "data_format": data_format,
        "allow_tf32": bool(allow_tf32),
        "deterministic": bool(deterministic),
    }


def upsample_conv_2d(
    x: Array,
    w: Any,
    k: Any = None,
    factor: int = 2,
    gain: float = 1,
    padding: int = 0,
    data_format: str = "NCHW",
    *,
    b: Any = None,
    act: str = "linear",
    alpha: float | None = None,
    act_gain: float | None = None,
    clamp: float | None = None,
    allow_tf32: bool = False,
    deterministic: bool = False,
    out: Array | None = None,
) -> Array:
    """Upsamples and convolves x, and filters the result. On a GPU this needs cuDNN 9.

    Args:
        w: The weights, as [size, size, in_channels / groups, out_channels].
        k: A 1-D or square filter, which is normalised. By default `factor` ones.
        gain: The filter's scale.
        padding: Output pixels to add on each side.
        data_format: NCHW or NHWC.
        b: With `act`, `alpha`, `act_gain` and `clamp`, a `bias_act` of the result.
        allow_tf32: Whether float32 products may be rounded to 10 bits, for tensor cores.
        deterministic: Whether the results must have the same bits on every run.
    """
    attributes = _convolution(factor, gain, padding, data_format, allow_tf32, deterministic)
    attributes.update(act=act, alpha=alpha, act_gain=act_gain, clamp=clamp)
    return _run("upsample_conv_2d", attributes, out, x=x, w=w, k=k, b=b)


def conv_downsample_2d(
    x: Array,
    w: Any,
    k: Any = None,
    factor: int = 2,
    gain: float = 1,
    padding: int = 0,
    data_format: str = "NCHW",
    *,
    b: Any = None,
    act: str = "linear",
    alpha: float | None = None,
    act_gain: float | None = None,
    clamp: float | None = None,
    allow_tf32: bool = False,
    deterministic: bool = False,
    out: Array | None = None,
) -> Array:
    """Filters x, and convolves it with stride `factor`. The arguments are `upsample_conv_2d`'s."""
    attributes = _convolution(factor, gain, padding, data_format, allow_tf32, deterministic)
    attributes.update(act=act, alpha=alpha, act_gain=act_gain, clamp=clamp)
    return _run("conv_downsample_2d", attributes, out, x=x, w=w, k=k, b=b)


@linear("x", resizes=True)
def adaptive_avg_pool2d(x: Array, output_size: Ints = 1, *, out: Array | None = None) -> Array:
    """Averages x[N, C, H, W] over windows. `output_size` is an integer or [height, width]."""
    return _run("adaptive_avg_pool2d", {"output_size": _hashable(output_size)}, out, x=x)


def deformable_psroi_pooling(
    x: Array,
    rois: Any,
    trans: Any = None,
    *,
    spatial_scale: float = 1,
    output_dim: int | None = None,
    group_size: int = 1,
    pooled_size: int = 1,
    part_size: int = 0,
    sample_per_part: int = 1,
    trans_std: float = 0,
    out: Array | None = None,
) -> Array:
    """Pools boxes of x[N, output_dim · group_size², H, W] into [boxes, output_dim, bins, bins].

    Args:
        rois: [boxes, 5], with rows of batch index, x1, y1, x2, y2.
        trans: [boxes, 2 · classes, part_size, part_size]: how far each bin moves, in box sizes.
        spatial_scale: x's pixels per unit of `rois`.
        pooled_size: The bins along each axis, and the default for `part_size`.
        sample_per_part: A bin's samples along each axis.
        trans_std: The scale of `trans`.
    """
    attributes = {
        "spatial_scale": spatial_scale,
        "output_dim": output_dim,
        "group_size": group_size,
        "pooled_size": pooled_size,
        "part_size": part_size,
        "sample_per_part": sample_per_part,
        "trans_std": trans_std,
    }
    return _run("deformable_psroi_pooling", attributes, out, x=x, rois=rois, trans=trans)


@linear("image")
def adjust_hsv_in_yiq(
    image: Array,
    delta_hue: float = 0,
    scale_saturation: float = 1,
    scale_value: float = 1,
    *,
    out: Array | None = None,
) -> Array:
    """Turns the hue of an RGB image[..., H, W, 3] by radians, and scales saturation and value.

    Floats are not clipped. uint8 saturates.
    """
    attributes = {
        "delta_hue": delta_hue,
        "scale_saturation": scale_saturation,
        "scale_value": scale_value,
    }
    return _run("adjust_hsv_in_yiq", attributes, out, image=image)


def gather_tree(
    step_ids: Array,
    parent_ids: Any,
    max_sequence_lengths: Any,
    end_token: int,
    *,
    out: Array | None = None,
) -> Array:
    """Follows the beams of int32 step_ids[steps, batch, beams] back through their parents.

    Where a parent is out of range, that step and the earlier ones become -1.
    """
    others = {"parent_ids": parent_ids, "max_sequence_lengths": max_sequence_lengths}
    return _run("gather_tree", {"end_token": end_token}, out, step_ids=step_ids, **others)
