"""conv2d_resample and modulated_conv2d by their definitions, in PyTorch's own functions."""

import torch
from torch.nn import functional

from outboard._ops.filters import downsampling_pads, pads_of, upsampling_pads
from outboard.compat._pytorch.overriding import IN_PLAIN_PYTORCH

plain = IN_PLAIN_PYTORCH


def conv2d_resample(
    x, w, f=None, up=1, down=1, padding=0, groups=1, flip_weight=True, flip_filter=False, **rest
):
    taps = (1, 1) if f is None else (f.shape[-1], f.shape[0])
    pads = torch.tensor(pads_of(padding))
    for factor, rule in (up, upsampling_pads), (down, downsampling_pads):
        if factor > 1:
            pads += torch.tensor([*rule(taps[0], factor), *rule(taps[1], factor)])
    x = plain.upfirdn2d(x, f if up > 1 else None, up, 1, pads.tolist(), flip_filter, up**2)
    w = w * rest.pop("weight_gain", 1)
    x = functional.conv2d(x, w if flip_weight else w.flip(2, 3), groups=groups)
    if down > 1:
        x = plain.upfirdn2d(x, f, 1, down, 0, flip_filter)
    return plain.bias_act(x, **rest)


def modulated_conv2d(
    x, w, styles, noise=None, b=None, *, demodulate=True, weight_gain=1, input_gain=1, **rest
):
    activation = {
        name: rest.pop(name) for name in ("act", "alpha", "gain", "clamp") if name in rest
    }
    rest.pop("keep_y", None)
    w = w * weight_gain
    y = conv2d_resample(x * styles[:, :, None, None] * input_gain, w, **rest)
    if demodulate:
        y = y * (styles.square() @ w.square().sum((2, 3)).T + 1e-8).rsqrt()[:, :, None, None]
    return plain.bias_act(y if noise is None else y + noise, b, **activation)
