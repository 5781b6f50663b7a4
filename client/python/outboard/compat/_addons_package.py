"""Puts our functions into tensorflow_addons, or stands in where that does not import."""

import importlib.abc
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from outboard.compat._notices import say_once

NAME = "tensorflow_addons"
_MODULES = {
    "image.resampler_ops": ("resampler",),
    "image.distort_image_ops": ("adjust_hsv_in_yiq", "random_hsv_in_yiq"),
    "seq2seq.beam_search_decoder": ("gather_tree",),
}


def _refusing(module: ModuleType) -> ModuleType:
    def refuse(name: str) -> Any:
        offered = ", ".join(name for names in _MODULES.values() for name in names)
        raise AttributeError(f"Outboard's {module.__name__} has no {name}; it has only {offered}")

    vars(module).update(__getattr__=refuse, __path__=[])
    return module


def _child(parent: ModuleType, leaf: str) -> ModuleType:
    name = f"{parent.__name__}.{leaf}"
    if name not in sys.modules:
        sys.modules[name] = _refusing(ModuleType(name))
        sys.modules[name].__spec__ = ModuleSpec(name, None, is_package=True)
        setattr(parent, leaf, sys.modules[name])
    return sys.modules[name]


def _fill(package: ModuleType) -> None:
    from outboard.compat import _addons

    for path, names in _MODULES.items():
        module = package
        for leaf in path.split("."):
            module = _child(module, leaf)
            vars(module).update({name: getattr(_addons, name) for name in names})


class StandIn(importlib.abc.Loader):
    def exec_module(self, module: ModuleType) -> None:
        _fill(_refusing(module))
        say_once(f"stands in for {NAME}, with its resampler, HSV and gather_tree functions")


def wrapper(package: ModuleType, run: Callable[[], None]) -> None:
    try:
        run()
    except ImportError as error:
        say_once(f"{NAME} does not import with this TensorFlow ({error})")
        for name in [name for name in sys.modules if name.startswith(f"{NAME}.")]:
            vars(package).pop(name.split(".")[1], None)
            del sys.modules[name]
        StandIn().exec_module(package)
    else:
        _fill(package)
        say_once(f"replaced the resampler, HSV and gather_tree functions of {NAME}")
