"""When the package spatial_correlation_sampler is stood in for. prebuilt.py has the extensions."""

import importlib
import importlib.abc
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

from outboard.compat._loaders import only_asking
from outboard.compat._notices import say_once
from outboard.compat._pytorch import flow_versions as known
from outboard.compat._seams import Table

_PACKAGE = "spatial_correlation_sampler"


class _Sampler(importlib.abc.Loader):
    def exec_module(self, module: ModuleType) -> None:
        ours = importlib.import_module(f"{__package__}.correlation_sampler")
        vars(module).update({name: getattr(ours, name) for name in ours.__all__})
        say_once(f"stands in for {_PACKAGE}, which is not installed")


def _package(name: str, spec: ModuleSpec | None) -> ModuleSpec | None:
    return spec if spec or only_asking() else ModuleSpec(name, _Sampler(), is_package=True)


def _module(name: str, spec: ModuleSpec | None) -> ModuleSpec | None:
    is_ours = isinstance(getattr(sys.modules.get(_PACKAGE), "__loader__", None), _Sampler)
    return ModuleSpec(name, _Sampler()) if is_ours else spec


TABLE = Table(
    extensions=(known.CORRELATION, known.RESAMPLE2D, known.CHANNELNORM, known.SAMPLER),
    redirects={_PACKAGE: _package, f"{_PACKAGE}.{_PACKAGE}": _module},
)
