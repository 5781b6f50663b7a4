"""Stands in for the package spatial_correlation_sampler, which pip installs only if it builds."""

import torch

import outboard.torch
from outboard._ops.filters import Ints

__all__ = ["SpatialCorrelationSampler", "spatial_correlation_sample"]


def spatial_correlation_sample(
    input1: torch.Tensor,
    input2: torch.Tensor,
    kernel_size: Ints = 1,
    patch_size: Ints = 1,
    stride: Ints = 1,
    padding: Ints = 0,
    dilation: Ints = 1,
    dilation_patch: Ints = 1,
) -> torch.Tensor:
    """`outboard.torch.correlation`."""
    sizes = kernel_size, patch_size, stride, padding, dilation, dilation_patch
    return outboard.torch.correlation(input1, input2, *sizes)


class SpatialCorrelationSampler(torch.nn.Module):
    """`outboard.torch.correlation` as a layer."""

    # A pickled network then loads with the real package too.
    __module__ = "spatial_correlation_sampler.spatial_correlation_sampler"

    def __init__(
        self,
        kernel_size: Ints = 1,
        patch_size: Ints = 1,
        stride: Ints = 1,
        padding: Ints = 0,
        dilation: Ints = 1,
        dilation_patch: Ints = 1,
    ) -> None:
        super().__init__()
        self.kernel_size, self.patch_size = kernel_size, patch_size
        self.stride, self.padding = stride, padding
        self.dilation, self.dilation_patch = dilation, dilation_patch

    def forward(self, input1: torch.Tensor, input2: torch.Tensor) -> torch.Tensor:
        sizes = self.kernel_size, self.patch_size, self.stride, self.padding, self.dilation
        return spatial_correlation_sample(input1, input2, *sizes, self.dilation_patch)
