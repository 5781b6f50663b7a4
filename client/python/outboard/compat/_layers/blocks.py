"""Replaces StyleGAN2's blocks, so that images stay channels-last where nobody can see them.

A script can see an image through a hook, or by calling a block itself. So a block runs its layers
directly only if none is observed. And it hands on a channels-last image only while its network
runs, and only to a known block that is not observed either. The generator's are in synthesis.py.
"""

import contextvars
import itertools
import math
from typing import Any

import torch

from outboard.compat._layers import serving, stylegan2
from outboard.compat._layers.serving import Scope, Survey

HALF_THE_POWER = math.sqrt(0.5)  # For each of two branches that are added.
# The ids of the blocks whose images nobody but the next block gets.
_unseen: contextvars.ContextVar[frozenset[int]] = contextvars.ContextVar("", default=frozenset())


def chain(scope: Scope, network: Any, *arguments: Any, **options: Any) -> Any:
    """For the synthesis network and the discriminator, whose own code passes the images on."""
    kind = (
        "SynthesisBlock" if scope.definition.name.startswith("Synthesis") else "DiscriminatorBlock"
    )
    blocks = [getattr(network, f"b{resolution}") for resolution in network.block_resolutions]
    survey = Survey()
    is_quiet = [survey.scope_of(block, kind) is not None for block in blocks]
    # Nothing takes the last synthesis block's features, and the epilogue wants planes.
    pairs = itertools.pairwise([*is_quiet, kind == "SynthesisBlock"])
    token = _unseen.set(
        frozenset(id(b) for b, pair in zip(blocks, pairs, strict=True) if all(pair))
    )
    try:
        return scope.original(network, *arguments, **options)
    finally:
        _unseen.reset(token)


def dtype_of(scope: Scope, block: Any, x: torch.Tensor, force_fp32: bool) -> torch.dtype:
    """StyleGAN3's blocks keep to float32 on the CPU."""
    is_narrow = block.use_fp16 and not force_fp32 and (scope.definition.is_adas or x.is_cuda)
    return torch.float16 if is_narrow else torch.float32


def taken_layers(
    survey: Survey, block: Any, kinds: dict[str, str], dtype: torch.dtype
) -> dict[str, Any] | None:
    layers = {name: getattr(block, name) for name in kinds}
    for name, layer in layers.items():
        scope = survey.scope_of(layer, kinds[name])
        if not (scope and stylegan2.takes_layer(scope, layer, dtype)):
            return None
    return layers


def layouts(block: Any, x: torch.Tensor, dtype: torch.dtype) -> tuple[bool, bool]:
    """Whether images are channels-last within the block, and as it returns them."""
    within = serving.prefers_channels_last(x, dtype)
    as_upstreams = bool(block.channels_last) and dtype == torch.float16
    return within, within if id(block) in _unseen.get() else as_upstreams


def is_square(x: Any, channels: int, side: int) -> bool:
    return serving.is_served(x) and x.shape[1:] == (channels, side, side)


def discriminator_block(
    scope: Scope, block: Any, x: Any, img: Any, force_fp32: bool = False
) -> Any:
    """Only the usual architectures, in which just the first block reads the image."""
    is_first = not block.in_channels
    given, channels = (img, block.img_channels) if is_first else (x, block.in_channels)
    if block.architecture == "skip" or (is_first and x is not None):
        return NotImplemented
    if not is_square(given, channels, block.resolution):
        return NotImplemented
    dtype = dtype_of(scope, block, given, force_fp32)
    is_residual = block.architecture == "resnet"
    names = "conv0", "conv1", *["fromrgb"] * is_first, *["skip"] * is_residual
    if not taken_layers(Survey(), block, dict.fromkeys(names, "Conv2dLayer"), dtype):
        return NotImplemented

    within, returned = layouts(block, given, dtype)
    x, gain = given.to(dtype), HALF_THE_POWER if is_residual else 1
    if is_first:
        x, img = stylegan2.run_conv2d_layer(block.fromrgb, x, 1, within), None
    skipped = stylegan2.run_conv2d_layer(block.skip, x, gain, returned) if is_residual else None
    x = stylegan2.run_conv2d_layer(block.conv0, x, 1, within)
    x = stylegan2.run_conv2d_layer(block.conv1, x, gain, returned)
    return x if skipped is None else skipped.add_(x), img
