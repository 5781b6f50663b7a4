"""Finds the known definitions in a module's source, and puts ours before them."""

import ast
import collections
import functools
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import ModuleType

from outboard.compat import _digests
from outboard.compat._layers.versions import IN_NETWORKS, Definition
from outboard.compat._notices import say_once

_Defining = ast.FunctionDef | ast.ClassDef
_METHODS = "forward", "run_G"


def _bound_names(node: ast.AST) -> Iterator[str]:
    """In the node's own scope."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, _Defining):
            yield child.name
        elif isinstance(child, ast.alias):
            yield child.asname or child.name
        elif isinstance(child, ast.Name) and isinstance(child.ctx, ast.Store):
            yield child.id
        else:
            yield from _bound_names(child)


def _definitions(scope: ast.Module | ast.ClassDef) -> Iterator[_Defining]:
    """A name that is bound twice may mean either, and a later `import *` may bind any."""
    bindings = collections.Counter(_bound_names(scope))
    for node in reversed(scope.body):
        if not isinstance(node, _Defining) and "*" in _bound_names(node):
            return
        if isinstance(node, _Defining) and bindings[node.name] == 1:
            yield node


def digests_in(tree: ast.Module) -> dict[str, str]:
    """Of its functions, and of those methods of its classes that we may replace."""
    found = {}
    for node in _definitions(tree):
        if isinstance(node, ast.FunctionDef):
            found[node.name] = _digests.of_syntax(node)
            continue
        for method in _definitions(node):
            if method.name in _METHODS:
                found[f"{node.name}.{method.name}"] = _digests.of_syntax(method)
    return found


@functools.lru_cache(maxsize=16)
def known_in(source: str) -> Sequence[Definition]:
    tree = _digests.parsed_text(source.encode())
    found = digests_in(tree) if tree else {}
    return [each for each in IN_NETWORKS if found.get(each.name) in each.digests.split()]


def replace(module: ModuleType, owner: object, name: str, definition: Definition) -> None:
    """`owner` is the module or a class of it. What it has under `name` must be the definition."""
    from outboard.compat._layers import serving

    function = vars(owner).get(name)
    # A decorator or the module's own code may have put something else there.
    is_foreign = name in _METHODS and getattr(function, "__globals__", None) is not vars(module)
    if not callable(function) or is_foreign or serving.is_known(function):
        return
    serving.stand_before(module, owner, name, definition)
    if definition.ours:
        say_once("serves the layers that it knows as a whole; OUTBOARD_LAYERS=0 turns that off")


def replace_in_module(module: ModuleType, source: str, only: type | None = None) -> None:
    """With `only`, the module may still be running: just that class is complete, and functions."""
    for definition in known_in(source):
        outer, _, method = definition.name.partition(".")
        if not method:
            replace(module, module, outer, definition)
        elif only is None and isinstance(found := vars(module).get(outer), type):
            replace(module, found, method, definition)
        elif only is not None and only.__qualname__ == outer:
            replace(module, only, method, definition)


if __name__ == "__main__":
    for file in map(Path, sys.argv[1:]):
        for name, digest in digests_in(ast.parse(file.read_bytes())).items():
            print(digest, file, name)
