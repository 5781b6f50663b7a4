"""The functions and `forward` methods that we know, by the digests of their syntax.

`python -m outboard.compat._layers.recognising FILE...` prints a file's. One belongs here once it
has been read, and tests/compat/test_layers_upstream.py passes on a repository that has it.
"""

from typing import NamedTuple


class Definition(NamedTuple):
    """A known function, or method of a class, at the top level of a module.

    Attributes:
        ours: Names what takes its calls first. Without that it stays, and only counts as known.
        calls: The known functions that it calls, as it spells them. Ours declines unless they all
            are still in place, and so on downwards.
    """

    name: str
    digests: str
    ours: str | None = None
    calls: tuple[str, ...] = ()


_CONVOLUTIONS = "conv2d_gradfix.conv2d", "conv2d_gradfix.conv_transpose2d"
_RESAMPLE, _BIAS_ACT = "conv2d_resample.conv2d_resample", "bias_act.bias_act"

# These modules' functions call private ones, so the digests are of the whole files.
_GRADFIX = "1eec0c02b286746a 3f7590ab0c0bc203 d12cbc553f538b96"
IN_MODULES = {
    "conv2d_gradfix": (
        Definition("conv2d", _GRADFIX, "convolutions:conv2d"),
        Definition("conv_transpose2d", _GRADFIX, "convolutions:conv_transpose2d"),
    ),
    "conv2d_resample": (
        Definition(
            "conv2d_resample",
            "ba70df311815256b 3655590e9e4a0fbd",
            "convolutions:conv2d_resample",
            (*_CONVOLUTIONS, "upfirdn2d.upfirdn2d"),
        ),
    ),
    "fma": (Definition("fma", "e5868d5bd48d062f"),),
}

# Where there are two versions, StyleGAN2-ADA-PyTorch's comes before StyleGAN3's.
_STYLEGAN2 = (
    Definition(
        "modulated_conv2d", "3fc50f7e1797a196", "stylegan2:modulated_conv2d", (_RESAMPLE, "fma.fma")
    ),
    Definition(
        "Conv2dLayer.forward", "0686a0b2ad5e15a7", "stylegan2:conv2d_layer", (_RESAMPLE, _BIAS_ACT)
    ),
    Definition(
        "SynthesisLayer.forward",
        "5f72cc07022bc591 ceb12f6b37d23091",
        "stylegan2:synthesis_layer",
        ("modulated_conv2d", _BIAS_ACT),
    ),
    Definition(
        "ToRGBLayer.forward",
        "59e5dc416329098d",
        "stylegan2:to_rgb_layer",
        ("modulated_conv2d", _BIAS_ACT),
    ),
    Definition("SynthesisBlock.forward", "9c67deaa48c94bee", "blocks:synthesis_block_of_ada"),
    Definition("SynthesisBlock.forward", "7f1b0deea80a7ce5", "blocks:synthesis_block"),
    Definition(
        "DiscriminatorBlock.forward", "7bbe0b25901326f8", "blocks:discriminator_block_of_ada"
    ),
    Definition("DiscriminatorBlock.forward", "a7fb312224af91a9", "blocks:discriminator_block"),
    Definition("SynthesisNetwork.forward", "3fd6f7a859b13527", "blocks:chain"),
    Definition("Discriminator.forward", "d8e806a999733b68 3ba25e32011fbf2b", "blocks:chain"),
)

_STYLEGAN3 = (
    Definition(
        "modulated_conv2d", "0da245532f486a68", "stylegan3:modulated_conv2d", _CONVOLUTIONS[:1]
    ),
    Definition(
        "SynthesisLayer.forward",
        "b0cb01eb74685d0b",
        "stylegan3:synthesis_layer",
        ("modulated_conv2d", "filtered_lrelu.filtered_lrelu"),
    ),
)

# stylegan2-pytorch. Its older versions call PyTorch's convolutions directly.
_ROSINALITY = (
    Definition("FusedLeakyReLU.forward", "722808d26f028191", calls=("fused_leaky_relu",)),
    Definition("Blur.forward", "edb989c3f35e704a", calls=("upfirdn2d",)),
    Definition("NoiseInjection.forward", "e44547e77174ae87"),
    Definition("EqualConv2d.forward", "8b2b04489de33b67", "rosinality:equal_conv2d"),
    Definition(
        "EqualConv2d.forward", "8ae86f4e1bcaf4f9", "rosinality:equal_conv2d", _CONVOLUTIONS[:1]
    ),
    Definition("ModulatedConv2d.forward", "2a77cc255092066e", "rosinality:modulated_conv2d"),
    Definition(
        "ModulatedConv2d.forward", "99b4310fd6339247", "rosinality:modulated_conv2d", _CONVOLUTIONS
    ),
    Definition("StyledConv.forward", "fea42b4b63ccc1a3", "rosinality:styled_conv"),
    Definition("ToRGB.forward", "41f59b7a114a11fc", "rosinality:to_rgb"),
    Definition("ResBlock.forward", "19c2c83991190e04", "rosinality:residual_block"),
)

IN_NETWORKS = (*_STYLEGAN2, *_STYLEGAN3, *_ROSINALITY)
