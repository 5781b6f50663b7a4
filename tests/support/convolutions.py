"""StyleGAN2's layers at factor 2 as PyTorch's convolution and Outboard's filter."""

from torch.nn import functional

import outboard.torch as ops


def for_pytorch(w, x, transposed):
    """Rearranges w[size, size, in / groups, out]."""
    if not transposed:
        return w.permute(3, 2, 0, 1)
    by_group = w.flip(0, 1).unflatten(3, (x.shape[1] // w.shape[2], -1))
    return by_group.permute(3, 2, 4, 0, 1).flatten(0, 1)


def upsample(x, weight, f, groups=1):
    size, taps = weight.shape[2], len(f)
    if size == 1:
        return ops.upsample2d(functional.conv_transpose2d(x, weight, groups=groups), f)
    x = functional.conv_transpose2d(x, weight, stride=2, groups=groups)
    pads = [(taps + 2 - size) // 2, (taps - size + 1) // 2]
    return ops.upfirdn2d(x, f, padding=pads * 2, gain=4)


def downsample(x, weight, f, groups=1):
    size, taps = weight.shape[2], len(f)
    if size == 1:
        return functional.conv2d(ops.downsample2d(x, f), weight, groups=groups)
    pads = [(taps - 2 + size) // 2, (taps + size - 3) // 2]
    return functional.conv2d(ops.upfirdn2d(x, f, padding=pads * 2), weight, stride=2, groups=groups)


def upsample_conv_2d(x, w, f):
    return upsample(x, for_pytorch(w, x, True), f, x.shape[1] // w.shape[2])


def conv_downsample_2d(x, w, f):
    return downsample(x, for_pytorch(w, x, False), f, x.shape[1] // w.shape[2])
