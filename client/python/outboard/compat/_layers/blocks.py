"""Replaces StyleGAN2's blocks, so that images stay channels-last where nobody can see them.

A script can see an image through a hook, or by calling a block itself. So a block runs its layers
directly only if none is observed. And it hands on a channels-last image only while its network
runs, and only to a known block that is not observed either.
"""

import contextvars
import functools
import itertools
import math
from typing import Any

import torch

from outboard.compat._layers import serving, stylegan2
from outboard.compat._layers.serving import Scope

_HALF_THE_POWER = math.sqrt(0.5)  # For each of two branches that are added.
# The ids of the blocks whose images nobody but the next block gets.
_unseen: contextvars.ContextVar[frozenset[int]] = contextvars.ContextVar("", default=frozenset())


def chain(scope: Scope, network: Any, *arguments: Any, **options: Any) -> Any:
    """For the synthesis network and the discriminator, whose own code passes the images on."""
    kind = (
        "SynthesisBlock" if scope.definition.name.startswith("Synthesis") else "DiscriminatorBlock"
    )
    blocks = [getattr(network, f"b{resolution}") for resolution in network.block_resolutions]
    is_quiet = [serving.scope_of(block, kind) is not None for block in blocks]
    # Nothing takes the last synthesis block's features, and the epilogue wants planes.
    pairs = itertools.pairwise([*is_quiet, kind == "SynthesisBlock"])
    token = _unseen.set(
        frozenset(id(b) for b, pair in zip(blocks, pairs, strict=True) if all(pair))
    )
    try:
        return scope.original(network, *arguments, **options)
    finally:
        _unseen.reset(token)


def _takes_layers(block: Any, kinds: dict[str, str], dtype: torch.dtype) -> bool:
    for name, kind in kinds.items():
        layer = getattr(block, name)
        scope = serving.scope_of(layer, kind)
        if not (scope and stylegan2.takes_layer(scope, layer, dtype)):
            return False
    return True


def _layouts(
    block: Any, x: torch.Tensor, dtype: torch.dtype, in_float32: bool
) -> tuple[bool, bool]:
    """Whether images are channels-last within the block, and as it returns them."""
    within = serving.prefers_channels_last(x, dtype)
    as_upstreams = bool(block.channels_last) and not in_float32
    return within, within if id(block) in _unseen.get() else as_upstreams


def _as(x: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    return x if x.dtype == dtype else x.to(dtype)


def _is_square(x: Any, channels: int, side: int) -> bool:
    return serving.is_served(x) and x.shape[1:] == (channels, side, side)


def _synthesis_layers(block: Any) -> dict[str, str]:
    kinds = {"conv1": "SynthesisLayer"}
    if block.in_channels:
        kinds["conv0"] = "SynthesisLayer"
    if block.in_channels and block.architecture == "resnet":
        kinds["skip"] = "Conv2dLayer"
    if block.is_last or block.architecture == "skip":
        kinds["torgb"] = "ToRGBLayer"
    return kinds


def _synthesis_block(
    is_adas: bool,
    scope: Scope,
    block: Any,
    x: Any,
    img: Any,
    ws: Any,
    force_fp32: bool = False,
    fused_modconv: Any = None,
    *others: Any,
    noise_mode: str = "random",
    **options: Any,
) -> Any:
    """StyleGAN3's version takes `update_emas` too, and keeps to float32 on the CPU."""
    if not is_adas:
        options.pop("update_emas", None)
    side, kinds = block.resolution // 2, _synthesis_layers(block)
    # The first block starts from a constant, in a tiny image, so its own code is good enough.
    if others or options or not block.in_channels or not _is_square(x, block.in_channels, side):
        return NotImplemented
    in_float32 = force_fp32 or not (is_adas or x.is_cuda)
    dtype = torch.float16 if block.use_fp16 and not in_float32 else torch.float32
    if not (
        _takes_layers(block, kinds, dtype)
        and noise_mode in stylegan2.NOISE_MODES
        and ws.shape[1:] == (block.num_conv + block.num_torgb, block.w_dim)
        and (img is None or _is_square(img, block.img_channels, side))
        and stylegan2.fits_synthesis_layer(block.conv0, x.shape)
    ):
        return NotImplemented

    within, returned = _layouts(block, x, dtype, in_float32)
    x, (first, second, *third) = _as(x, dtype), ws.unbind(1)
    gain, skipped = 1.0, None
    if "skip" in kinds:
        gain = _HALF_THE_POWER
        skipped = stylegan2.run_conv2d_layer(block.skip, x, gain, returned)
    x = stylegan2.run_synthesis_layer(block.conv0, x, first, noise_mode, 1, within)
    x = stylegan2.run_synthesis_layer(block.conv1, x, second, noise_mode, gain, returned)
    if skipped is not None:
        x = skipped.add_(x)
    if img is not None:
        img = scope.names["upfirdn2d"].upsample2d(img, block.resample_filter)
    if "torgb" in kinds:
        colours = stylegan2.run_to_rgb_layer(block.torgb, x, third[0], channels_last=False)
        img = colours.float() if img is None else img.add_(colours)
    return x, img


def _discriminator_block(
    is_adas: bool, _scope: Scope, block: Any, x: Any, img: Any, force_fp32: bool = False
) -> Any:
    """Only the usual architectures, in which just the first block reads the image."""
    is_first = not block.in_channels
    given, channels = (img, block.img_channels) if is_first else (x, block.in_channels)
    if block.architecture == "skip" or (is_first and x is not None):
        return NotImplemented
    if not _is_square(given, channels, block.resolution):
        return NotImplemented
    in_float32 = force_fp32 or not (is_adas or given.is_cuda)
    dtype = torch.float16 if block.use_fp16 and not in_float32 else torch.float32
    is_residual = block.architecture == "resnet"
    names = "conv0", "conv1", *["fromrgb"] * is_first, *["skip"] * is_residual
    if not _takes_layers(block, dict.fromkeys(names, "Conv2dLayer"), dtype):
        return NotImplemented

    within, returned = _layouts(block, given, dtype, in_float32)
    x, gain = _as(given, dtype), _HALF_THE_POWER if is_residual else 1
    if is_first:
        x, img = stylegan2.run_conv2d_layer(block.fromrgb, x, 1, within), None
    skipped = stylegan2.run_conv2d_layer(block.skip, x, gain, returned) if is_residual else None
    x = stylegan2.run_conv2d_layer(block.conv0, x, 1, within)
    x = stylegan2.run_conv2d_layer(block.conv1, x, gain, returned)
    return x if skipped is None else skipped.add_(x), img


synthesis_block = functools.partial(_synthesis_block, False)
synthesis_block_of_ada = functools.partial(_synthesis_block, True)
discriminator_block = functools.partial(_discriminator_block, False)
discriminator_block_of_ada = functools.partial(_discriminator_block, True)
