"""The functions for the users' own operators, and the loading of their folders."""

import functools
import os
import sys
from collections.abc import Callable
from typing import Any

from outboard._adapters import any_array
from outboard._adapters.tensorflow.private import hide_from_autograph
from outboard._core.call import Declaration, plain_name
from outboard._core.errors import error_for, invalid
from outboard._dispatch import user_ops
from outboard._ops.user_defined import function_for

_replacements_seen = 0


def _catch_up() -> None:
    global _replacements_seen
    user_ops.take_up_edits()
    seen, _replacements_seen = _replacements_seen, user_ops.replacements
    # What JAX has traced holds the earlier shapes and gradients, even outside jit.
    if seen != _replacements_seen and (jax := sys.modules.get("jax")):
        jax.clear_caches()


def _latest(name: str) -> Declaration:
    if user_ops.watching:
        torch = sys.modules.get("torch")
        if not (torch and torch.compiler.is_compiling()):  # It cannot follow the reading of files.
            _catch_up()
    return user_ops.declared[name]


@functools.cache
def _function_of(operator: Declaration) -> Callable[..., Any]:
    made = function_for(operator, _latest, any_array.apply)
    hide_from_autograph([made])
    return made


def function(name: str) -> Callable[..., Any]:
    user_ops.offer()  # A new connection may have another version.
    _catch_up()
    offered = user_ops.offer()
    user_ops.check_works(offered, name)
    if operator := offered.working.get(name) or offered.working.get(f"ops.{name}"):
        return _function_of(operator)
    owner = "this process" if offered.served_folder is None else "the server"
    others = ", ".join(map(plain_name, offered.working)) or "none"
    remedy = "load its folder with outboard.load_ops, or pass that as --ops-dir to outboard run"
    raise AttributeError(f"{owner} has no operator {name} (it has: {others}); {remedy}")


def load_ops(folder: "str | os.PathLike[str]", *, watch: bool = False) -> None:
    """Compiles a folder of your own operators, which `outboard.ops` then has.

    They run in this process, unless the folder is the server's --ops-dir. Call it again to take up
    edited files. A folder hides an earlier one with which it shares an operator's name.

    Args:
        watch: Whether each call of these operators first looks for edits, which slows it down.

    Raises:
        Error: An operator is broken. The folder's others work.
    """
    if not isinstance(folder, str | os.PathLike) or not (path := os.fsdecode(folder)):
        raise invalid("folder", f"is {folder!r}; give its path")
    listed = user_ops.load(path, watch)
    _catch_up()
    if listed.broken:
        raise error_for("FAILED_PRECONDITION", "\n".join(listed.broken.values()))
    if not (listed.working or watch):
        raise invalid("folder", f"{path} holds no operator; add a NAME.cu and a NAME.toml")
