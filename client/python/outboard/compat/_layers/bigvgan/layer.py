"""BigVGAN's Activation1d as one call of filtered_snake, with its gradients."""

from typing import Any

import torch

import outboard.torch
from outboard._adapters.torch import private
from outboard._adapters.torch.calls import apply
from outboard._core.call import Call
from outboard.compat._layers.bigvgan.versions import definition_of
from outboard.compat._pytorch.overriding import IN_PLAIN_PYTORCH, override

_INPUTS = "x", "alpha", "beta", "fu", "fd"
_BETA_OFFSET = 1e-9


class OutboardFilteredSnake(torch.autograd.Function):
    """The operator has no second derivative, but the layer has. PyTorch's functions give that."""

    @staticmethod
    def forward(ctx: Any, logscale: bool, *inputs: Any) -> Any:
        ctx.logscale = logscale
        ctx.save_for_backward(*inputs)
        return outboard.torch.filtered_snake(*inputs, logscale=logscale)

    @staticmethod
    def backward(ctx: Any, dy: torch.Tensor) -> Any:
        inputs = dict(zip(_INPUTS, ctx.saved_tensors, strict=True))
        needed = [n for n, need in zip(_INPUTS, ctx.needs_input_grad[1:], strict=True) if need]
        if torch.is_grad_enabled():
            inputs = {name: t.view_as(t) for name, t in inputs.items()}  # alpha may be beta.
            y = IN_PLAIN_PYTORCH.filtered_snake(**inputs, logscale=ctx.logscale)
            found = torch.autograd.grad(y, [inputs[name] for name in needed], dy, create_graph=True)
        else:
            attributes, outputs = {"logscale": ctx.logscale}, tuple(f"d{name}" for name in needed)
            found = apply(Call("filtered_snake_grad", attributes, {**inputs, "dy": dy}, outputs))
        return None, *map(dict(zip(needed, found, strict=True)).get, _INPUTS)


def _class_of(part: Any) -> str | None:
    """If it runs a known `forward`, and nobody could tell whether it is called."""
    if not isinstance(part, torch.nn.Module) or "forward" in vars(part):
        return None
    name = definition_of(type(part).forward)
    return name.partition(".")[0] if name and not private.is_call_observed(part) else None


def _filters_of(layer: Any) -> tuple[torch.Tensor, torch.Tensor] | None:
    """If the layer resamples just as filtered_snake does."""
    up, down = layer.upsample, layer.downsample
    if (_class_of(up), _class_of(down)) != ("UpSample1d", "DownSample1d"):
        return None
    if _class_of(lowpass := down.lowpass) != "LowPassFilter1d" or not lowpass.padding:
        return None
    fu, fd = up.filter, lowpass.filter
    half = fu.shape[-1] // 2
    is_as_ours = (
        (up.ratio, up.stride, up.pad) == (2, 2, half - 1)
        and up.pad_left == up.pad_right == 3 * (half - 1)
        and (lowpass.stride, lowpass.pad_left, lowpass.pad_right) == (2, half - 1, half)
        and lowpass.padding_mode == "replicate"
    )
    return (fu, fd) if is_as_ours and not (fu.requires_grad or fd.requires_grad) else None


def _forward(layer: Any, x: Any) -> Any:
    # A compiler, a tracer or a transform gets the code that it would have had without us.
    if private.may_be_watched((x,)) or private.is_autocasting():
        return NotImplemented
    if not isinstance(x, torch.Tensor) or not (x.is_cuda or x.is_cpu) or not x.numel():
        return NotImplemented
    kind, filters = _class_of(act := layer.act), _filters_of(layer)
    if kind not in ("Snake", "SnakeBeta") or not filters or act.no_div_by_zero != _BETA_OFFSET:
        return NotImplemented
    inputs = x, act.alpha, act.alpha if kind == "Snake" else act.beta, *filters
    if private.may_be_watched(inputs) or any(
        (t.dtype, t.device) != (x.dtype, x.device) for t in inputs
    ):
        return NotImplemented
    if not torch.is_grad_enabled():
        return outboard.torch.filtered_snake(*inputs, logscale=act.alpha_logscale)
    return OutboardFilteredSnake.apply(bool(act.alpha_logscale), *inputs)  # type: ignore[no-untyped-call]


def stand_before(activation1d: Any) -> None:
    override(activation1d, "forward", _forward)
