"""The versions that we know of StyleGAN's operators for PyTorch, from the oldest to the newest.

A kernel's digest belongs here if the kernel is upstream's own, or differs from that only in the
types it is compiled for. A module's belongs here once it has been read, and both seams pass
tests/support/upstream_checks.py on it.
"""

from outboard.compat._seams import Extension, Replacement


def _extension(title: str, stand_in: str, digests: dict[str, str]) -> Extension:
    known = frozenset(" ".join(digests.values()).split())
    return Extension(title, tuple(digests), known, f"{__package__}.{stand_in}")


def _module(
    name: str, wrapper: str, extension: Extension | None, digests: str, *relies_on: Replacement
) -> Replacement:
    known = frozenset(digests.split())
    return Replacement(name, known, f"{__package__}.{wrapper}", extension, relies_on)


# StyleGAN2-ADA-PyTorch and StyleGAN3. R3GAN adds bfloat16 to the first two plugins.

BIAS_ACT_PLUGIN = _extension(
    "NVIDIA's bias_act plugin",
    "nvidia_plugins",
    {
        "bias_act.cpp": "4581497dbfdc25b3 8772c3f4055b9229",
        "bias_act.cu": "cc22b18ee08e1fd7 810e4aac18dd1b44",
        "bias_act.h": "3daaa3bb6a2c3069",
    },
)
UPFIRDN2D_PLUGIN = _extension(
    "NVIDIA's upfirdn2d plugin",
    "nvidia_plugins",
    {
        "upfirdn2d.cpp": "b9352795f08879fb 943b44de46209207 8f646580cfd26bc7",
        "upfirdn2d.cu": "93b063dd1c45043b 360a5c83d3214fd0 deed003e6c2826eb",
        "upfirdn2d.h": "a28f83614ac4dcf0",
    },
)
FILTERED_LRELU_PLUGIN = _extension(
    "NVIDIA's filtered_lrelu plugin",
    "nvidia_plugins",
    {
        "filtered_lrelu.cpp": "7c13aca5200fc16c",
        "filtered_lrelu.cu": "742613e6cc31ac7a",
        "filtered_lrelu.h": "ac09ecf892065715",
        "filtered_lrelu_ns.cu": "64d17b40ffebc883",
        "filtered_lrelu_rd.cu": "b39ee36d92538f3d",
        "filtered_lrelu_wr.cu": "510b884d877bf8aa",
    },
)
_BIAS_ACT = _module(
    "bias_act",
    "nvidia:replace_bias_act",
    BIAS_ACT_PLUGIN,
    "2d8f9e929be6ee01 019e0e3fc8a97832 eac6334465578e0c 791b4cae5f825a58",
)
_UPFIRDN2D = _module(
    "upfirdn2d",
    "nvidia:replace_upfirdn2d",
    UPFIRDN2D_PLUGIN,
    "b4b25033e883f00d d4b997dc81e87b7b 110a5e0f8be5854c 04a5667b26724d33",
)
_NVIDIA = (
    _BIAS_ACT,
    _UPFIRDN2D,
    _module(
        "filtered_lrelu",
        "nvidia:replace_filtered_lrelu",
        FILTERED_LRELU_PLUGIN,
        "1801fc119103d93e f94dbbc68da8735d"
        " d722f9d1e72052e0 8fd51f4643e92eb1"  # StyleGAN-XL, StyleGAN-Human.
        " 96afb2a190ec7798",  # stylegan3-fun.
        _BIAS_ACT,
        _UPFIRDN2D,
    ),
    _module(
        "grid_sample_gradfix",
        "nvidia:replace_grid_sample",
        None,
        "fa5e29041cd2cdd4 6a89bf9fd8cf276d 112a889082fd3015 ff7a87daf7dfa505 97a959f7c776d6f0"
        " 59b57ad2ccb6f388",  # R3GAN.
    ),
)

# stylegan2-pytorch. Most of its descendants have a copy from some day of its history.

FUSED_EXTENSION = _extension(
    "stylegan2-pytorch's fused_bias_act extension",
    "rosinality_extensions",
    {
        "fused_bias_act.cpp": "4ed66c54ea517058 511c5fb9510cf942",
        "fused_bias_act_kernel.cu": "4cc2c876214aaab4 05fce5954f3991b5",
    },
)
UPFIRDN2D_EXTENSION = _extension(
    "stylegan2-pytorch's upfirdn2d extension",
    "rosinality_extensions",
    {
        "upfirdn2d.cpp": "7c582978b5058484 3b30bff631e0d2cc",
        "upfirdn2d_kernel.cu": "1e5d1252992ecbf2 7bc3c5486720d4c2 68da1cc49bd2cc22",
    },
)
_ROSINALITY = (
    _module(
        "fused_act",
        "rosinality:replace_activation",
        FUSED_EXTENSION,
        "0cb6718c249703c0 4380b0aba8b8d37e"
        " 2c3afb85424b5d59 b337c4ec142e1123 4244f18bcf1bcea7 ad16c9e98a1b6c85"  # BasicSR.
        " 61a90b764b6588d7",  # GPEN.
    ),
    _module(
        "fused_act",
        "rosinality:replace_activation_with_fixed_slope",
        FUSED_EXTENSION,
        "6942316fd86ecfdb d763471d50b3a6b5 af30c10656bdb419 3215daf1d1249fe5"
        " b098cadb9ba866d8",  # score-MRI.
    ),
    _module(
        "upfirdn2d",
        "rosinality:replace_upfirdn2d_without_cpu_code",
        UPFIRDN2D_EXTENSION,
        "e9222a2eefa0862b 13a3b4b4e41d4571",
    ),
    _module(
        "upfirdn2d",
        "rosinality:replace_upfirdn2d_of_two_pads",
        UPFIRDN2D_EXTENSION,
        "328d5b798c87db8a"
        " 71c1bd12e25dd3af 76d8c8c2c4d49f61 7b5a0553fbea1a05 dca0cf2ecdd424a1"  # BasicSR.
        " d3ff9876fac56562"
        " ed8aea49eeb73e11 dbaca768a8ad1990 303278a47db9ce9f"  # GPEN, sgmse, StyleCLIP.
        " 60491153d26162a2",  # score-MRI.
    ),
    _module(
        "upfirdn2d",
        "rosinality:replace_upfirdn2d",
        UPFIRDN2D_EXTENSION,
        "bf0bcc2325ee96c0 4e2c094bae9800cc",  # The second has only its code for the CPU.
    ),
)

# mmcv, from 1.3.0 on. Its one extension holds every operator; these are the files of ours.

MMCV_EXTENSION = _extension(
    "the StyleGAN operators of mmcv's extension",
    "mmcv_extension",
    {
        "csrc/pytorch/bias_act.cpp": "29855bca7345b8df",
        "csrc/pytorch/filtered_lrelu.cpp": "d76e0616f5ee5412",
        "csrc/pytorch/fused_bias_leakyrelu.cpp": "3ca721a19392e77a c803ee8a4928b0eb",
        "csrc/pytorch/upfirdn2d.cpp": "3083c7564cdeab5c c0a565401ca2a10a 78e9858049841e7a",
        "csrc/pytorch/**/bias_act_cuda.cu": "4a75589453d513f7 2f99a77effd201d2",
        "csrc/pytorch/**/filtered_lrelu.cu": "18439bcbfc650320 45dd4cf4d7c3aea0 6b66a9a29d0b640b",
        "csrc/pytorch/**/fused_bias_leakyrelu_cuda.cu": "c9198882aa51cd1b",
        "csrc/pytorch/**/upfirdn2d_kernel.cu": "7bc3c5486720d4c2 10d74838afafc31d c494be64dba29629",
    },
)
_MMCV_BIAS_ACT = _module(
    "bias_act", "mmcv:replace_bias_act", MMCV_EXTENSION, "b205679e82738320 d097d1bbe54dfd4b"
)
_MMCV_UPFIRDN2D = _module(
    "upfirdn2d", "mmcv:replace_upfirdn2d", MMCV_EXTENSION, "87a1c3f018e4e1cb 8652014ac434a452"
)
_MMCV = (
    _MMCV_BIAS_ACT,
    _MMCV_UPFIRDN2D,
    _module(
        "filtered_lrelu",
        "mmcv:replace_filtered_lrelu",
        MMCV_EXTENSION,
        "dab1551068f88759 8ad2390b94311ddf",
        _MMCV_BIAS_ACT,
        _MMCV_UPFIRDN2D,
    ),
    _module(
        "fused_bias_leakyrelu",
        "mmcv:replace_activation",
        MMCV_EXTENSION,
        "bf5c7bc9020c06d5 3e68f2d9af609c11 6dfe54a6e96c6e7a 2acaafc8c728cfcb f39232360085a383"
        " 5d7e84adfaa79335 09f420da49243492 0a87795d7b20d545",
    ),
    _module(
        "upfirdn2d",
        "rosinality:replace_upfirdn2d_of_two_pads",
        MMCV_EXTENSION,
        "af2bb9cc07f40c7d 017fb2034a7a0f69",
    ),
    _module(
        "upfirdn2d",
        "rosinality:replace_upfirdn2d",
        MMCV_EXTENSION,
        "00a97ac66475849e 0f384d5588fdcd44 493de4d6b761168c",
    ),
)

# BigVGAN.

BIGVGAN_EXTENSION = _extension(
    "BigVGAN's anti_alias_activation_cuda",
    "bigvgan",
    {
        "anti_alias_activation.cpp": "2dff62141a94a33a",
        "anti_alias_activation_cuda.cu": "ee149c9a9f4389ca",
        "compat.h": "1d7245d89a3dcfb2",
        "type_shim.h": "09fb962c3a5508b7",
    },
)

EXTENSIONS = (
    BIGVGAN_EXTENSION,
    BIAS_ACT_PLUGIN,
    UPFIRDN2D_PLUGIN,
    FILTERED_LRELU_PLUGIN,
    FUSED_EXTENSION,
    UPFIRDN2D_EXTENSION,
)
REPLACEMENTS = (*_NVIDIA, *_ROSINALITY, *_MMCV)
