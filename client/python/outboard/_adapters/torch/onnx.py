"""Calls in terms of PyTorch's own functions, so that an ONNX export holds standard operators."""

import math
from typing import Any

import torch
from torch.nn import functional

from outboard._core.call import Call
from outboard._core.errors import error_for
from outboard._ops.filters import factors, pads_of

_ACTIVATIONS: dict[str, Any] = {
    "linear": lambda z: z,
    "relu": torch.relu,
    "tanh": torch.tanh,
    "sigmoid": torch.sigmoid,
    "elu": functional.elu,
    "selu": functional.selu,
    "softplus": functional.softplus,
    "swish": lambda z: z * torch.sigmoid(z),
}


def _bias_act(x: Any, dim: int, act: str, alpha: Any, gain: Any, clamp: Any, b: Any = None) -> Any:
    if b is not None:
        x = x + b.to(x.dtype).reshape([-1] + [1] * (x.ndim - 1 - dim))
    if act == "lrelu":
        x = functional.leaky_relu(x, 0.2 if alpha is None else alpha)
    else:
        x = _ACTIVATIONS[act](x)
    if gain is None:
        gain = math.sqrt(2) if act in ("relu", "lrelu", "swish") else 1
    x = x if gain == 1 else x * gain
    return x if clamp is None else x.clamp(-clamp, clamp)


def _upfirdn2d(
    x: Any, up: Any, down: Any, padding: Any, flip_filter: bool, gain: float, f: Any = None
) -> Any:
    (up_x, up_y), (down_x, down_y) = factors("up", up), factors("down", down)
    batch, channels, height, width = x.shape
    x = functional.pad(x.reshape(-1, height, 1, width, 1), [0, up_x - 1, 0, 0, 0, up_y - 1])
    x = functional.pad(x.reshape(-1, 1, height * up_y, width * up_x), pads_of(padding))
    f = x.new_ones(1, 1) if f is None else f.to(x.dtype)
    f = f if flip_filter else f.flip(list(range(f.ndim)))
    if f.ndim == 1:
        x = functional.conv2d(x, f[None, None, None], stride=(1, down_x))
        f, down_x = f[:, None], 1
    x = functional.conv2d(x, (f * gain)[None, None], stride=(down_y, down_x))
    return x.reshape(batch, channels, x.shape[2], x.shape[3])


def _filtered_lrelu(
    x: Any,
    up: int,
    down: int,
    padding: Any,
    gain: float,
    slope: float,
    clamp: Any,
    flip_filter: bool,
    b: Any = None,
    fu: Any = None,
    fd: Any = None,
) -> Any:
    z = _upfirdn2d(
        _bias_act(x, 1, "linear", None, 1, None, b), up, 1, padding, flip_filter, up**2, fu
    )
    return _upfirdn2d(_bias_act(z, 1, "lrelu", slope, gain, clamp), 1, down, 0, flip_filter, 1, fd)


def _filtered_snake(x: Any, alpha: Any, beta: Any, fu: Any, fd: Any, logscale: bool) -> Any:
    alpha, beta = ((p.exp() if logscale else p).to(x.dtype)[:, None] for p in (alpha, beta))
    half, channels = int(fu.shape[-1]) // 2, int(x.shape[1])
    fu, fd = (f.to(x.dtype).reshape(1, 1, -1).expand(channels, -1, -1) for f in (fu, fd))
    x = functional.pad(x, [half, half], mode="replicate")
    u = 2 * functional.conv_transpose1d(x, fu, stride=2, padding=3 * half - 1, groups=channels)
    v = u + torch.sin(alpha * u) ** 2 / (beta + 1e-9)
    v = functional.pad(v, [half - 1, half], mode="replicate")
    return functional.conv1d(v, fd, stride=2, groups=channels)


_COMPOSITIONS: dict[str, Any] = {
    "bias_act": _bias_act,
    "upfirdn2d": _upfirdn2d,
    "filtered_lrelu": _filtered_lrelu,
    "filtered_snake": _filtered_snake,
}


def composed(call: Call) -> Any:
    if call.operator not in _COMPOSITIONS:
        remedy = f"export PyTorch's own functions in its place; only {', '.join(_COMPOSITIONS)} can"
        raise error_for("UNIMPLEMENTED", f"{call.operator} cannot be exported to ONNX; {remedy}")
    return _COMPOSITIONS[call.operator](**call.inputs, **call.attributes)
