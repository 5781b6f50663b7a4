"""Finds the files that the build puts into the package."""

import sys
from pathlib import Path


def built_file(name: str) -> Path:
    # An editable install spreads the package over two directories.
    for directory in sys.modules["outboard"].__path__:
        if (path := Path(directory, "_built", name)).exists():
            return path
    raise FileNotFoundError(f"{name} is not part of this installation; reinstall outboard")
