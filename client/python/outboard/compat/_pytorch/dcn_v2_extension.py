"""Stands in for DCNv2's _ext. Its callers count on contiguous results."""

from typing import Any

import torch
from torch import Tensor

from outboard._adapters.torch.calls import apply
from outboard._core.call import Call
from outboard._ops.pooling import deformable_psroi_pooling
from outboard.compat._pytorch.deform_conv_extension import call_of, gradients

__all__ = [
    "dcn_v2_backward",
    "dcn_v2_forward",
    "dcn_v2_psroi_pooling_backward",
    "dcn_v2_psroi_pooling_forward",
]

_POOLING = "spatial_scale output_dim group_size pooled_size part_size sample_per_part trans_std"


def dcn_v2_forward(
    input: Tensor, weight: Tensor, bias: Tensor, offset: Tensor, mask: Tensor, *sizes: int
) -> Tensor:
    """`sizes` are those that `call_of` takes, and then the number of offset groups."""
    return apply(call_of(input, offset, weight, bias, mask, sizes, 1, sizes[8]))[0].contiguous()


def dcn_v2_backward(
    input: Tensor,
    weight: Tensor,
    bias: Tensor,
    offset: Tensor,
    mask: Tensor,
    grad_output: Tensor,
    *sizes: int,
) -> list[Tensor]:
    call = call_of(input, offset, weight, bias, mask, sizes, 1, sizes[8])
    return list(gradients(call, grad_output, "dinput", "doffset", "dmask", "dweight", "dbias"))


def _pooling(input: Tensor, rois: Tensor, trans: Tensor, no_trans: int, *numbers: Any) -> Call:
    """DCNv2's own test passes `trans` for more boxes than there are."""
    options = dict(zip(_POOLING.split(), numbers, strict=True))
    moves = None if no_trans else trans[: len(rois)]
    request: Any = deformable_psroi_pooling(input, rois, moves, **options)
    call: Call = request[0]
    return call


def dcn_v2_psroi_pooling_forward(input: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    y, count = apply(_pooling(input, *rest)._replace(outputs=("y", "count")))
    return y.contiguous(), count.to(input.dtype)


def dcn_v2_psroi_pooling_backward(
    grad_output: Tensor, input: Tensor, rois: Tensor, trans: Tensor, count: Tensor, *rest: Any
) -> tuple[Tensor, Tensor]:
    call, dtrans = _pooling(input, rois, trans, *rest), torch.zeros_like(trans)
    if "trans" not in call.inputs:
        return gradients(call, grad_output, "dx")[0], dtrans
    dx, dtrans[: len(rois)] = gradients(call, grad_output, "dx", "dtrans")
    return dx, dtrans
