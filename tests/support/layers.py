"""One small call of each operator, for any framework's module, and its float64 derivatives."""

import numpy as np

BLUR = np.float32([1, 3, 3, 1]) / 8
_RANDOM = np.random.default_rng(0)
X, BIAS = np.float32(_RANDOM.normal(size=(2, 3, 9, 8))), np.float32([0.5, -1, 0.25])
GRID = np.float32(_RANDOM.uniform(-1.1, 1.1, size=(2, 5, 4, 2)))
WEIGHTS = np.float32(_RANDOM.normal(size=(3, 3, 3, 3)) / 4)
TRANS = np.float32(_RANDOM.normal(size=(2, 2, 3, 3)))
ROIS = [[0, 1, 1, 6, 7], [1, 0, 2, 5, 5]]

# Each is a function of (ops, x, other, blur), and a value for `other`.
LAYERS = {
    "lrelu": (lambda ops, x, b, f: ops.bias_act(x, b, act="lrelu", clamp=2), BIAS),
    "swish": (lambda ops, x, b, f: ops.bias_act(x, b, act="swish"), BIAS),
    "upsample2d": (lambda ops, x, b, f: ops.upsample2d(x * b[:, None, None], f), BIAS),
    "downsample2d": (lambda ops, x, b, f: ops.downsample2d(x * b[:, None, None], f), BIAS),
    "filtered_lrelu": (lambda ops, x, b, f: ops.filtered_lrelu(x, f, f, b, 2, 2, 3), BIAS),
    "grid_sample": (lambda ops, x, grid, f: ops.grid_sample(x, grid), GRID),
    "upsample_conv_2d": (lambda ops, x, w, f: ops.upsample_conv_2d(x, w, f, act="lrelu"), WEIGHTS),
    "conv_downsample_2d": (
        lambda ops, x, w, f: ops.conv_downsample_2d(x, w, f, b=w[0, 0, 0], act="swish"),
        WEIGHTS,
    ),
    "conv2d_resample": (
        lambda ops, x, w, f: ops.conv2d_resample(x, w, f, 1, 2, 1, b=w[0, 0, 0], act="lrelu"),
        WEIGHTS,
    ),
    "modulated_conv2d": (
        lambda ops, x, w, f: ops.modulated_conv2d(
            x, w, x[:, :, 0, 0] + 3, x[:, :1], w[0, 0, 0], padding=1, act="lrelu"
        ),
        WEIGHTS,
    ),
    "adaptive_avg_pool2d": (
        lambda ops, x, b, f: ops.adaptive_avg_pool2d(x * b[:, None, None], (4, 3)),
        BIAS,
    ),
    "deformable_psroi_pooling": (
        lambda ops, x, trans, f: ops.deformable_psroi_pooling(
            x, ROIS, trans, pooled_size=3, sample_per_part=2, trans_std=0.1
        ),
        TRANS,
    ),
    "correlation": (
        lambda ops, x, b, f: ops.correlation(x, x * b[:, None, None] + 1, 2, (3, 2), 2, 1, 1, 2),
        BIAS,
    ),
    "adjust_hsv_in_yiq": (
        lambda ops, x, b, f: ops.adjust_hsv_in_yiq(x[..., :3] * b, 0.7, 1.2, 0.9),
        BIAS,
    ),
}

# The same for the operators that are differentiable only once. See test_first_derivatives.py.
FIRST_ORDER_LAYERS = {
    "ms_deform_attn": (
        lambda ops, x, at, f: ops.ms_deform_attn(
            x, [[1, 3], [2, 1]], [0, 1], at, at[..., 0] - at[..., 1]
        ),
        np.float32(np.random.default_rng(1).uniform(-0.1, 1.1, size=(2, 3, 9, 2, 2, 2))),
    ),
    "filtered_snake": (
        lambda ops, x, b, f: ops.filtered_snake(x[:, :, 0], b, b * b + 0.5, f, f * f),
        BIAS,
    ),
    "deform_conv2d": (
        lambda ops, x, w, f: ops.deform_conv2d(
            x, x[:, :2] * 2, w[:, :, :1, :1], w[1, 1, 1], mask=x[:, 2:]
        ),
        WEIGHTS,
    ),
}


def expected(name):
    """y; the gradients of sum(y²); and those of the sum of both gradients' squares."""
    import torch  # Not every environment that uses the layers has it.

    import outboard.torch

    layer, other = LAYERS[name]
    leaves = [torch.tensor(a, dtype=torch.float64, requires_grad=True) for a in (X, other)]
    y = layer(outboard.torch, *leaves, torch.tensor(BLUR))
    firsts = torch.autograd.grad(y.square().sum(), leaves, create_graph=True)
    seconds = torch.autograd.grad(sum(first.square().sum() for first in firsts), leaves)
    return [tensor.detach().numpy() for tensor in (y, *firsts, *seconds)]


def assert_matches(name, results):
    """`results` are the first few of the expected ones."""
    assert len(results) > 0
    for got, truth in zip(results, expected(name), strict=False):
        got = got.detach().cpu() if hasattr(got, "detach") else got
        assert tuple(got.shape) == truth.shape
        np.testing.assert_allclose(got, truth, rtol=0, atol=2e-5 * np.abs(truth).max())
