"""Convolutions whose taps move."""

from typing import Any

from outboard._ops.filters import Ints
from outboard._ops.requests import Array, hashable, request
from outboard._ops.rules import RULES, along_batch, by_names, first_order_only

INPUTS = ("input", "offset", "weight", "bias", "mask")


def deform_conv2d(
    input: Array,
    offset: Any,
    weight: Any,
    bias: Any = None,
    stride: Ints = 1,
    padding: Ints = 0,
    dilation: Ints = 1,
    mask: Any = None,
    *,
    edge: str = "taps",
    deterministic: bool = False,
    out: Array | None = None,
) -> Array:
    """Convolves input[N, C, H, W] with taps that are moved, as torchvision's `deform_conv2d` does.

    Args:
        offset: [N, 2 · offset groups · taps, height, width] of the result: each tap's (y, x).
        weight: [outputs, C / groups, kernel height, kernel width].
        bias: [outputs].
        stride: An integer or (y, x), as are `padding` and `dilation`.
        mask: [N, offset groups · taps, height, width]: a factor for each tap.
        edge: With open, a tap exactly one pixel above or left of the image gives its offset no
            gradient, as in DCNv2 and mmcv. With taps it does, as in torchvision.
        deterministic: Whether the gradient for `input` must have the same bits on every run.
    """
    attributes = {
        "stride": hashable(stride),
        "padding": hashable(padding),
        "dilation": hashable(dilation),
        "edge": edge,
        "deterministic": bool(deterministic),
    }
    tensors = dict(zip(INPUTS, (input, offset, weight, bias, mask), strict=True))
    return request("deform_conv2d", attributes, out, **tensors)


_IMAGES = ("input", "offset", "mask", "y")
_FOLDS = along_batch(*_IMAGES, *(f"d{name}" for name in _IMAGES))
_RULE = by_names("deform_conv2d_grad", (*INPUTS, "dy"), [f"d{name}" for name in INPUTS])
RULES["deform_conv2d"] = _RULE._replace(folds=_FOLDS, weights="weight")
RULES["deform_conv2d_grad"] = first_order_only("deform_conv2d")._replace(folds=_FOLDS)
