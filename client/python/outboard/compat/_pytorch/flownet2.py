"""Stands in for the three extensions of flownet2-pytorch, which write into tensors they are given.

The originals run only on a GPU, and have not been compared with these. So these take only the
arguments whose meaning is beyond doubt, which are those that FlowNet2 and PWC-Net pass.
"""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch

import outboard.torch
from outboard._adapters.torch.calls import apply
from outboard._core.call import Call
from outboard._core.errors import error_for, invalid
from outboard.compat._pytorch import correlation

Tensor = torch.Tensor

_WARP: dict[str, Any] = {
    "boundary": "replicate",
    "order": "reversed",
    "channels": "first",
    "coords_axis": 1,
}


def _require(name: str, value: Any, known: Any) -> None:
    if value != known:
        problem = f"is {value}, and Outboard knows FlowNet2's extension only with {known}"
        raise invalid(name, f"{problem}; build the extension, or use outboard.torch's operators")


def _cost_volume(
    pad_size: int,
    kernel_size: int,
    max_displacement: int,
    stride1: int,
    stride2: int,
    corr_multiply: int,
) -> dict[str, Any]:
    """The attributes of `correlation`. The padding makes up for the border that is cropped."""
    _require("kernel_size", kernel_size, 1)
    _require("stride1", stride1, 1)
    _require("corr_multiply", corr_multiply, 1)
    _require("pad_size", pad_size, max_displacement)
    if stride2 < 1 or max_displacement % stride2:
        raise invalid("stride2", f"is {stride2}; give a divisor of max_displacement")
    return {"patch_size": 2 * max_displacement // stride2 + 1, "dilation_patch": stride2}


def _correlate(a: Tensor, b: Tensor, _a: Tensor, _b: Tensor, output: Tensor, *sizes: int) -> int:
    y = outboard.torch.correlation(a, b, **_cost_volume(*sizes))
    torch.div(y.flatten(1, 2), a.shape[1], out=output)
    return 1


def _correlate_back(
    a: Tensor, b: Tensor, _a: Tensor, _b: Tensor, dy: Tensor, da: Tensor, db: Tensor, *sizes: int
) -> int:
    attributes = _cost_volume(*sizes)
    dy = dy.reshape(len(dy), *[attributes["patch_size"]] * 2, *dy.shape[2:])
    for sums, gradient in zip(correlation.gradients(a, b, dy, **attributes), (da, db), strict=True):
        torch.div(sums, a.shape[1], out=gradient)
    return 1


def _positions(image: Tensor, flow: Tensor, kernel_size: int, bilinear: bool) -> Tensor:
    _require("kernel_size", kernel_size, 1)
    _require("bilinear", bilinear, True)
    batch, _, height, width = image.shape
    _require("input2", list(flow.shape), [batch, 2, height, width])
    positions = flow.to(torch.promote_types(flow.dtype, torch.float32), copy=True)
    positions[:, 0].add_(torch.arange(width, device=flow.device))
    positions[:, 1].add_(torch.arange(height, device=flow.device)[:, None])
    return positions


def _warp(image: Tensor, flow: Tensor, output: Tensor, kernel_size: int, bilinear: bool) -> None:
    positions = _positions(image, flow, kernel_size, bilinear)
    output.copy_(outboard.torch.resample(image, positions, **_WARP))


def _warp_back(
    image: Tensor,
    flow: Tensor,
    dy: Tensor,
    dimage: Tensor,
    dflow: Tensor,
    kernel_size: int,
    bilinear: bool,
) -> None:
    inputs = {"x": image, "coords": _positions(image, flow, kernel_size, bilinear), "dy": dy}
    call = Call("resample_grad", {**_WARP, "deterministic": False}, inputs, ("dx", "dcoords"))
    for gradient, found in zip((dimage, dflow), apply(call), strict=True):
        gradient.copy_(found)


def _norm(x: Tensor, output: Tensor, norm_deg: int) -> None:
    _require("norm_deg", norm_deg, 2)
    output.copy_(torch.linalg.vector_norm(x, dim=1, keepdim=True))


def _norm_back(x: Tensor, norm: Tensor, dy: Tensor, dx: Tensor, norm_deg: int) -> None:
    _require("norm_deg", norm_deg, 2)
    torch.mul(x / norm.masked_fill(norm == 0, 1), dy, out=dx)


def _extension(forward: Callable[..., Any], backward: Callable[..., Any]) -> SimpleNamespace:
    def once(*arguments: Any) -> Any:
        if torch.is_grad_enabled():  # The repository's Functions would give zeros for it.
            message = "FlowNet2's extensions have no second derivative; leave out create_graph"
            raise error_for("UNIMPLEMENTED", message)
        return backward(*arguments)

    return SimpleNamespace(forward=forward, backward=once, __all__=["forward", "backward"])


CORRELATION = _extension(_correlate, _correlate_back)
RESAMPLE2D = _extension(_warp, _warp_back)
CHANNELNORM = _extension(_norm, _norm_back)
