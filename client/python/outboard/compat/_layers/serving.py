"""Decides, call by call, whether ours may take the place of a known function or layer.

Ours is given a `Scope` and then the original's arguments. It declines by returning NotImplemented,
and has to do so before it has any effect, such as drawing noise.
"""

import functools
import pkgutil
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch

from outboard._adapters.torch import private, pruning
from outboard.compat._layers import readiness, switch
from outboard.compat._layers.versions import Definition
from outboard.compat._pytorch.overriding import override

_DEVICES, _ASKED_FOR = switch.devices(), switch.is_set()
_PLAIN_TYPES = torch.Tensor, torch.nn.Parameter
_SIXTEEN_BITS = torch.float16, torch.bfloat16
_FIRST_CUDNN_9 = 90000


class Scope:
    """A known definition in its module.

    Attributes:
        names: The module's globals.
        original: The repository's own function.
    """

    def __init__(self, module: ModuleType, original: Any, definition: Definition) -> None:
        self.names, self.original, self.definition = vars(module), original, definition
        self._calls = [call.partition(".")[::2] for call in definition.calls]

    def is_intact(self) -> bool:
        """Whether all that the original calls is still what we know."""
        for first, second in self._calls:
            called = self.names.get(first)
            if not is_known(called := getattr(called, second, None) if second else called):
                return False
            if (scope := getattr(called, "_scope", None)) and not scope.is_intact():
                return False
        return True


def is_known(function: Any) -> bool:
    """A wrapper that was made with functools.wraps has the attribute too."""
    return function is not None and getattr(function, "_itself", None) is function


def stand_before(module: ModuleType, owner: Any, name: str, definition: Definition) -> None:
    scope = Scope(module, vars(owner)[name], definition)
    if definition.ours:
        ours: Callable[..., Any] = pkgutil.resolve_name(f"{__package__}.{definition.ours}")

        def if_intact(*arguments: Any, **options: Any) -> Any:
            # A compiler, a tracer or a transform gets the code that it would have had without us.
            if private.may_be_watched(()) or private.is_autocasting() or not scope.is_intact():
                return NotImplemented
            return ours(scope, *arguments, **options)

        override(owner, name, if_intact)
    function = vars(owner)[name]
    function._itself, function._scope = function, scope
    if definition.name == "conv2d":
        pruning.vetoes.append(lambda: module.weight_gradients_disabled)


class Survey:
    """Looks at many layers, and at each of their classes only once. It is good for one call."""

    def __init__(self) -> None:
        self._scopes: dict[tuple[type, str], Scope | None] = {}

    def scope_of(self, layer: Any, name: str) -> Scope | None:
        """If nobody could tell whether the layer is called, and it runs a known `name`.forward."""
        if (key := (type(layer), name)) not in self._scopes:
            self._scopes[key] = _scope_of_class(*key)
        scope = self._scopes[key]
        if scope is None or "forward" in vars(layer) or private.is_call_observed(layer):
            return None
        return scope


def _scope_of_class(kind: type, name: str) -> Scope | None:
    if not is_known(forward := getattr(kind, "forward", None)):
        return None
    scope: Scope = forward._scope  # type: ignore[union-attr]
    return scope if scope.definition.name == f"{name}.forward" and scope.is_intact() else None


def scope_of(layer: Any, name: str) -> Scope | None:
    return Survey().scope_of(layer, name)


@functools.cache
def _has_cudnn_9() -> bool:
    return (torch.backends.cudnn.version() or 0) >= _FIRST_CUDNN_9  # type: ignore[no-untyped-call]


def is_served(x: Any, axes: int | None = 4) -> bool:
    """Whether it is a plain tensor, by default of images, on a device whose layers we take."""
    if type(x) not in _PLAIN_TYPES or axes not in (x.ndim, None) or not x.numel():
        return False
    if x.is_cuda:
        is_on = "cuda" in _DEVICES and torch.backends.cudnn.enabled and _has_cudnn_9()
    else:
        is_on = x.is_cpu and "cpu" in _DEVICES
    return is_on and (_ASKED_FOR or readiness.can_run_layers(x.device))


def suits(weights: Any, dtype: torch.dtype) -> bool:
    """Whether data of that type can be convolved with them as they are."""
    return type(weights) in _PLAIN_TYPES and (
        weights.dtype == dtype or (weights.dtype == torch.float32 and dtype in _SIXTEEN_BITS)
    )


def is_constant(tensor: Any) -> bool:
    return tensor is None or not tensor.requires_grad


def like(tensor: Any, weights: torch.Tensor) -> Any:
    """In the weights' type, which the operators take beside any data that suits those."""
    return tensor if tensor is None or tensor.dtype == weights.dtype else tensor.to(weights.dtype)


def kept(weights: torch.Tensor, bias: Any, *others: Any) -> tuple[Any, Any]:
    """The parameters for a call on them and the `others`. If it has a backward pass, copies.

    Upstream keeps scaled copies, so a script may step its optimiser before that pass. Only
    modulated_conv2d reads its bias there, so another call's is among the `others`.
    """
    bias = like(bias, weights)
    if torch.is_grad_enabled():
        for tensor in (*others, weights, bias):
            if tensor is not None and tensor.requires_grad:
                return weights.clone(), None if bias is None else bias.clone()
    return weights, bias


def has_known_activation(scope: Scope, name: str) -> bool:
    """For one of NVIDIA's layers."""
    activations = scope.names["bias_act"].bias_act._activations
    return name in ("linear", "relu", "lrelu") and activations.is_upstreams(name)


def cudnn_options() -> dict[str, Any]:
    """What the script allows PyTorch's own convolutions."""
    return {
        "allow_tf32": private.cudnn_allows_tf32(),
        "deterministic": torch.backends.cudnn.deterministic,
    }


def prefers_channels_last(x: torch.Tensor, dtype: torch.dtype) -> bool:
    """For images of that type on x's device. Only cuDNN's plain float32 is faster with planes."""
    return not x.is_cuda or dtype in _SIXTEEN_BITS or private.cudnn_allows_tf32()
