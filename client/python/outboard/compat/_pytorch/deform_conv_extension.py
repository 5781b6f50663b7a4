"""Stands in for the deformable convolutions of BasicSR's deform_conv_ext, and so of mmcv's.

Results go into the caller's tensors. As in mmcv, the gradients for the input, the weights and the
bias are added to what those hold. The parameters have the names by which mmcv passes them.
"""

# ruff: noqa: N803

from typing import Any

import torch
from torch import Tensor

from outboard._adapters.torch.calls import apply
from outboard._core.call import Call
from outboard._core.errors import invalid
from outboard._ops.deform_conv import deform_conv2d

__all__ = [
    "deform_conv_backward_input",
    "deform_conv_backward_parameters",
    "deform_conv_forward",
    "modulated_deform_conv_backward",
    "modulated_deform_conv_forward",
]

_ADDED = "dinput", "dweight", "dbias"


def call_of(
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    mask: Tensor | None,
    sizes: tuple[int, ...],
    groups: int,
    offset_groups: int,
) -> Call:
    """`sizes` are (y, x) of the kernel, the stride, the padding and the dilation."""
    taps, stride, padding, dilation = (sizes[at : at + 2] for at in range(0, 8, 2))
    channels = input.shape[1] if input.ndim > 1 else 0
    if weight.shape[2:] != taps or weight.shape[1] * groups != channels:
        expected = f"a kernel of {taps}, for {channels} channels in {groups} groups"
        raise invalid("weight", f"has shape {list(weight.shape)}; pass {expected}")
    if offset.shape[1:2] != (pairs := 2 * offset_groups * taps[0] * taps[1],):
        raise invalid("offset", f"has shape {list(offset.shape)}; pass {pairs} channels")
    request: Any = deform_conv2d(
        input, offset, weight, bias, stride, padding, dilation, mask, edge="open"
    )
    call: Call = request[0]
    return call


def gradients(call: Call, dy: Tensor, *names: str) -> tuple[Tensor, ...]:
    return apply(Call(f"{call.operator}_grad", call.attributes, {**call.inputs, "dy": dy}, names))


@torch.no_grad()
def _write_result(call: Call, output: Tensor) -> None:
    apply(call, output)


@torch.no_grad()
def _write_gradients(call: Call, dy: Tensor, scale: float = 1, **targets: Tensor) -> None:
    wanted = {name: target for name, target in targets.items() if name[1:] in call.inputs}
    for (name, target), found in zip(wanted.items(), gradients(call, dy, *wanted), strict=True):
        if name in _ADDED:
            target.add_(found, alpha=scale)
        else:
            target.copy_(found)


def deform_conv_forward(
    input: Tensor,
    weight: Tensor,
    offset: Tensor,
    output: Tensor,
    columns: Tensor,
    ones: Tensor,
    kW: int,
    kH: int,
    dW: int,
    dH: int,
    padW: int,
    padH: int,
    dilationW: int,
    dilationH: int,
    group: int,
    deformable_group: int,
    im2col_step: int,
) -> None:
    sizes = kH, kW, dH, dW, padH, padW, dilationH, dilationW
    _write_result(
        call_of(input, offset, weight, None, None, sizes, group, deformable_group), output
    )


def deform_conv_backward_input(
    input: Tensor,
    offset: Tensor,
    grad_output: Tensor,
    grad_input: Tensor,
    grad_offset: Tensor,
    weight: Tensor,
    columns: Tensor,
    kW: int,
    kH: int,
    dW: int,
    dH: int,
    padW: int,
    padH: int,
    dilationW: int,
    dilationH: int,
    group: int,
    deformable_group: int,
    im2col_step: int,
) -> None:
    sizes = kH, kW, dH, dW, padH, padW, dilationH, dilationW
    call = call_of(input, offset, weight, None, None, sizes, group, deformable_group)
    _write_gradients(call, grad_output, dinput=grad_input, doffset=grad_offset)


def deform_conv_backward_parameters(
    input: Tensor,
    offset: Tensor,
    grad_output: Tensor,
    grad_weight: Tensor,
    columns: Tensor,
    ones: Tensor,
    kW: int,
    kH: int,
    dW: int,
    dH: int,
    padW: int,
    padH: int,
    dilationW: int,
    dilationH: int,
    group: int,
    deformable_group: int,
    scale: float,
    im2col_step: int,
) -> None:
    sizes = kH, kW, dH, dW, padH, padW, dilationH, dilationW
    # This gradient depends only on the weights' shape.
    call = call_of(input, offset, grad_weight, None, None, sizes, group, deformable_group)
    _write_gradients(call, grad_output, scale, dweight=grad_weight)


def modulated_deform_conv_forward(
    input: Tensor,
    weight: Tensor,
    bias: Tensor,
    ones: Tensor,
    offset: Tensor,
    mask: Tensor,
    output: Tensor,
    columns: Tensor,
    kernel_h: int,
    kernel_w: int,
    stride_h: int,
    stride_w: int,
    pad_h: int,
    pad_w: int,
    dilation_h: int,
    dilation_w: int,
    group: int,
    deformable_group: int,
    with_bias: bool,
) -> None:
    sizes = kernel_h, kernel_w, stride_h, stride_w, pad_h, pad_w, dilation_h, dilation_w
    given = bias if with_bias else None
    _write_result(
        call_of(input, offset, weight, given, mask, sizes, group, deformable_group), output
    )


def modulated_deform_conv_backward(
    input: Tensor,
    weight: Tensor,
    bias: Tensor,
    ones: Tensor,
    offset: Tensor,
    mask: Tensor,
    columns: Tensor,
    grad_input: Tensor,
    grad_weight: Tensor,
    grad_bias: Tensor,
    grad_offset: Tensor,
    grad_mask: Tensor,
    grad_output: Tensor,
    kernel_h: int,
    kernel_w: int,
    stride_h: int,
    stride_w: int,
    pad_h: int,
    pad_w: int,
    dilation_h: int,
    dilation_w: int,
    group: int,
    deformable_group: int,
    with_bias: bool,
) -> None:
    sizes = kernel_h, kernel_w, stride_h, stride_w, pad_h, pad_w, dilation_h, dilation_w
    given = bias if with_bias else None
    _write_gradients(
        call_of(input, offset, weight, given, mask, sizes, group, deformable_group),
        grad_output,
        dinput=grad_input,
        doffset=grad_offset,
        dweight=grad_weight,
        dbias=grad_bias,
        dmask=grad_mask,
    )
