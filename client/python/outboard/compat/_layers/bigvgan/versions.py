"""The `forward` methods of BigVGAN that we know, by the digests of their syntax.

Many speech models hold copies of these, under other imports. `python -m
outboard.compat._layers.recognising FILE...` prints a file's.
"""

import functools
import sys
from pathlib import Path
from types import FunctionType

from outboard.compat import _digests
from outboard.compat._layers.recognising import digests_in

KNOWN = {
    "Activation1d.forward": {"9794fd9a17e68d87", "bd25045dcd4ad390"},  # Plain, and fused.
    "UpSample1d.forward": {"575689611330312f"},
    "DownSample1d.forward": {"8d27d714101db17c"},
    "LowPassFilter1d.forward": {"b1bd556ac357bfa8"},
    "Snake.forward": {"f1a1d331ef19bd93"},
    "SnakeBeta.forward": {"7219d17c954356f0"},
}


def _has_pytorchs_names(function: FunctionType) -> bool:
    if (torch := sys.modules.get("torch")) is None:
        return False
    meant = {"torch": torch, "F": torch.nn.functional, "sin": torch.sin, "pow": torch.pow}
    return all(function.__globals__.get(name, value) is value for name, value in meant.items())


@functools.lru_cache(maxsize=64)
def definition_of(function: object) -> str | None:
    """Its key in KNOWN, if it is a known version and nothing has been put around it."""
    if not isinstance(function, FunctionType) or hasattr(function, "__wrapped__"):
        return None
    name, tree = function.__qualname__, _digests.parsed(Path(function.__code__.co_filename))
    is_known = tree is not None and digests_in(tree).get(name) in KNOWN.get(name, ())
    return name if is_known and _has_pytorchs_names(function) else None
