"""Replaces the functions of torch_utils.ops, of StyleGAN2-ADA-PyTorch and StyleGAN3."""

import functools
import math
from types import ModuleType
from typing import Any

import torch

from outboard._ops import filters
from outboard.compat._pytorch.overriding import needs_plain_pytorch, operators_for, override
from outboard.compat._seams import Run

_PIECEWISE_LINEAR = "linear", "relu", "lrelu"


class Activations:
    """A module's `activation_funcs`, to which a program may add, and which it may change."""

    def __init__(self, module: ModuleType) -> None:
        self._module = module
        self._upstream = {name: self._entry(name) for name in module.activation_funcs}

    def _entry(self, name: str) -> tuple[Any, ...]:
        entry = self._module.activation_funcs[name]
        return entry["func"], entry["def_alpha"], entry["def_gain"], entry["cuda_idx"]

    def is_upstreams(self, name: str) -> bool:
        return name in self._upstream and self._entry(name) == self._upstream[name]


def bias_act(
    activations: Activations,
    x: Any,
    b: Any = None,
    dim: int = 1,
    act: str = "linear",
    alpha: Any = None,
    gain: Any = None,
    clamp: Any = None,
    impl: str = "cuda",
) -> Any:
    if impl != "cuda" or not (ops := operators_for(x)) or not activations.is_upstreams(act):
        return NotImplemented
    if act not in _PIECEWISE_LINEAR and x.is_cpu and torch.is_grad_enabled():
        return NotImplemented  # The original has derivatives beyond our second there.
    # Callers count on the layouts that the plugin gives.
    if not x.is_contiguous() and not (x.ndim > 2 and x.stride(1) == 1):
        x = x.contiguous()
    return ops.bias_act(x, b, dim, act, alpha, gain, clamp)


def upfirdn2d(
    x: Any,
    f: Any,
    up: Any = 1,
    down: Any = 1,
    padding: Any = 0,
    flip_filter: bool = False,
    gain: float = 1,
    impl: str = "cuda",
) -> Any:
    if impl != "cuda" or not (ops := operators_for(x, f)):
        return NotImplemented
    return ops.upfirdn2d(x, f, up, down, padding, flip_filter, gain)


def filter2d(
    x: Any, f: Any, padding: Any = 0, flip_filter: bool = False, gain: float = 1, impl: str = "cuda"
) -> Any:
    if impl != "cuda" or not (ops := operators_for(x, f)):
        return NotImplemented
    return ops.filter2d(x, f, padding, flip_filter, gain)


def upsample2d(
    x: Any,
    f: Any,
    up: Any = 2,
    padding: Any = 0,
    flip_filter: bool = False,
    gain: float = 1,
    impl: str = "cuda",
) -> Any:
    if impl != "cuda" or not (ops := operators_for(x, f)):
        return NotImplemented
    return ops.upsample2d(x, f, up, padding, flip_filter, gain)


def downsample2d(
    x: Any,
    f: Any,
    down: Any = 2,
    padding: Any = 0,
    flip_filter: bool = False,
    gain: float = 1,
    impl: str = "cuda",
) -> Any:
    if impl != "cuda" or not (ops := operators_for(x, f)):
        return NotImplemented
    return ops.downsample2d(x, f, down, padding, flip_filter, gain)


def filtered_lrelu(
    x: Any,
    fu: Any = None,
    fd: Any = None,
    b: Any = None,
    up: int = 1,
    down: int = 1,
    padding: Any = 0,
    gain: float = math.sqrt(2),
    slope: float = 0.2,
    clamp: Any = None,
    flip_filter: bool = False,
    impl: str = "cuda",
) -> Any:
    if impl != "cuda" or not (ops := operators_for(x, fu, fd)):
        return NotImplemented
    return ops.filtered_lrelu(x, fu, fd, b, up, down, padding, gain, slope, clamp, flip_filter)


def grid_sample(input: Any, grid: Any) -> Any:
    """It ignores the module's `enabled`: second derivatives work either way."""
    if needs_plain_pytorch(input):
        return torch.nn.functional.grid_sample(input, grid, align_corners=False)
    return ops.grid_sample(input, grid) if (ops := operators_for(input)) else NotImplemented


def replace_bias_act(module: ModuleType, run: Run) -> None:
    run()
    override(module, "bias_act", functools.partial(bias_act, activations := Activations(module)))
    module.bias_act._activations = activations  # For the layers that call it.


def replace_upfirdn2d(module: ModuleType, run: Run) -> None:
    run()
    override(module, "upfirdn2d", upfirdn2d)
    for ours in filter2d, upsample2d, downsample2d:
        override(module, ours.__name__, ours, calls=("upfirdn2d",))


def replace_filtered_lrelu(module: ModuleType, run: Run) -> None:
    run()
    override(module, "filtered_lrelu", filtered_lrelu, calls=("bias_act", "upfirdn2d"))


def replace_grid_sample(module: ModuleType, run: Run) -> None:
    run()
    override(module, "grid_sample", grid_sample)


# Pickles made with release 0.1.0 look for these two here.


def _parse_padding(padding: Any) -> tuple[int, ...]:
    return tuple(filters.pads_of(padding))


def _get_filter_size(f: Any) -> tuple[int, int]:
    return (1, 1) if f is None else (int(f.shape[-1]), int(f.shape[0]))
