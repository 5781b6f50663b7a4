"""What Python's own library has removed."""

from __future__ import annotations

import functools
import importlib
import sys
from types import ModuleType

from .patching import restore_names

TYPE_CHECKING = False  # Importing typing would slow every start of Python.
if TYPE_CHECKING:
    from typing import Any


def patch_collections(collections: ModuleType) -> None:
    abc = importlib.import_module("_collections_abc")
    restore_names(collections, {n: functools.partial(getattr, abc, n) for n in abc.__all__})


def patch_fractions(fractions: ModuleType) -> None:
    def gcd(a: Any, b: Any) -> Any:
        """Unlike math.gcd, it takes any numbers, and the result has the sign of b."""
        return gcd(b, a % b) if b else a

    restore_names(fractions, {"gcd": lambda: gcd})


def patch_inspect(inspect: ModuleType) -> None:
    def getargspec(function: Any) -> Any:
        from collections import namedtuple

        # PyTorch's optimisers have since gained keyword-only options, and a bridge may wrap them.
        is_optimiser = str(getattr(function, "__module__", "")).startswith("torch.optim.")
        full = inspect.getfullargspec(inspect.unwrap(function) if is_optimiser else function)
        if full.kwonlyargs and not is_optimiser:
            raise ValueError("Function has keyword-only parameters; use inspect.signature()")
        ArgSpec = namedtuple("ArgSpec", "args varargs keywords defaults")
        return ArgSpec(*full[:4])

    restore_names(inspect, {"getargspec": lambda: getargspec})


def patch_time(time: ModuleType) -> None:
    clock = time.perf_counter if sys.platform == "win32" else time.process_time
    restore_names(time, {"clock": lambda: clock})


def _load_source(name: str, pathname: str, file: Any = None) -> ModuleType:
    from importlib.machinery import SourceFileLoader
    from importlib.util import module_from_spec, spec_from_file_location

    loader = SourceFileLoader(name, pathname)
    spec = spec_from_file_location(name, pathname, loader=loader)
    assert spec
    module = sys.modules.setdefault(name, module_from_spec(spec))
    vars(module).update(__file__=pathname, __loader__=loader, __spec__=spec)
    loader.exec_module(module)
    return module


def imp() -> dict[str, Any]:
    return {"load_source": _load_source, "new_module": ModuleType, "reload": importlib.reload}
