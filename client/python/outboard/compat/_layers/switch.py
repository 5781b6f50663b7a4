"""On which devices the layers are replaced."""

import os

# Without OUTBOARD_LAYERS. PyTorch's own convolutions are faster on the CPU.
_BY_DEFAULT = frozenset(("cuda",))


def devices() -> frozenset[str]:
    if not (value := os.environ.get("OUTBOARD_LAYERS")):
        return _BY_DEFAULT
    return frozenset() if value == "0" else frozenset(("cpu", "cuda"))
