"""What the augmentation of StyleGAN2-ADA does to each image of a batch, worked out on the host.

Each transformation draws an amount and then a chance, in upstream's order. With the two axes of a
plane as complex numbers, composing them needs no matrices. All that decides between two outcomes
is computed in float32, as upstream's is.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


class Draw(NamedTuple):
    name: str  # The pipeline's attribute that scales the probability.
    is_normal: bool = False  # Or else the amount is uniform.
    amounts: int = 1  # For each image.


GEOMETRY = (
    Draw("xflip"),
    Draw("rotate90"),
    Draw("xint", amounts=2),
    Draw("scale", is_normal=True),
    Draw("rotate"),
    Draw("aniso", is_normal=True),
    Draw("rotate"),
    Draw("xfrac", is_normal=True, amounts=2),
)
TONE = Draw("brightness", is_normal=True), Draw("contrast", is_normal=True), Draw("lumaflip")
CHROMA = Draw("hue"), Draw("saturation", is_normal=True)


def _effective(pipe: Any, name: str, p: np.float32, amounts: Array, chances: Array) -> Array:
    """Where the transformation does not happen, its amount is 0, which changes nothing."""
    one, probability = np.float32(1), np.float32(getattr(pipe, name)) * p
    if name == "rotate":  # Either of the two rotations happens with that probability.
        probability = one - np.sqrt(min(max(one - probability, np.float32(0)), one))
    if name in ("xint", "rotate", "hue"):
        amounts = amounts * 2 - 1
    return amounts * (chances < probability)


class Choices:
    """`draws` have filled `numbers`, each with its amounts and then its chances."""

    def __init__(
        self, pipe: Any, draws: list[Draw], numbers: Array, p: np.float32, batch: int
    ) -> None:
        self._pipe, self._batch, self._amounts, start = pipe, batch, [], 0
        for name, _, count in draws:
            middle = start + count * batch
            amounts = numbers[start:middle].reshape(batch, count).T
            chances, start = numbers[middle : middle + batch], middle + batch
            self._amounts.append((name, _effective(pipe, name, p, amounts, chances)))

    def geometry(self, width: int, height: int) -> Array:
        """[3, batch]: where a step right, a step down and the centre of a result lie in its source.

        Those are in pixels from the source's centre, as x + iy.
        """
        pipe, frame = self._pipe, np.zeros((3, self._batch), complex)
        right, down, centre = frame
        right += 1
        down += 1j
        for name, amounts in self._amounts:
            amount = amounts[0].astype(float)
            if name == "xflip":
                right *= np.where(amount < 0.5, 1, -1)
            elif name in ("rotate90", "rotate"):
                turn = np.floor(amount * 4) / 2 if name == "rotate90" else amount * pipe.rotate_max
                cosine, sine = np.cos(turn * math.pi), np.sin(turn * math.pi)
                right[:], down[:] = cosine * right + sine * down, cosine * down - sine * right
            elif name == "xint":
                x, y = amounts * np.float32(pipe.xint_max)
                centre -= np.rint(x * width) * right + np.rint(y * height) * down
            elif name == "xfrac":
                centre -= (amount * width * right + amounts[1] * down * height) * pipe.xfrac_std
            elif name == "scale":
                frame[:2] /= np.exp2(amount * pipe.scale_std)
            elif name == "aniso":
                right /= (stretch := np.exp2(amount * pipe.aniso_std))
                down *= stretch
        return frame

    def colours(self, channels: int) -> Array:
        """[batch, channels, channels + 1]: a matrix for each image's colours, and then an offset.

        Each step scales grey, and scales or turns the plane of the colours that have no grey.
        """
        pipe, offset = self._pipe, np.zeros(self._batch)
        grey, chroma = np.ones(self._batch), np.ones(self._batch, complex)
        for name, amounts in self._amounts:
            amount = amounts[0].astype(float)
            if name == "brightness":
                offset = amount * pipe.brightness_std
            elif name == "contrast":
                grey *= (gain := np.exp2(amount * pipe.contrast_std))
                chroma *= gain
            elif name == "lumaflip":
                grey *= np.where(amount < 0.5, 1, -1)
            elif name == "hue":
                chroma *= np.exp(1j * math.pi * pipe.hue_max * amount)
            elif name == "saturation":
                chroma *= np.exp2(amount * pipe.saturation_std)
        identity = np.eye(channels)
        mean = np.full_like(identity, 1 / channels)
        quarter_turn = (np.roll(identity, 1, 0) - np.roll(identity, 1, 1)) / math.sqrt(3)
        factors = np.stack([grey, chroma.real, chroma.imag], 1)
        matrices = np.tensordot(factors, [mean, identity - mean, quarter_turn], 1)
        offsets = np.broadcast_to((offset * grey)[:, None, None], (self._batch, channels, 1))
        return np.concatenate([matrices, offsets], 2, dtype=np.float32)
