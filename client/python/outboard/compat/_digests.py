"""Digests that recognise a known file however it was commented, laid out or saved.

`python -m outboard.compat._digests FILE...` prints them, and nothing of the files.
"""

import ast
import hashlib
import re
import sys
import warnings
from collections.abc import Iterable
from pathlib import Path

# Only some versions of Python have these, or they follow from the rest.
_IGNORED_FIELDS = {"ctx", "kind", "type_comment", "type_ignores"}

_C_TOKEN = re.compile(
    rb"""
    //[^\n]* | /\*.*?\*/ | ^[ \t]*\#[ \t]*include[ \t]*<[^>\n]*>    # Left out.
    | ( "(?:\\.|[^"\\\n])*" | '(?:\\.|[^'\\\n])*' | \w+ | \+\+ | -- | && | \S )
    """,
    re.VERBOSE | re.DOTALL | re.MULTILINE,
)
_LOCAL_INCLUDE = re.compile(rb'^[ \t]*#[ \t]*include[ \t]*["<]([\w./-]+)[">]', re.MULTILINE)
# Forks follow PyTorch's renamings to keep their kernels compiling.
_RENAMED = {
    b". type ( ) . is_cuda": b". is_cuda",
    b". device ( ) . is_cuda": b". is_cuda",
    b". scalar_type ( )": b". type ( )",
    b". data_ptr <": b". data <",
    b"TORCH_CHECK": b"AT_CHECK",
}


def _short(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def _says_nothing(node: object) -> bool:
    """A docstring, or any other string that stands as a statement."""
    return (
        isinstance(node, ast.Expr)
        and isinstance(node.value, ast.Constant)
        and isinstance(node.value.value, str)
    )


def _spelled(node: object) -> str:
    """As ast.dump, whose text changes with the version of Python."""
    if isinstance(node, list):
        return f"[{','.join(_spelled(item) for item in node if not _says_nothing(item))}]"
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    if isinstance(node, ast.JoinedStr):  # Some versions add empty pieces.
        return "f" + _spelled([part for part in node.values if getattr(part, "value", 0) != ""])
    if not isinstance(node, ast.AST):
        return "_" if node is None else ascii(node)  # No default is not a default of None.
    fields = [
        f"{name}={_spelled(value)}"
        for name, value in sorted(ast.iter_fields(node))
        if name not in _IGNORED_FIELDS and value is not None and value != []
    ]
    return f"{type(node).__name__}({','.join(fields)})"


def of_syntax(node: ast.AST) -> str:
    """Of a module, or of one function or class in it."""
    return _short(_spelled(node).encode())


def parsed_text(source: bytes) -> ast.Module | None:
    """None if Python could not import it either."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # The import itself gives them.
            return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):
        return None


def parsed(path: Path) -> ast.Module | None:
    try:
        return parsed_text(path.read_bytes())
    except (OSError, ValueError):
        return None


def of_python(path: Path) -> str | None:
    tree = parsed(path)
    return None if tree is None else of_syntax(tree)


def _c_text(path: Path) -> bytes:
    text = b"\n".join(path.read_bytes().removeprefix(b"\xef\xbb\xbf").splitlines())
    return text.replace(b"\\\n", b"")


def of_kernel(path: Path) -> str:
    """Of a C++ or CUDA file's tokens. Forks add and drop system headers, which does not count."""
    tokens = b" ".join(filter(None, _C_TOKEN.findall(_c_text(path))))
    for name, other in _RENAMED.items():
        tokens = tokens.replace(name, other)
    return _short(tokens)


def with_headers(sources: Iterable[Path]) -> list[Path]:
    """The files, and those beside them that they include."""
    found = list(dict.fromkeys(source.resolve() for source in sources))
    for path in found:  # It grows.
        for name in _LOCAL_INCLUDE.findall(_c_text(path)):
            header = (path.parent / name.decode()).resolve()
            if header.is_file() and header not in found:
                found.append(header)
    return found


if __name__ == "__main__":
    for file in map(Path, sys.argv[1:]):
        print(of_python(file) if file.suffix == ".py" else of_kernel(file), file)
