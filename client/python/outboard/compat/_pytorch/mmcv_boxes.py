"""Has torchvision answer for nms and roi_align in mmcv._ext, where the two compute the same."""

from typing import Any

import numpy as np
import torch

from outboard._core.errors import Error, error_for

__all__ = ["nms", "roi_align_backward", "roi_align_forward"]

_AVERAGE = 1  # The other pool_mode takes the largest sample.


def cannot_run(name: str, reason: str) -> Error:
    return error_for("UNIMPLEMENTED", f"{name} cannot run without mmcv's extension: {reason}")


def _from_torchvision(name: str) -> Any:
    try:
        import torchvision.ops
    except ImportError as error:
        raise cannot_run(name, "install torchvision, which then answers for it") from error
    return getattr(torchvision.ops, name)


def nms(boxes: torch.Tensor, scores: torch.Tensor, iou_threshold: float, offset: int) -> Any:
    """With an offset of 1, a box includes its last row and column."""
    if offset:
        boxes = torch.cat([boxes[:, :2], boxes[:, 2:] + offset], 1)
    # mmcv rounds the threshold, which decides for boxes that overlap by just that much.
    return _from_torchvision("nms")(boxes, scores, float(np.float32(iou_threshold)))


def _pooled(
    images: torch.Tensor,
    rois: torch.Tensor,
    aligned_height: int,
    aligned_width: int,
    spatial_scale: float,
    sampling_ratio: int,
    pool_mode: int,
    aligned: bool,
) -> Any:
    if pool_mode != _AVERAGE:
        raise cannot_run("roi_align", "torchvision answers only for pool_mode='avg'")
    size = aligned_height, aligned_width
    return _from_torchvision("roi_align")(
        images, rois, size, spatial_scale, sampling_ratio, aligned
    )


def roi_align_forward(
    input: torch.Tensor,
    rois: torch.Tensor,
    output: torch.Tensor,
    argmax_y: torch.Tensor,
    argmax_x: torch.Tensor,
    *arguments: Any,
    **options: Any,
) -> None:
    output.copy_(_pooled(input, rois, *arguments, **options))


def roi_align_backward(
    grad_output: torch.Tensor,
    rois: torch.Tensor,
    argmax_y: torch.Tensor,
    argmax_x: torch.Tensor,
    grad_input: torch.Tensor,
    *arguments: Any,
    **options: Any,
) -> None:
    """torchvision offers its gradient only through autograd. That is the same at any image."""
    with torch.enable_grad():
        images = grad_input.detach().requires_grad_()
        # Under autocast, the forward pass takes images and boxes of two types.
        pooled = _pooled(images.to(rois.dtype), rois.detach(), *arguments, **options)
    grad_input.copy_(torch.autograd.grad(pooled, images, grad_output.to(pooled.dtype))[0])
