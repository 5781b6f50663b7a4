"""When the layers are looked for. While they are switched off, nothing here touches a module."""

import functools
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from outboard.compat import _digests
from outboard.compat._layers import recognising, switch
from outboard.compat._layers.versions import IN_MODULES
from outboard.compat._seams import Run, Table


def _path_of(module: ModuleType) -> Path:
    return Path(getattr(module, "__file__", None) or "")


def _replace_operators(module: ModuleType, run: Run) -> None:
    run()
    if not switch.devices():
        return
    digest = _digests.of_python(_path_of(module))
    for definition in IN_MODULES[module.__name__.rpartition(".")[2]]:
        if digest in definition.digests.split():
            recognising.replace(module, module, definition.name, definition)


def _replace_in_network(module: ModuleType, run: Run) -> None:
    run()
    has_layers = vars(module).keys() & {"ModulatedConv2d", "FusedLeakyReLU", "StyleGAN2Loss"}
    if has_layers and switch.devices() and _path_of(module).suffix == ".py":
        recognising.replace_in_module(module, _path_of(module).read_text("utf-8", "replace"))


def _watch_persistent_classes(module: ModuleType, run: Run) -> None:
    """Each of NVIDIA's layers passes this decorator, whether it is imported or unpickled.

    The module's text, which snapshots store, stays as it is.
    """
    run()
    if not switch.devices() or not vars(module).keys() >= {"persistent_class", "_module_to_src"}:
        return
    original = module.persistent_class

    @functools.wraps(original)
    def persistent_class(cls: type, *arguments: Any, **options: Any) -> Any:
        decorated = original(cls, *arguments, **options)
        if decorated is not cls:
            home = sys.modules[cls.__module__]
            recognising.replace_in_module(home, module._module_to_src(home), only=cls)
        return decorated

    vars(module)["persistent_class"] = persistent_class


TABLE = Table(
    wrappers={
        **{f"*.{name}": _replace_operators for name in IN_MODULES},
        "*.fused_act": _replace_in_network,
        "*.loss": _replace_in_network,
        "*.model": _replace_in_network,
        "*.persistence": _watch_persistent_classes,
    }
)
