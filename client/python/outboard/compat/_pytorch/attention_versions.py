"""The versions that we know of the extensions for deformable attention."""

from outboard.compat._pytorch.versions import _extension

# mmcv, from 1.4.0 on.
MMCV_HELPER = {"csrc/common/cuda/common_cuda_helper.hpp": "f7749b9c3386e0a6 1f95040af1e21945"}
_MMCVS_LAUNCHER = "55b15695e79147b5 b54835f87cdcd291 38cdb107812cfdff"
MMCV_ATTENTION = _extension(
    "deformable attention",
    "mmcv_attention",
    {
        "csrc/pytorch/ms_deform_attn.cpp": "376269860a3902c2",
        "csrc/pytorch/cuda/ms_deform_attn_cuda.cu": _MMCVS_LAUNCHER,
        "csrc/common/cuda/ms_deform_attn_cuda_kernel.cuh": (
            "d0b3bc7920f5b4a5 e281c8e70859a187 0e0dac4b4976ec60"
        ),
        **MMCV_HELPER,
    },
)

# Deformable DETR, whose files DINO, Mask2Former and MaskDINO have too, and GroundingDINO. To
# `outboard doctor`, mmcv's file of the same name is one more version.
ATTENTION_EXTENSION = _extension(
    "the extension for deformable attention",
    "attention_extension",
    {
        "ms_deform_attn_cuda.cu": f"00dc253727e09b4d 1e55f07529ab1da9 {_MMCVS_LAUNCHER}",
        "ms_deform_im2col_cuda.cuh": "6714ef324ae75e47",
    },
)
