"""deform_conv2d by PyTorch's indexing, and operands for it."""

import itertools

import torch

LEAVES = ("input", "offset", "weight", "bias", "mask")


def _pair(value):
    return (value, value) if isinstance(value, int) else value


def deform_conv2d(
    input, offset, weight, bias=None, stride=1, padding=0, dilation=1, mask=None, edge="taps"
):
    batch, _, *sizes = input.shape
    taps, plane = weight.shape[2:], offset.shape[2:]
    offset = offset.reshape(batch, -1, *taps, 2, *plane)
    places, axes = [], zip(*map(_pair, (stride, padding, dilation)), strict=True)
    for axis, (step, pad, gap) in enumerate(axes):
        tap, pixel = (torch.arange(n[axis], device=input.device) for n in (taps, plane))
        usual = tap[:, None] * gap + pixel * step - pad
        usual = usual[:, None, :, None] if axis == 0 else usual[None, :, None, :]
        places.append(usual + offset[:, :, :, :, axis])
    if edge == "open":
        places = [torch.where(place == -1, -2, place) for place in places]
    planes = input.reshape(batch, offset.shape[1], -1, sizes[0] * sizes[1])
    columns = 0
    for corner in itertools.product((0, 1), repeat=2):
        index, share = 0, 1 if mask is None else mask.reshape(places[0].shape)
        for place, size, beyond in zip(places, sizes, corner, strict=True):
            at, fraction = place.detach().floor() + beyond, place - place.detach().floor()
            share = share * (fraction if beyond else 1 - fraction) * ((at >= 0) & (at < size))
            index = index * size + at.clamp(0, size - 1).long()
        values = planes.gather(3, index.flatten(2)[:, :, None].expand(*planes.shape[:3], -1))
        columns = columns + values * share.flatten(2)[:, :, None]
    groups = input.shape[1] // weight.shape[1]
    matrices = weight.reshape(groups, len(weight) // groups, -1)
    y = matrices @ columns.reshape(batch, groups, matrices.shape[2], -1)
    return y.reshape(batch, -1, *plane) + (0 if bias is None else bias[:, None, None])


def operands(
    shape, outputs, taps=3, groups=1, offset_groups=1, stride=1, padding=1, dilation=1, **where
):
    """Keyword arguments. Offsets are of about two pixels, and `where` is a device and a type."""
    taps = _pair(taps)
    axes = zip(shape[2:], taps, *map(_pair, (stride, padding, dilation)), strict=True)
    plane = [(n + 2 * pad - gap * (k - 1) - 1) // step + 1 for n, k, step, pad, gap in axes]
    points, inputs = offset_groups * taps[0] * taps[1], shape[1] // groups
    return {
        "input": torch.randn(shape, **where),
        "offset": 2 * torch.randn(shape[0], 2 * points, *plane, **where),
        "weight": torch.randn(outputs, inputs, *taps, **where)
        / (inputs * taps[0] * taps[1]) ** 0.5,
        "bias": torch.randn(outputs, **where),
        "stride": stride,
        "padding": padding,
        "dilation": dilation,
        "mask": torch.rand(shape[0], points, *plane, **where),
    }


def pattern_like(y):
    """A dy that every type holds exactly. Its mean is small, so float16 holds its sums too."""
    return ((torch.arange(y.numel(), device=y.device) * 37 % 101 - 49).view(y.shape) / 32).to(y)


def results(function, arguments, dtype=None):
    """y, and the gradients of its product with a fixed pattern, by name."""
    leaves = {
        name: tensor.detach().to(dtype or tensor.dtype).requires_grad_()
        for name in LEAVES
        if (tensor := arguments.get(name)) is not None
    }
    y = function(**arguments | leaves)
    gradients = torch.autograd.grad(y, list(leaves.values()), pattern_like(y))
    return {"y": y.detach(), **dict(zip(leaves, gradients, strict=True))}


def errors(got, truth):
    """The relative L2 error of each result."""
    assert {name: t.shape for name, t in got.items()} == {n: t.shape for n, t in truth.items()}
    return {name: float((got[name] - t).norm() / t.norm()) for name, t in truth.items()}


def assert_within(limit, got, truth):
    found = errors(got, truth)
    assert all(error < limit for error in found.values()), found
