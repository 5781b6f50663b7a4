"""The calls of `layers` in JAX's own functions, which every transform can take."""

import math

import jax
import jax.numpy as jnp
import numpy as np

from support.plain import colour_matrices, correlation_by, layers_by, resampling_by

ACTIVATIONS = {
    "linear": lambda z: z,
    "lrelu": lambda z: math.sqrt(2) * jnp.where(z > 0, z, 0.2 * z),
    "swish": lambda z: math.sqrt(2) * z * jax.nn.sigmoid(z),
}


def bias_act(x, b=None, act="linear", clamp=None):
    y = ACTIVATIONS[act](x if b is None else x + b[:, None, None])
    return y if clamp is None else jnp.clip(y, -clamp, clamp)


def _upfirdn2d(x, f, up=1, down=1, pads=(0, 0)):
    """Along each axis in turn, by a matrix."""
    for _ in range(2):
        size = x.shape[3]
        outputs = np.arange(0, size * up + sum(pads) - len(f) + 1, down)
        taps = len(f) - 1 + outputs - pads[0] - up * np.arange(size)[:, None]
        matrix = up * jnp.asarray(f)[taps.clip(0, len(f) - 1)] * ((taps >= 0) & (taps < len(f)))
        x = (x @ matrix).swapaxes(2, 3)
    return x


upsample2d, downsample2d, filtered_lrelu = resampling_by(_upfirdn2d, bias_act)


def _hats(positions, size):
    """The weights of linear interpolation, with a last axis for the pixels."""
    return jax.nn.relu(1 - jnp.abs(positions[..., None] - jnp.arange(size)))


def grid_sample(x, grid):
    across, down = (
        _hats(((grid[..., axis] + 1) * size - 1) / 2, size)
        for axis, size in enumerate((x.shape[3], x.shape[2]))
    )
    return jnp.einsum("ncij,nhwi,nhwj->nchw", x, down, across)


def _correlate(x, w, stride, padding, spread):
    layouts = "NCHW", "HWIO", "NCHW"
    return jax.lax.conv_general_dilated(
        x, w, (stride,) * 2, [(padding, padding)] * 2, (spread,) * 2, dimension_numbers=layouts
    )


def upsample_conv_2d(x, w, f, act):
    return bias_act(4 * _upfirdn2d(_correlate(x, w, 1, len(w) - 1, 2), f, pads=(1, 1)), act=act)


def conv_downsample_2d(x, w, f, b, act):
    return bias_act(_correlate(_upfirdn2d(x, f, pads=(2, 2)), w, 2, 0, 1), b, act)


conv2d_resample, modulated_conv2d = layers_by(
    _upfirdn2d,
    bias_act,
    lambda x, w, stride, pad: _correlate(x, w.transpose(2, 3, 1, 0), stride, pad, 1),
)


def adaptive_avg_pool2d(x, sizes):
    for size in reversed(sizes):
        n, windows = x.shape[3], np.arange(size)
        pixels = np.arange(n)[:, None]
        inside = (pixels >= windows * n // size) & (pixels < -(-(windows + 1) * n // size))
        x = (x @ np.float32(inside / inside.sum(0))).swapaxes(2, 3)
    return x


def deformable_psroi_pooling(x, rois, trans, pooled_size, sample_per_part, trans_std):
    def weights(low, high, bins, shifts, size):
        steps = np.arange(sample_per_part) / sample_per_part
        within = (bins[..., None] + steps) / pooled_size + trans_std * shifts[..., None]
        at = low - 0.5 + (high + 1 - low) * within
        inside = (at >= -0.5) & (at <= size - 0.5)
        # As in MXNet, a sample in the outer half of a border pixel takes that pixel's value.
        hats = _hats(jnp.clip(at, 0, size - 1), size) * inside[..., None]
        return hats.sum(2) / jnp.maximum(inside.sum(2, keepdims=True), 1)

    bins = np.arange(pooled_size)
    boxes = []
    for box, (image, left, top, right, bottom) in enumerate(rois):
        across = weights(left, right, bins[None], trans[box, 0], x.shape[3])
        down = weights(top, bottom, bins[:, None], trans[box, 1], x.shape[2])
        boxes.append(jnp.einsum("cij,hwi,hwj->chw", x[image], down, across))
    return jnp.stack(boxes)


correlation = correlation_by(
    lambda x, rows, columns: jnp.pad(x, [(0, 0), (0, 0), (rows, rows), (columns, columns)]),
    jnp.stack,
)


def adjust_hsv_in_yiq(image, hue, saturation, value):
    for matrix in colour_matrices(hue, saturation, value):
        image = image @ jnp.array(matrix, image.dtype).T
    return image
