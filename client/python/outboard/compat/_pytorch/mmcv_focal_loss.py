"""Computes mmcv._ext's sigmoid focal loss in PyTorch. Most detectors need it to train on a GPU."""

import torch
from torch.nn import functional

from outboard.compat._pytorch.mmcv_boxes import cannot_run

__all__ = ["sigmoid_focal_loss_backward", "sigmoid_focal_loss_forward"]


def _terms(
    logits: torch.Tensor, target: torch.Tensor, weight: torch.Tensor, alpha: float
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Each logit's sign, margin and share of the loss. Beyond the classes lies the background."""
    classes = logits.shape[1]
    if weight.numel() or ((target < 0) | (target > classes)).any():
        reason = f"Outboard takes only targets from 0 to {classes}, and no weights for the classes"
        raise cannot_run("sigmoid_focal_loss", reason)
    wide = logits.to(torch.promote_types(logits.dtype, torch.float32))
    is_target = (target[:, None] == torch.arange(classes, device=logits.device)).to(wide.dtype)
    sign = 2 * is_target - 1
    return sign, sign * wide, alpha * is_target + (1 - alpha) * (1 - is_target)


def sigmoid_focal_loss_forward(
    input: torch.Tensor,
    target: torch.Tensor,
    weight: torch.Tensor,
    output: torch.Tensor,
    gamma: float,
    alpha: float,
) -> None:
    _, margin, share = _terms(input, target, weight, alpha)
    output.copy_(-share * (-margin).sigmoid() ** gamma * functional.logsigmoid(margin))


def sigmoid_focal_loss_backward(
    input: torch.Tensor,
    target: torch.Tensor,
    weight: torch.Tensor,
    grad_input: torch.Tensor,
    gamma: float,
    alpha: float,
) -> None:
    """Writes each loss's slope, which the caller multiplies by the gradient."""
    sign, margin, share = _terms(input, target, weight, alpha)
    right, wrong = margin.sigmoid(), (-margin).sigmoid()
    slope = wrong**gamma * (gamma * right * functional.logsigmoid(margin) - wrong)
    grad_input.copy_(sign * share * slope)
