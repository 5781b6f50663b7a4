"""Drop-ins for the operator modules of StyleGAN, its relatives and PhiFlow."""

import os as _os

from outboard.compat import _hook


def install() -> None:
    """Makes later imports of those modules give Outboard's, here and in Python child processes.

    `outboard run` does this by itself. It edits no file. Calling it again does nothing.

    Raises:
        outboard.Error: One of the modules has already been imported.
    """
    _hook.install()
    _hook.pass_on_to_children(_os.environ)


__all__ = ["install"]
