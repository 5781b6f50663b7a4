"""A StyleGAN2 synthesis block with NumPy alone: outboard run -- python stylegan2_block.py

The client folds the style into the weights. All work on images is one request to the server.
"""

import numpy as np
from numpy.typing import NDArray

import outboard

Array = NDArray[np.float32]
Layer = tuple[Array, Array]  # Weights as [size, size, in, out], and a bias.

BLUR = np.array([1, 3, 3, 1], np.float32)
NO_BLUR = np.ones(1, np.float32)


def modulated(layer: Layer, style: Array, demodulate: bool = True) -> Layer:
    weights, bias = layer
    weights = weights * style[:, None]
    if demodulate:
        weights /= np.sqrt(np.square(weights).sum((0, 1, 2)) + 1e-8)
    return weights, bias


def convolve(x: Array, layer: Layer, act: str) -> Array:
    """With a factor of 1 and a filter of one tap, this is a convolution that keeps the size."""
    return outboard.conv_downsample_2d(x, layer[0], NO_BLUR, factor=1, b=layer[1], act=act)


@outboard.program
def block(x: Array, up: Layer, same: Layer, to_rgb: Layer) -> tuple[Array, Array]:
    """Returns features at twice the resolution, and their image."""
    x = outboard.upsample_conv_2d(x, up[0], BLUR, b=up[1], act="lrelu")
    x = convolve(x, same, "lrelu")
    return x, convolve(x, to_rgb, "linear")


def random_inputs() -> tuple[Array, Layer, Layer, Layer]:
    generator = np.random.default_rng(0)

    def normal(*shape: int) -> Array:
        return generator.standard_normal(shape, np.float32)

    def layer(size: int, inputs: int, outputs: int) -> Layer:
        weights = normal(size, size, inputs, outputs) / np.float32(size * inputs**0.5)
        return modulated((weights, normal(outputs)), 1 + normal(inputs), demodulate=size > 1)

    return normal(1, 128, 32, 32), layer(3, 128, 64), layer(3, 64, 64), layer(1, 64, 3)


if __name__ == "__main__":
    features, image = block(*random_inputs())
    print(f"features {features.shape}, image {image.shape}")
