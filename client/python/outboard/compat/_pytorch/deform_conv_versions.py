"""The versions that we know of the extensions for deformable convolution."""

from outboard.compat._pytorch.attention_versions import MMCV_HELPER
from outboard.compat._pytorch.versions import _extension

# DCNv2 for PyTorch 1, and its port DCNv2_latest, which has the same sampling kernels.
DCN_V2_EXTENSION = _extension(
    "DCNv2's extension",
    "dcn_v2_extension",
    {
        "dcn_v2_cpu.cpp": "0719a85c223bc3b0 40c537c3721450da 40d5c227fe2aee61",
        "dcn_v2_im2col_cpu.cpp": "7955533d32c920d3",
        "dcn_v2_im2col_cpu.h": "8fb300bce3a5bf08",
        "dcn_v2_psroi_pooling_cpu.cpp": "9ae93c8fbac7c076",
        "dcn_v2_cuda.cu": "49f8d9e6848588c5 e39059cf8d27d59c f6427d0b292d7454",
        "dcn_v2_im2col_cuda.cu": "edef12279938bf1c 59e0e1c8183419c1",
        "dcn_v2_im2col_cuda.h": "390882ddadaec9b9",
        "dcn_v2_psroi_pooling_cuda.cu": "8f1d0e6868f703c9 f3c7d5e817d53f3a e636322d0c0c88ed",
    },
)

# BasicSR, from 1.2.0 on.
DEFORM_CONV_EXTENSION = _extension(
    "BasicSR's deform_conv extension",
    "deform_conv_extension",
    {
        "deform_conv_ext.cpp": "ff34be20b96fbe2f 37b348ce12b26373",
        "deform_conv_cuda.cpp": "4286931b4aa033e1 d52f17c95c038fb7",
        "deform_conv_cuda_kernel.cu": "e86655c94b61f21a",
    },
)

# mmcv, from 1.4.0 on.
MMCV_DEFORM_CONV = _extension(
    "deformable convolution",
    "mmcv_deform_conv",
    {
        "csrc/pytorch/deform_conv.cpp": "84e5f56ff9ffac9d 00e1e12ed6a5f8ac",
        "csrc/pytorch/cpu/deform_conv.cpp": "f06c367d5fa0273f",
        "csrc/pytorch/cuda/deform_conv_cuda.cu": "9a9d6d1687b1db42",
        "csrc/common/cuda/deform_conv_cuda_kernel.cuh": "5b16591ca1187777",
        "csrc/pytorch/modulated_deform_conv.cpp": (
            "af7bc5a145c70b5d 6835bacc591d45f8 07f97ba562f36a32"
        ),
        "csrc/pytorch/cpu/modulated_deform_conv.cpp": "53493120f706dcf5",
        "csrc/pytorch/cuda/modulated_deform_conv_cuda.cu": "6ac64d05dca93607",
        "csrc/common/cuda/modulated_deform_conv_cuda_kernel.cuh": "aaf10e0a30bf17df",
        **MMCV_HELPER,
    },
)
