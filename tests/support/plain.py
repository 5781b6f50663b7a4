"""What `plain_jax` and `plain_torch` can say in the same words."""

import math


def resampling_by(upfirdn2d, bias_act):
    """Gives upsample2d, downsample2d and filtered_lrelu."""

    def upsample2d(x, f):
        return upfirdn2d(x, f, up=2, pads=(2, 1))

    def downsample2d(x, f):
        return upfirdn2d(x, f, down=2, pads=(1, 1))

    def filtered_lrelu(x, fu, fd, b, up, down, padding):
        z = upfirdn2d(bias_act(x, b), fu, up=up, pads=(padding, padding))
        return upfirdn2d(bias_act(z, act="lrelu"), fd, down=down)

    return upsample2d, downsample2d, filtered_lrelu


def layers_by(upfirdn2d, bias_act, correlate):
    """Gives conv2d_resample, for downsampling by 2, and modulated_conv2d."""

    def conv2d_resample(x, w, f, _up, down, padding, b, act):
        filtered = upfirdn2d(x, f, pads=(padding + 1, padding + 1))
        return bias_act(correlate(filtered, w, down, 0), b, act)

    def modulated_conv2d(x, w, styles, noise, b, padding, act):
        norms = (styles**2 @ (w**2).sum((2, 3)).T + 1e-8) ** 0.5
        y = correlate(x * styles[:, :, None, None], w, 1, padding) / norms[:, :, None, None]
        return bias_act(y + noise, b, act)

    return conv2d_resample, modulated_conv2d


def colour_matrices(hue, saturation, value):
    """Those of adjust_hsv_in_yiq, in the order in which they are applied."""
    cosine, sine = (saturation * value * part(hue) for part in (math.cos, math.sin))
    return (
        [[0.299, 0.587, 0.114], [0.596, -0.274, -0.322], [0.211, -0.523, 0.312]],
        [[value, 0, 0], [0, cosine, -sine], [0, sine, cosine]],
        [[1, 0.95617069, 0.62143257], [1, -0.2726886, -0.64681324], [1, -1.103744, 1.70062309]],
    )
