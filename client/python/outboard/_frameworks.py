"""Gives each framework its own copy of the operators' signatures, and tells whose an array is."""

import importlib
import inspect
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from outboard import _operators
from outboard._call import Apply

# The package that an array's type is from, and the module that has the functions for it.
_MODULES = {
    "torch": "outboard.torch",
    "jax": "outboard.jax",
    "jaxlib": "outboard.jax",
    "tensorflow": "outboard.tensorflow",
    "mxnet": "outboard._mxnet_adapter",
}


def operators_for(framework: str, apply: Apply) -> ModuleType:
    """A module of its own, because pickle and torch.compile find functions through theirs."""
    spec: Any = _operators.__spec__
    module = ModuleType(f"{spec.name}_for_{framework}")
    sys.modules[module.__name__] = module
    vars(module).update(_apply=apply, __file__=spec.origin)
    exec(spec.loader.get_code(spec.name), vars(module))
    return module


def functions_of(operators: ModuleType) -> dict[str, Callable[..., Any]]:
    functions = inspect.getmembers(operators, inspect.isfunction)
    return {n: f for n, f in functions if f.__module__ == operators.__name__ and n[0] != "_"}


def operators_of(array: Any) -> Any:
    """The signatures that make this kind of array's results, and record their gradients."""
    for base in type(array).__mro__:
        if module := _MODULES.get(base.__module__.partition(".")[0]):
            return (sys.modules.get(module) or importlib.import_module(module))._signatures
    return sys.modules["outboard"]._signatures
