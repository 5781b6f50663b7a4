"""Every use of a name that PyTorch does not promise to keep.

They save microseconds on each call, or do what nothing public does. Where one is missing, a slower
public way takes its place.
"""

import contextlib
import importlib
import operator
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch
from torch.autograd import forward_ad
from torch.overrides import has_torch_function

Tensors = tuple[torch.Tensor, ...]


def _found(module: str, name: str, public_way: Any = None) -> Any:
    try:
        return getattr(importlib.import_module(module), name)
    except (ImportError, AttributeError):
        return public_way


# What is going on around a call.


def _perhaps() -> bool:
    return True


def _autocasts_anywhere() -> bool:
    return torch.is_autocast_enabled("cuda") or torch.is_autocast_enabled("cpu")


def _stream_by_object(gpu: int) -> int:
    return int(torch.cuda.current_stream(gpu).cuda_stream)


Test = Callable[[], bool]
is_autocasting: Test = _found("torch._C", "_is_any_autocast_enabled", _autocasts_anywhere)
is_profiling: Test = _found("torch.autograd", "_profiler_enabled", _perhaps)
current_stream: Callable[[int], int] = _found(
    "torch._C", "_cuda_getCurrentRawStream", _stream_by_object
)
_is_tracing: Test = _found("torch._C", "_is_tracing", _found("torch.jit", "is_tracing", bool))
_is_transforming: Test = _found("torch._C", "_are_functorch_transforms_active", _perhaps)
_has_dispatch_modes: Test = _found("torch._C", "_len_torch_dispatch_stack", _perhaps)
_dual_levels: Any = (
    forward_ad if hasattr(forward_ad, "_current_level") else SimpleNamespace(_current_level=0)
)
_is_compiling = torch.compiler.is_compiling


def is_being_traced() -> bool:
    return _is_compiling() or _is_tracing()


def _exporting_flag() -> bool:
    return torch.compiler._is_exporting_flag


# The public function, new in 2.7, is true under torch.compile as well.
is_exporting: Test = (
    _exporting_flag
    if hasattr(torch.compiler, "_is_exporting_flag")
    else _found("torch.compiler", "is_exporting", bool)
)


def is_being_transformed() -> bool:
    """By torch.func or forward mode, as far as this PyTorch tells."""
    in_func = _is_transforming is not _perhaps and _is_transforming()
    return in_func or (_dual_levels is forward_ad and _dual_levels._current_level >= 0)


def is_being_recorded() -> bool:
    """By a tracer that would leave out, without a word, a call that it is not shown."""
    if _is_compiling():  # It breaks its graph there.
        return False
    find, keys = (
        _found("torch._C", name) for name in ("_get_dispatch_mode", "_TorchDispatchModeKey")
    )
    return _is_tracing() or bool(find and keys and find(keys.PROXY) is not None)


def may_be_watched(tensors: tuple[Any, ...]) -> bool:
    """By a compiler, a tracer, a transform, a mode, a subclass or forward-mode differentiation."""
    return (
        _is_compiling()
        or _is_tracing()
        or _is_transforming()
        or _has_dispatch_modes()
        or _dual_levels._current_level >= 0
        or has_torch_function(tensors)
    )


# It rises with each change in place. Raises AttributeError or RuntimeError if there is none.
version_of: Callable[[torch.Tensor], int] = operator.attrgetter("_version")


def eager_apply(function: Any) -> Callable[..., Any]:
    """`Function.apply` spends microseconds on what only torch.func needs."""
    found: Callable[..., Any] = getattr(
        super(torch.autograd.Function, function), "apply", function.apply
    )
    return found


_will_be_run = _found("torch._C", "_will_engine_execute_node", lambda _node: True)


def will_be_run(node: Any) -> bool:
    """Whether the backward pass that is under way has any use for this node's input."""
    try:
        return bool(_will_be_run(node))
    except RuntimeError:  # For a leaf that `autograd.grad` returns, or outside the engine.
        return True


def after_empty_cache(action: Callable[[], None]) -> None:
    """PyTorch has no hook for this that leaves its allocator in place. `action` may never run."""
    if original := _found("torch._C", "_cuda_emptyCache"):

        def empty_cache() -> None:
            original()
            action()

        torch._C._cuda_emptyCache = empty_cache


# What a script has asked of PyTorch's modules and convolutions.

_HOOKS = "_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks"
_own_hooks = operator.attrgetter(*_HOOKS, "_compiled_call_impl")
_global_hooks = operator.attrgetter(*[f"_global{name}" for name in _HOOKS])


def is_call_observed(layer: torch.nn.Module) -> bool:
    """Whether calling it does more than its `forward`."""
    try:
        hooked = any(_own_hooks(layer)) or any(_global_hooks(torch.nn.modules.module))
    except AttributeError:
        return True
    return hooked or type(layer).__call__ is not torch.nn.Module.__call__


def cudnn_allows_tf32() -> bool:
    """Since PyTorch 2.9, reading the older flag is an error once a script has set the newer."""
    conv = getattr(torch.backends.cudnn, "conv", None)
    return bool(conv.fp32_precision == "tf32" if conv else torch.backends.cudnn.allow_tf32)


# Differentiating inside the dispatcher, as PyTorch's own operators do.

_one_level = _found("torch._functorch.utils", "enable_single_level_autograd_function")
_below_autograd = _found("torch._C", "_AutoDispatchBelowAutograd")
_tangents_flow = _found("torch._C", "_is_fwd_grad_enabled")
_letting_tangents_flow = _found("torch.autograd.forward_ad", "_set_fwd_grad_enabled")
_base = _found("torch.autograd.function", "_SingleLevelFunction")
differentiates_in_dispatcher = all(
    (_one_level, _below_autograd, _tangents_flow, _letting_tangents_flow, _base)
)
# A Function that is recorded at one level of torch.func, and leaves the others to its forward.
LevelFunction: Any = _base if differentiates_in_dispatcher else torch.autograd.Function


def tangents_may_flow() -> bool:
    return bool(_tangents_flow()) if differentiates_in_dispatcher else True


def apply_at_this_level(function: Any, *arguments: Any) -> Any:
    """From an Autograd kernel, which torch.func calls once for each of its levels."""
    with _one_level() if differentiates_in_dispatcher else contextlib.nullcontext():
        return function.apply(*arguments)


def below_autograd(run: Callable[[], Tensors], gradients: bool, tangents: bool) -> Tensors:
    """A Function turns both off, but torch.func's lower levels need them as they were."""
    if not differentiates_in_dispatcher:
        with torch.inference_mode():
            results = run()
        return tuple(result.clone() for result in results)
    with torch.set_grad_enabled(gradients), _letting_tangents_flow(tangents), _below_autograd():
        return run()


@contextlib.contextmanager
def outer_tangents_flowing() -> Iterator[None]:
    """PyTorch turns them off around a Function's jvp, which makes a jvp of a jvp silently zero."""
    if not differentiates_in_dispatcher:
        raise NotImplementedError("Outboard has no forward mode on this version of PyTorch")
    with _letting_tangents_flow(True):
        yield


# Compiling.


class Symbol(NamedTuple):
    identity: object
    value: int


def symbol_of(size: Any) -> Symbol | None:
    """Looks into a symbolic size without specializing it, if that can be done."""
    try:
        return Symbol(size.node.expr, int(size.node.hint))
    except AttributeError:
        return None
