"""The functions and methods that we know, by the digests of their syntax.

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
        is_adas: For a block, whether it is StyleGAN2-ADA-PyTorch's version.
    """

    name: str
    digests: str
    ours: str | None = None
    calls: tuple[str, ...] = ()
    is_adas: bool = False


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
    "fma": (Definition("fma", "e5868d5bd48d062f", "fma:fma"),),
    "training_stats": (Definition("report", "b3e70a825e8a3566", "training:report"),),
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
    Definition(
        "SynthesisBlock.forward", "9c67deaa48c94bee", "synthesis:synthesis_block", is_adas=True
    ),
    Definition("SynthesisBlock.forward", "7f1b0deea80a7ce5", "synthesis:synthesis_block"),
    Definition(
        "DiscriminatorBlock.forward", "7bbe0b25901326f8", "blocks:discriminator_block", is_adas=True
    ),
    Definition("DiscriminatorBlock.forward", "a7fb312224af91a9", "blocks:discriminator_block"),
    Definition("SynthesisNetwork.forward", "3fd6f7a859b13527", "synthesis:synthesis_network"),
    Definition("Discriminator.forward", "d8e806a999733b68 3ba25e32011fbf2b", "blocks:chain"),
    Definition(
        "FullyConnectedLayer.forward",
        "7d82aae5d6d40010",
        "dense:fully_connected_layer",
        (_BIAS_ACT,),
    ),
    Definition("MinibatchStdLayer.forward", "edbee570310ecdf5", "training:minibatch_std_layer"),
    Definition("normalize_2nd_moment", "47d131189d63441c"),
    Definition("MappingNetwork.forward", "1ac3b6b6f0bd05f2", calls=("normalize_2nd_moment",)),
    Definition("StyleGAN2Loss.run_G", "b5446dce02d2d6ea", "training:run_generator_of_ada"),
    Definition("StyleGAN2Loss.run_G", "63e5af0a909b36ca", "training:run_generator"),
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
    Definition("SynthesisInput.forward", "c252255aa6f13b2f", "stylegan3:synthesis_input"),
    Definition("SynthesisNetwork.forward", "a167b63430fa9e9d", "stylegan3:synthesis_network"),
)

_MATRICES = (
    Definition("matrix", "701261c14ac54d6f"),
    Definition("translate2d", "64b22803d07c17e8"),
    Definition("translate3d", "5f775e1336ec142c"),
    Definition("scale2d", "b3b6c0af11d44a5f"),
    Definition("scale3d", "bce4fead86ab82e9"),
    Definition("rotate2d", "4cbecf58a41646ed"),
    Definition("rotate3d", "5d8a049e9bcc4312"),
    Definition("translate2d_inv", "ebd23cec361d6b25"),
    Definition("scale2d_inv", "f355a8b62ddcc956"),
    Definition("rotate2d_inv", "b6129d8ef40fbd4c"),
)
_WARPING = (
    *[f"upfirdn2d.{name}" for name in ("upfirdn2d", "upsample2d", "downsample2d")],
    "grid_sample_gradfix.grid_sample",
)
_AUGMENTATION = (
    *_MATRICES,
    Definition(
        "AugmentPipe.forward",
        "90d72d8bfefb4302",
        "augmentation:augment_pipe",
        (*[matrix.name for matrix in _MATRICES], *_WARPING),
    ),
)

# stylegan2-pytorch. Its older versions call PyTorch's convolutions directly.
_ROSINALITY = (
    Definition("FusedLeakyReLU.forward", "722808d26f028191", calls=("fused_leaky_relu",)),
    Definition("Blur.forward", "edb989c3f35e704a", calls=("upfirdn2d",)),
    Definition("NoiseInjection.forward", "e44547e77174ae87"),
    Definition(
        "EqualLinear.forward", "a671e5178d7828cc", "rosinality:equal_linear", ("fused_leaky_relu",)
    ),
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

IN_NETWORKS = (*_STYLEGAN2, *_STYLEGAN3, *_AUGMENTATION, *_ROSINALITY)
