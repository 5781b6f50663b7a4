"""Generates StyleGAN2 images with NumPy alone, on a server that may be another machine's.

    outboard serve --listen 127.0.0.1:50051
    python stylegan2_generator.py 127.0.0.1:50051

The convolutions' weights stay on the server. For each image the client works out the styles, which
are small, and sends one request. The weights here are random, so the images are only coloured
patterns. The network is the paper's without skip connections.
"""

import sys
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import outboard

Array = NDArray[np.float32]
LATENT = 64
BLUR = outboard.setup_filter([1, 3, 3, 1])


class Layer(NamedTuple):
    affine: Array  # Turns a latent into styles.
    weights: Any  # These three are arrays, here or on the server.
    bias: Any
    noise: Any
    up: int


def random_network(side: int, channels: int) -> tuple[Array, list[Layer]]:
    """The constant that it starts from, and its layers. The last one makes the colours."""
    generator = np.random.default_rng(0)

    def normal(*shape: int, scale: float = 1) -> Array:
        return generator.standard_normal(shape, np.float32) * np.float32(scale)

    def layer(outputs: int, size: int, noise: Array | None, up: int = 1) -> Layer:
        affine = normal(LATENT, channels, scale=LATENT**-0.5)
        weights = normal(outputs, channels, size, size, scale=channels**-0.5)
        return Layer(affine, weights, normal(outputs, scale=0.1), noise, up)

    layers = [layer(channels, 3, normal(4, 4, scale=0.1))]
    for now in (2**power for power in range(3, side.bit_length())):
        layers += [layer(channels, 3, normal(now, now, scale=0.1), up) for up in (2, 1)]
    return normal(1, channels, 4, 4), [*layers, layer(3, 1, None)]


def uploaded(layer: Layer) -> Layer:
    arrays = {"weights": layer.weights, "bias": layer.bias, "noise": layer.noise}
    resident: Any = {name: outboard.resident(a) for name, a in arrays.items() if a is not None}
    return layer._replace(**resident)


@outboard.program
def generate(x: Array, layers: list[Layer], latent: Array) -> Array:
    """The image comes back as an array of the same kind as x, the constant."""
    *hidden, last = layers
    for affine, weights, bias, noise, up in hidden:
        geometry: dict[str, Any] = {"up": up, "padding": 1, "f": BLUR, "flip_weight": up == 1}
        styles = 1 + latent @ affine
        x = outboard.modulated_conv2d(x, weights, styles, noise, bias, act="lrelu", **geometry)
    styles = 1 + latent @ last.affine
    return outboard.modulated_conv2d(x, last.weights, styles, b=last.bias, demodulate=False)


if __name__ == "__main__":
    outboard.connect(sys.argv[1])
    constant, layers = random_network(side=128, channels=64)
    layers = [uploaded(layer) for layer in layers]
    for seed in range(4):
        latent = np.random.default_rng(seed).standard_normal((1, LATENT), np.float32)
        image = generate(constant, layers, latent)[0].transpose(1, 2, 0)
        pixels = (127.5 + 32 * image).clip(0, 255).astype(np.uint8)
        header = b"P6 %d %d 255\n" % pixels.shape[1::-1]
        Path(f"seed{seed}.ppm").write_bytes(header + pixels.tobytes())
        print(f"wrote seed{seed}.ppm")
