"""The operators that are differentiable once, in every framework.

Their values and gradients are those of a composition of PyTorch's own functions. Whatever needs a
second or a forward-mode derivative is refused, and never gets a zero in its place.
"""

import contextlib
import functools
import gc

import numpy as np
import pytest
import torch
from torch.utils import _pytree

import outboard
import outboard.torch
from support import plain_torch, torch_modes
from support.layers import BLUR, FIRST_ORDER_LAYERS, X

REFUSAL = "is differentiable once, in reverse mode"

pytestmark = [
    pytest.mark.parametrize("name", FIRST_ORDER_LAYERS),
    pytest.mark.filterwarnings(
        "ignore::DeprecationWarning",
        "ignore::FutureWarning",
        "ignore::UserWarning",
        "ignore::torch.jit.TracerWarning",
    ),
]


@pytest.fixture
def _embedded():
    with contextlib.closing(outboard.connect("embedded")):
        yield


def in_pytorch(module, name, device="cpu"):
    layer, other = FIRST_ORDER_LAYERS[name]
    x, other, blur = (torch.tensor(a, device=device).double() for a in (X, other, BLUR))
    return lambda x, other: layer(module, x, other, blur), x, other


def step(layer, *both):
    """y, and the gradients of sum(y²)."""
    y = layer(*(both := torch_modes.leaves(*both)))
    return y.detach(), *torch.autograd.grad(y.square().sum(), both)


@functools.cache
def expected(name):
    return [tensor.numpy() for tensor in step(*in_pytorch(plain_torch, name))]


def assert_close(results, truths):
    assert len(results) == len(truths) > 0
    for got, truth in zip(results, truths, strict=True):
        got, truth = (t.detach().cpu().numpy() if torch.is_tensor(t) else t for t in (got, truth))
        assert got.shape == truth.shape
        np.testing.assert_allclose(got, truth, rtol=0, atol=2e-5 * np.abs(truth).max() + 1e-12)


def test_numpy(engine, name):
    layer, other = FIRST_ORDER_LAYERS[name]
    assert_close([layer(outboard, X, other, BLUR)], expected(name)[:1])


def test_pytorch_with_a_repeated_call(engine, device, name):
    for _ in range(3):
        assert_close(step(*in_pytorch(outboard.torch, name, device)), expected(name))


def traced_by(tracer):
    def run(layer, *both):
        return torch_modes.first_order(tracer(layer, tuple(t.cos() for t in both)), *both)

    return run


TRACED = {
    name: traced_by(tracer)
    for name, tracer in torch_modes.TRACERS.items()
    if name in torch_modes.MODES
}
WORKING = TRACED | {
    name: mode
    for name, mode in torch_modes.MODES.items()
    if name.startswith(("vmap", "dispatch_", "function_", "functionalize", "grad_of"))
    or name in ("jacobian", "jacobian_vectorized", "vjp", "batched_gradients", "inference")
    or name in ("negative_view", "make_fx_of_backward", "backward_traced_alone", "compiled")
}
REFUSED = {name: mode for name, mode in torch_modes.MODES.items() if name not in WORKING}
del REFUSED["meta"]  # The filter would have to be such a tensor too.


@pytest.mark.usefixtures("_embedded")
@pytest.mark.parametrize("mode", WORKING)
def test_pytorchs_modes(device, name, mode):
    got, truth = (
        _pytree.tree_leaves(WORKING[mode](*in_pytorch(module, name, device)))
        for module in (outboard.torch, plain_torch)
    )
    assert_close(*[[torch.as_tensor(leaf).double() for leaf in leaves] for leaves in (got, truth)])


@pytest.mark.usefixtures("_embedded")
@pytest.mark.parametrize("mode", REFUSED)
def test_pytorchs_further_derivatives_are_refused(name, mode):
    with pytest.raises(outboard.Error, match=REFUSAL):
        REFUSED[mode](*in_pytorch(outboard.torch, name))


@pytest.mark.gpu
@pytest.mark.timeout(60)
@pytest.mark.parametrize("device", ["cuda"])
def test_cuda_graph_follows_its_inputs(engine, device, name):
    layer, x, other = in_pytorch(outboard.torch, name, device)
    moved = x + 1
    gc.collect()  # An earlier test's connection waits for the GPU as it goes, which ends a capture.
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        results = step(layer, moved, other)
    moved.copy_(x)
    graph.replay()
    assert_close(results, expected(name))


@pytest.mark.timeout(120, method="thread")  # A signal does not end a wait in XLA.
def test_jax(engine, device, name):
    from support.jax_setup import first_device, jax, ops

    layer, other = FIRST_ORDER_LAYERS[name]

    def f(x, other):
        return layer(ops, x, other, BLUR)

    firsts = jax.grad(lambda *both: (f(*both) ** 2).sum(), (0, 1))
    with jax.default_device(first_device(device)):
        mapped = jax.jit(jax.vmap(lambda x: (f(x, other), *firsts(x, other))))(np.stack([-X, X]))
        assert_close([array[1] for array in mapped], expected(name))
        with pytest.raises(outboard.Error, match=REFUSAL):
            jax.jit(jax.grad(lambda x: firsts(x, other)[1].sum()))(X)
        with pytest.raises(outboard.Error, match=REFUSAL):
            jax.jit(lambda *both: jax.jvp(f, both, both))(X, other)


@pytest.mark.usefixtures("_embedded")
@pytest.mark.parametrize("way", ["eager", "graph", "unknown shapes"])
def test_tensorflow(name, way):
    tf, ops = pytest.importorskip("tensorflow"), pytest.importorskip("outboard.tensorflow")
    layer, other = FIRST_ORDER_LAYERS[name]

    def results(twice, *both):
        with tf.GradientTape() as outer:
            outer.watch(both)
            with tf.GradientTape() as inner:
                inner.watch(both)
                y = layer(ops, *both, BLUR)
                loss = tf.reduce_sum(y**2)
            firsts = inner.gradient(loss, both)
        return outer.gradient(firsts[1], both[0]) if twice else (y, *firsts)

    def run(twice):
        function = functools.partial(results, twice)
        if way != "eager":
            shapes = [a.shape if way == "graph" else [None] * a.ndim for a in (X, other)]
            specs = list(map(tf.TensorSpec, shapes))
            function = tf.function(lambda x, other: results(twice, x, other), specs, False)
        return function(tf.constant(X), tf.constant(other))

    assert_close(run(False), expected(name))
    with pytest.raises((outboard.Error, tf.errors.OpError), match=REFUSAL):
        run(True)
