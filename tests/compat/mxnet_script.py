"""Run by test_mxnet.py, in the old environment that MXNet needs."""

import sys

import mxnet as mx
import numpy as np

import outboard
from outboard import compat

outboard.connect(sys.argv[1])
mx.random.seed(0)


def results(function, arrays, **arguments):
    for array in arrays:
        array.attach_grad()
    with mx.autograd.record():
        y = function(*[1 * array for array in arrays], **arguments)  # Still in MXNet's queue.
        loss = (y * y).sum()
    loss.backward()
    assert type(y) is mx.nd.NDArray
    return [tensor.asnumpy() for tensor in (y, *[array.grad for array in arrays])]


def assert_same(ours, theirs, arrays, **arguments):
    expected = results(theirs, arrays, **arguments)
    for got, truth in zip(results(ours, arrays, **arguments), expected, strict=True):
        np.testing.assert_allclose(got, truth, rtol=1e-4, atol=1e-4)
    assert np.any(expected[1])


x = mx.nd.random.normal(shape=(2, 8, 11, 9))
grid = mx.nd.random.uniform(-1.2, 1.2, (2, 2, 5, 6))
assert_same(compat.BilinearSampler, mx.nd.BilinearSampler, [x, grid])
for size in 3, (4, 13), ():
    theirs = mx.nd.contrib.AdaptiveAvgPooling2D
    assert_same(compat.AdaptiveAvgPooling2D, theirs, [x], output_size=size)

rois = mx.nd.array([[0, 2, 1, 13, 11], [1, -3, 4, 9, 30]])
trans = mx.nd.random.normal(shape=(2, 4, 3, 3))
boxes = {"spatial_scale": 0.5, "output_dim": 2, "group_size": 2, "pooled_size": 3}
pools = compat.DeformablePSROIPooling, mx.nd.contrib.DeformablePSROIPooling
assert_same(*pools, [x, rois, trans], **boxes, sample_per_part=2, trans_std=0.1)
assert_same(*pools, [x, rois], **boxes, no_trans=True)

out = mx.nd.zeros((2, 8, 1, 1), dtype="float16")
assert compat.AdaptiveAvgPooling2D(x.astype("float16"), out=out) is out
np.testing.assert_allclose(out.asnumpy()[..., 0, 0], x.asnumpy().mean((2, 3)), atol=1e-3)
assert type(compat.AdaptiveAvgPooling2D(x.as_np_ndarray())) is mx.np.ndarray
try:
    compat.AdaptiveAvgPooling2D(mx.sym.var("x"))
except outboard.InvalidArgumentError as error:
    print(error)
