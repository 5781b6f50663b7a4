"""Your own operators, from `load_ops` or the server's --ops-dir: `outboard.ops.time_two(x)`.

Each takes its manifest's inputs by position or name, and its attributes by name. It returns the
same kind of array as its first input, or a tuple of them, within that framework's gradients.
"""

from collections.abc import Callable as _Callable
from typing import Any as _Any

from outboard._adapters import user_operators as _user_operators


def __getattr__(name: str) -> _Callable[..., _Any]:
    if name.startswith("_"):
        raise AttributeError(name)
    return _user_operators.function(name)
