"""Replaces StyleGAN2's synthesis: each block, or where nothing is observed the whole network."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from outboard.compat._layers import dense, serving, stylegan2
from outboard.compat._layers.blocks import (
    HALF_THE_POWER,
    chain,
    dtype_of,
    is_square,
    layouts,
    taken_layers,
)
from outboard.compat._layers.serving import Scope, Survey


class _Synthesis(NamedTuple):
    """A synthesis block that we take. Its layers that have styles come in their order."""

    scope: Scope
    block: Any
    dtype: torch.dtype
    layers: dict[str, Any]

    def styled_layers(self) -> list[Any]:
        return [layer for name, layer in self.layers.items() if name != "skip"]

    def run(
        self, x: Any, img: Any, styles: Iterator[Any], noise_mode: str, within: bool, returned: bool
    ) -> tuple[Any, Any]:
        x, layers, gain, skipped = x.to(self.dtype), self.layers, 1.0, None
        if "skip" in layers:
            gain = HALF_THE_POWER
            skipped = stylegan2.run_conv2d_layer(layers["skip"], x, gain, returned)
        run = stylegan2.run_synthesis_layer
        if "conv0" in layers:
            x = run(layers["conv0"], x, next(styles), noise_mode, 1, within)
        x = run(layers["conv1"], x, next(styles), noise_mode, gain, returned)
        if skipped is not None:
            x = skipped.add_(x)
        if img is not None:
            img = self.scope.names["upfirdn2d"].upsample2d(img, self.block.resample_filter)
        if "torgb" in layers:
            colours = stylegan2.run_to_rgb_layer(layers["torgb"], x, next(styles), False)
            # The script may change its image in place, and the clamp's gradient needs the colours.
            copies = colours.requires_grad
            img = colours.to(torch.float32, copy=copies) if img is None else img.add_(colours)
        return x, img


def _synthesis_of(
    survey: Survey, scope: Scope, block: Any, ws: Any, force_fp32: bool, options: dict[str, Any]
) -> _Synthesis | None:
    """`options` are the block's, beyond `force_fp32` and `fused_modconv`."""
    known = {"noise_mode"} if scope.definition.is_adas else {"noise_mode", "update_emas"}
    if options.keys() - known or options.get("noise_mode", "none") not in stylegan2.NOISE_MODES:
        return None
    kinds = dict.fromkeys(("conv0", "conv1") if block.in_channels else ("conv1",), "SynthesisLayer")
    if block.is_last or block.architecture == "skip":
        kinds["torgb"] = "ToRGBLayer"
    if len(kinds) != block.num_conv + block.num_torgb or ws.shape[2] != block.w_dim:
        return None
    if block.in_channels and block.architecture == "resnet":
        kinds["skip"] = "Conv2dLayer"
    dtype = dtype_of(scope, block, ws, force_fp32)
    layers = taken_layers(survey, block, kinds, dtype)
    return _Synthesis(scope, block, dtype, layers) if layers else None


def synthesis_block(
    scope: Scope,
    block: Any,
    x: Any,
    img: Any,
    ws: Any,
    force_fp32: bool = False,
    fused_modconv: Any = None,
    *others: Any,
    **options: Any,
) -> Any:
    side = block.resolution // 2
    # The first block starts from a constant, in a tiny image, so its own code is good enough.
    if others or not block.in_channels or not is_square(x, block.in_channels, side):
        return NotImplemented
    if not serving.is_served(ws, 3) or ws.shape[1] != block.num_conv + block.num_torgb:
        return NotImplemented
    taken = _synthesis_of(Survey(), scope, block, ws, force_fp32, options)
    if not (
        taken
        and (img is None or is_square(img, block.img_channels, side))
        and stylegan2.fits_synthesis_layer(block.conv0, x.shape)
    ):
        return NotImplemented
    pairs = zip(taken.styled_layers(), ws.unbind(1), strict=True)
    styles = (layer.affine(w) for layer, w in pairs)
    noise_mode = options.get("noise_mode", "random")
    return taken.run(x, img, styles, noise_mode, *layouts(block, x, taken.dtype))


def _whole_synthesis(
    network: Any, ws: Any, force_fp32: bool = False, fused_modconv: Any = None, **options: Any
) -> Any:
    """If nothing within the network is observed, all of its styles take one product."""
    if not serving.is_served(ws, 3) or ws.shape[1:] != (network.num_ws, network.w_dim):
        return NotImplemented
    survey, blocks, rows, first_row = Survey(), list[_Synthesis](), list[int](), 0
    for resolution in network.block_resolutions:
        scope = survey.scope_of(block := getattr(network, f"b{resolution}"), "SynthesisBlock")
        taken = scope and _synthesis_of(survey, scope, block, ws, force_fp32, options)
        if not taken or bool(block.in_channels) != bool(blocks):
            return NotImplemented
        blocks.append(taken)
        # A block's colours share their row of ws with the next block's first layer.
        rows += range(first_row, first_row + block.num_conv + block.num_torgb)
        first_row += block.num_conv
    if not blocks or not serving.is_served(start := blocks[0].block.const, 3):
        return NotImplemented
    if not stylegan2.fits_synthesis_layer(blocks[0].layers["conv1"], (1, *start.shape)):
        return NotImplemented
    affines = [layer.affine for taken in blocks for layer in taken.styled_layers()]
    if not (all_styles := dense.styles_at_once(survey, affines, ws, rows)):
        return NotImplemented

    x, img = start.expand(len(ws), -1, -1, -1).clone(memory_format=torch.contiguous_format), None
    styles, noise_mode = iter(all_styles), options.get("noise_mode", "random")
    for taken in blocks:
        within = serving.prefers_channels_last(x, taken.dtype)
        x, img = taken.run(x, img, styles, noise_mode, within, within)
    return img


def synthesis_network(scope: Scope, network: Any, ws: Any, **options: Any) -> Any:
    img = _whole_synthesis(network, ws, **options)
    return chain(scope, network, ws, **options) if img is NotImplemented else img
