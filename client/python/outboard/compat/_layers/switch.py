"""On which devices the layers are replaced."""

import os

_VARIABLE = "OUTBOARD_LAYERS"
# PyTorch's own convolutions are faster on the CPU.
_BY_DEFAULT = frozenset(("cuda",))


def is_set() -> bool:
    return bool(os.environ.get(_VARIABLE))


def devices() -> frozenset[str]:
    if not is_set():
        return _BY_DEFAULT
    return frozenset() if os.environ[_VARIABLE] == "0" else frozenset(("cpu", "cuda"))
