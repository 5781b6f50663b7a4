"""The versions that we know of the extensions for optical flow."""

from outboard.compat._pytorch.versions import _extension

CORRELATION = _extension(
    "FlowNet2's correlation_cuda",
    "flownet2:CORRELATION",
    {
        "correlation_cuda.cc": "576da40a24b3b9bd",
        "correlation_cuda_kernel.cu": "2fd8f5585eedcc17",
        "correlation_cuda_kernel.cuh": "154ffb0191a5f88c",
    },
)
RESAMPLE2D = _extension(
    "FlowNet2's resample2d_cuda",
    "flownet2:RESAMPLE2D",
    {
        "resample2d_cuda.cc": "c50b479e8b57197d",
        "resample2d_kernel.cu": "9aba6442614c3ebb",
        "resample2d_kernel.cuh": "8cd7b04148edd170",
    },
)
CHANNELNORM = _extension(
    "FlowNet2's channelnorm_cuda",
    "flownet2:CHANNELNORM",
    {
        "channelnorm_cuda.cc": "ccdc5d9976ade302",
        "channelnorm_kernel.cu": "900b7a17fff8d554",
        "channelnorm_kernel.cuh": "d4d6151bac23bab7",
    },
)
SAMPLER = _extension(
    "the extension of spatial-correlation-sampler",
    "correlation",
    {
        "correlation.cpp": "00a6d3b495e98e16",
        "correlation_sampler.cpp": "bbd205e816422b52",
        "correlation_cuda_kernel.cu": "01a34e1eaf876703",
    },
)
# From 1.7.0 on.
MMCV_CORRELATION = _extension(
    "correlation",
    "mmcv_correlation",
    {
        "csrc/pytorch/correlation.cpp": "77da39896c272452",
        "csrc/pytorch/cuda/correlation_cuda.cu": "b8c80ac94a9ebaa6",
        "csrc/common/cuda/correlation_cuda.cuh": "1fbb9cdfb12bdc59",
    },
)
