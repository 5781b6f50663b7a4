"""The calls of `layers` in PyTorch's own functions, which every mode and transform can take."""

import math

import torch
from torch.nn import functional

from support.convolutions import for_pytorch
from support.plain import colour_matrices, correlation_by, layers_by, resampling_by

ACTIVATIONS = {
    "linear": lambda z: z,
    "lrelu": lambda z: math.sqrt(2) * torch.where(z > 0, z, 0.2 * z),
    "swish": lambda z: math.sqrt(2) * z * z.sigmoid(),
}


def bias_act(x, b=None, act="linear", clamp=None):
    y = ACTIVATIONS[act](x if b is None else x + b[:, None, None])
    return y if clamp is None else y.clamp(-clamp, clamp)


def _upfirdn2d(x, f, up=1, down=1, pads=(0, 0)):
    """Along each axis in turn, by a matrix."""
    for _ in range(2):
        size = x.shape[3]
        outputs = torch.arange(0, size * up + sum(pads) - len(f) + 1, down, device=x.device)
        taps = len(f) - 1 + outputs - pads[0] - up * torch.arange(size, device=x.device)[:, None]
        matrix = up * f[taps.clamp(0, len(f) - 1)] * ((taps >= 0) & (taps < len(f)))
        x = (x @ matrix.to(x.dtype)).transpose(2, 3)
    return x


upsample2d, downsample2d, filtered_lrelu = resampling_by(_upfirdn2d, bias_act)


def _hats(positions, size):
    """The weights of linear interpolation, with a last axis for the pixels."""
    return (1 - (positions[..., None] - torch.arange(size, device=positions.device)).abs()).relu()


def grid_sample(x, grid):
    across, down = (
        _hats(((grid[..., axis] + 1) * size - 1) / 2, size)
        for axis, size in enumerate((x.shape[3], x.shape[2]))
    )
    return (x[:, :, None, None] * (down[..., None] * across[..., None, :])[:, None]).sum((4, 5))


def ms_deform_attn(value, shapes, starts, locations, weights):
    y = 0
    for level, ((height, width), start) in enumerate(zip(shapes, starts, strict=True)):
        image = value.narrow(1, start, height * width).unflatten(1, (height, width))
        across, down = (
            _hats(locations[:, :, :, level, :, axis] * size - 0.5, size)
            for axis, size in enumerate((width, height))
        )
        shares = (weights[:, :, :, level, :, None] * down).transpose(3, 4) @ across
        y = y + (shares[..., None] * image.permute(0, 3, 1, 2, 4)[:, None]).sum((3, 4))
    return y.flatten(2)


def upsample_conv_2d(x, w, f, act):
    x = functional.conv_transpose2d(x, for_pytorch(w, x, True), stride=2)
    return bias_act(4 * _upfirdn2d(x, f, pads=(1, 1)), act=act)


def conv_downsample_2d(x, w, f, b, act):
    y = functional.conv2d(_upfirdn2d(x, f, pads=(2, 2)), for_pytorch(w, x, False), stride=2)
    return bias_act(y, b, act)


conv2d_resample, modulated_conv2d = layers_by(
    _upfirdn2d, bias_act, lambda x, w, stride, pad: functional.conv2d(x, w, None, stride, pad)
)


def adaptive_avg_pool2d(x, sizes):
    for axis, size in enumerate(sizes, 2):
        n = x.shape[axis]
        windows = [(i * n // size, -(-(i + 1) * n // size)) for i in range(size)]
        x = torch.stack([x.narrow(axis, a, b - a).mean(axis) for a, b in windows], axis)
    return x


def deformable_psroi_pooling(x, rois, trans, pooled_size, sample_per_part, trans_std):
    def weights(low, high, bins, shifts, size):
        extent = high + 1 - low
        steps = torch.arange(sample_per_part, device=x.device, dtype=x.dtype) / sample_per_part
        at = (
            low
            - 0.5
            + extent * ((bins[..., None] + steps) / pooled_size + trans_std * shifts[..., None])
        )
        inside = (at >= -0.5) & (at <= size - 0.5)
        # As in MXNet, a sample in the outer half of a border pixel takes that pixel's value.
        hats = _hats(at.clamp(0, size - 1), size) * inside[..., None]
        return hats.sum(2) / inside.sum(2, keepdim=True).clamp(min=1)

    bins = torch.arange(pooled_size, device=x.device)
    boxes = []
    for box, (image, left, top, right, bottom) in enumerate(rois):
        across = weights(left, right, bins[None], trans[box, 0], x.shape[3])
        down = weights(top, bottom, bins[:, None], trans[box, 1], x.shape[2])
        boxes.append((x[image, :, None, None] * down[..., None] * across[..., None, :]).sum((3, 4)))
    return torch.stack(boxes)


def filtered_snake(x, alpha, beta, fu, fd, logscale=False):
    alpha, beta = ((p.exp() if logscale else p)[:, None] for p in (alpha, beta))
    length, taps, centre = x.shape[2], len(fu), len(fu) // 2 - 1
    t, k = (torch.arange(n, device=x.device) for n in (2 * length, taps))
    twice = t[:, None] + centre - k
    u = 2 * (x[:, :, (twice // 2).clamp(0, length - 1)] * (fu * (twice % 2 == 0))).sum(3)
    v = u + (alpha * u).sin() ** 2 / (beta + 1e-9)
    return (v[:, :, (t[::2, None] + k - centre).clamp(0, 2 * length - 1)] * fd).sum(3)


correlation = correlation_by(
    lambda x, rows, columns: functional.pad(x, [columns, columns, rows, rows]), torch.stack
)


def deform_conv2d(x, offset, weight, bias, mask):
    """With a kernel of one pixel."""
    rows, columns = (torch.arange(size, device=x.device) for size in x.shape[2:])
    down = _hats(rows[:, None] + offset[:, 0], x.shape[2])
    across = _hats(columns + offset[:, 1], x.shape[3])
    samples = (x[:, :, None, None] * (down[..., None] * across[..., None, :])[:, None]).sum((4, 5))
    return ((samples * mask)[:, None] * weight).sum(2) + bias[:, None, None]


def adjust_hsv_in_yiq(image, hue, saturation, value):
    for matrix in colour_matrices(hue, saturation, value):
        image = image @ torch.tensor(matrix, dtype=image.dtype, device=image.device).T
    return image
