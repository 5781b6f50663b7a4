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


def correlation_by(pad, stack):
    """Gives correlation. `pad(x, rows, columns)` adds zeros on both sides of each axis."""

    def correlation(
        a, b, kernel_size=1, patch_size=1, stride=1, padding=0, dilation=1, dilation_patch=1
    ):
        given = kernel_size, patch_size, stride, padding, dilation, dilation_patch
        kernel, patch, stride, padding, dilation, spacing = (
            (value, value) if isinstance(value, int) else value for value in given
        )

        def span(x, axis, start, step, count):
            return x[(slice(None),) * axis + (slice(start, start + (count - 1) * step + 1, step),)]

        a = pad(a, *padding)
        b = pad(b, *(padding[axis] + patch[axis] * spacing[axis] for axis in (0, 1)))
        for axis in 0, 1:  # It puts the shifts after the channels.
            first = (patch[axis] - (patch[axis] - 1) // 2) * spacing[axis]
            starts = [first + shift * spacing[axis] for shift in range(patch[axis])]
            b = stack([span(b, 2 + 2 * axis, at, 1, a.shape[2 + axis]) for at in starts], 2 + axis)
        y = (a[:, :, None, None] * b).sum(1)
        for axis in 0, 1:
            starts = [tap * dilation[axis] for tap in range(kernel[axis])]
            count = (y.shape[3 + axis] - starts[-1] - 1) // stride[axis] + 1
            y = sum(span(y, 3 + axis, at, stride[axis], count) for at in starts)
        return y

    return correlation


def colour_matrices(hue, saturation, value):
    """Those of adjust_hsv_in_yiq, in the order in which they are applied."""
    cosine, sine = (saturation * value * part(hue) for part in (math.cos, math.sin))
    return (
        [[0.299, 0.587, 0.114], [0.596, -0.274, -0.322], [0.211, -0.523, 0.312]],
        [[value, 0, 0], [0, cosine, -sine], [0, sine, cosine]],
        [[1, 0.95617069, 0.62143257], [1, -0.2726886, -0.64681324], [1, -1.103744, 1.70062309]],
    )
