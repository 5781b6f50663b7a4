"""Arrays of the types that are not floating."""

import numpy as np

INTEGERS_AND_BOOL = "bool", *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))


def any_bits(dtype):
    """Enough of them that many, read as floats, are signalling NaNs."""
    noise = np.random.default_rng(0).integers(256, size=(128, 128, 8), dtype=np.uint8)
    return noise[..., 0] > 127 if dtype == "bool" else noise.view(dtype)[..., 0].copy()
