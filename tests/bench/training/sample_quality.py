"""A measure of samples that needs no trained network: the sliced Wasserstein distance.

It compares the distributions of small patches of two sets of images, in each band of a Laplacian
pyramid, as Karras et al. proposed in "Progressive Growing of GANs" (2018). Here both sets are
scaled by the photographs' statistics, so that a wrong contrast counts too.
"""

import functools

import numpy as np
import PIL.Image
import torch
from torch.nn import functional

IMAGES, PATCH, STRIDE, DIRECTIONS, SMALLEST_SIDE = 1024, 7, 3, 128, 8
BATCH = 64


def _bands(images):
    while images.shape[-1] > SMALLEST_SIDE:
        smaller = functional.avg_pool2d(images, 2)
        yield images - functional.interpolate(smaller, scale_factor=2, mode="bilinear")
        images = smaller
    yield images


def _sorted_projections(band, directions):
    patches = band.unfold(2, PATCH, STRIDE).unfold(3, PATCH, STRIDE).permute(1, 4, 5, 0, 2, 3)
    return (directions @ patches.reshape(directions.shape[1], -1)).sort().values


def _seeded():
    """Leaves the training's own random numbers alone."""
    return torch.Generator().manual_seed(0)


def distance(samples, photographs):
    """Of two sets of as many images. Less is better."""
    directions = torch.randn(DIRECTIONS, samples.shape[1] * PATCH**2, generator=_seeded())
    directions = functional.normalize(directions).to(samples.device)
    gaps = []
    for made, real in zip(_bands(samples), _bands(photographs), strict=True):
        gap = _sorted_projections(made, directions) - _sorted_projections(real, directions)
        gaps.append(gap.abs().mean() / real.std())
    return float(torch.stack(gaps).mean())


def _samples(generator, count):
    z = torch.randn(count, generator.z_dim, generator=_seeded())
    z = z.to(next(generator.parameters()).device)
    images = [generator(part, None, noise_mode="const") for part in z.split(BATCH)]
    return torch.cat(images).clamp(-1, 1)


@functools.cache
def _photographs(path, device):
    return torch.from_numpy(np.load(path)[:IMAGES]).permute(0, 3, 1, 2).to(device) / 127.5 - 1


def of_generator(generator, path):
    """`path` holds photographs as bytes, [N, height, width, 3]."""
    photographs = _photographs(path, next(generator.parameters()).device)
    return distance(_samples(generator, len(photographs)), photographs)


def save_samples(generator, path):
    row = torch.cat([*_samples(generator, BATCH)[:24]], 2).permute(1, 2, 0)
    PIL.Image.fromarray(((row + 1) * 127.5).byte().cpu().numpy()).save(path)
