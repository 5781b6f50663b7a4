"""Steps in where a PyTorch repository would compile an extension."""

import functools
import inspect
import os
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from outboard.compat import _extensions
from outboard.compat._notices import say_once
from outboard.compat._pytorch import versions
from outboard.compat._pytorch.deform_conv_versions import DEFORM_CONV_EXTENSION
from outboard.compat._seams import Run

# get_plugin hands `load` copies of the sources. The notice that names the originals is enough.
_declined_plugins: set[str] = set()


def _instead_of_compiling(name: str, sources: list[Any]) -> Any:
    return _extensions.instead_of_compiling(
        (*versions.EXTENSIONS, DEFORM_CONV_EXTENSION), name, sources
    )


def patch_cpp_extension(module: ModuleType, run: Run) -> None:
    run()
    original, original_inline = module.load, module.load_inline

    @functools.wraps(original)
    def load(name: str, sources: Any, *rest: Any, **options: Any) -> Any:
        if name not in _declined_plugins:
            files = [sources] if isinstance(sources, (str, os.PathLike)) else list(sources)
            if stand_in := _instead_of_compiling(name, files):
                if name.endswith("_plugin"):  # NVIDIA's code drops the result, and imports it.
                    sys.modules[name] = stand_in
                return stand_in
        return original(name, sources, *rest, **options)

    @functools.wraps(original_inline)
    def load_inline(name: str, *rest: Any, **options: Any) -> Any:
        say_once(f"leaves the extension {name} to be compiled: {_extensions.NOT_COVERED}")
        return original_inline(name, *rest, **options)

    vars(module).update(load=load, load_inline=load_inline)


def _before_get_plugin(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def get_plugin(*arguments: Any, **options: Any) -> Any:
        given = inspect.signature(original).bind(*arguments, **options).arguments
        name, folder = given["module_name"], Path(given.get("source_dir") or "")
        sources = [folder / source for source in given["sources"]]
        if all(source.is_file() for source in sources):  # Or a fork finds them in its own way.
            if stand_in := _instead_of_compiling(name, sources):
                return stand_in
            _declined_plugins.add(name)
        try:
            return original(*arguments, **options)
        finally:
            _declined_plugins.discard(name)

    return get_plugin


def patch_custom_ops(module: ModuleType, run: Run) -> None:
    """Before it calls `load`, NVIDIA's get_plugin wants a compiler and fills a build folder."""
    run()
    for name, value in list(vars(module).items()):
        is_candidate = name.startswith("get_plugin") and inspect.isfunction(value)
        if is_candidate and [*inspect.signature(value).parameters][:2] == [
            "module_name",
            "sources",
        ]:
            setattr(module, name, _before_get_plugin(value))
