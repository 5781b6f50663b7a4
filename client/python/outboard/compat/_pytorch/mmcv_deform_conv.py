"""Stands in for the deformable convolutions in mmcv._ext.

Its modulated one takes offsets and a mask that are larger than the result, and reads the start of
each image's memory as if they were not. mmdetection's DyHead was trained that way.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import torch

from outboard._core.errors import invalid
from outboard.compat._pytorch import deform_conv_extension
from outboard.compat._pytorch.deform_conv_extension import (
    deform_conv_backward_input,
    deform_conv_backward_parameters,
    deform_conv_forward,
)

__all__ = [
    "deform_conv_backward_input",
    "deform_conv_backward_parameters",
    "deform_conv_forward",
    "modulated_deform_conv_backward",
    "modulated_deform_conv_forward",
]

_BY_PIXEL = "offset", "mask", "grad_offset", "grad_mask"


def _start_of(name: str, tensor: torch.Tensor, plane: torch.Size) -> torch.Tensor:
    if tensor.ndim != 4 or tensor.shape[2:] == plane or tensor.shape[2:].numel() < plane.numel():
        return tensor
    if not tensor.is_contiguous():
        raise invalid(name, "is larger than the result, and not contiguous; make it contiguous")
    return tensor.as_strided(
        (*tensor.shape[:2], *plane), (tensor.stride(0), plane.numel(), plane[1], 1)
    )


def _taking_larger_offsets(function: Callable[..., None], result: str) -> Callable[..., None]:
    names = list(inspect.signature(function).parameters)

    @functools.wraps(function)
    def taking(*arguments: Any, **options: Any) -> None:
        given = dict(zip(names, arguments, strict=False), **options)
        plane = given[result].shape[2:]
        function(**given | {n: _start_of(n, given[n], plane) for n in _BY_PIXEL if n in given})

    return taking


modulated_deform_conv_forward = _taking_larger_offsets(
    deform_conv_extension.modulated_deform_conv_forward, "output"
)
modulated_deform_conv_backward = _taking_larger_offsets(
    deform_conv_extension.modulated_deform_conv_backward, "grad_output"
)
