"""On which devices the layers are replaced."""

import os

# Without OUTBOARD_LAYERS. Add "cuda" once the layers' CUDA code has been checked on a GPU. The CPU
# stays out, because PyTorch's own convolutions are faster there.
BY_DEFAULT: frozenset[str] = frozenset()


def devices() -> frozenset[str]:
    if not (value := os.environ.get("OUTBOARD_LAYERS")):
        return BY_DEFAULT
    return frozenset() if value == "0" else frozenset(("cpu", "cuda"))
