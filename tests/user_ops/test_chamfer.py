"""The second tutorial's operator, against the same formula in plain PyTorch."""

import contextlib
import re

import numpy as np
import pytest
import torch

import outboard
from support.jax_setup import jax
from support.kernels_on_host import PLACES, RUNS_KERNELS, server_of
from support.shipping import ROOT

pytestmark = [*RUNS_KERNELS, pytest.mark.timeout(120)]

FOLDER = ROOT / "examples/chamfer"
WEIGHTS = 0.5, 1, 3


@pytest.fixture
def chamfer():
    with contextlib.closing(outboard.connect("embedded")):
        outboard.load_ops(FOLDER)
        yield outboard.ops.chamfer


def plain(p, q, weights):
    squares = ((p[:, :, None] - q[:, None]) ** 2) @ p.new_tensor(weights)
    to_q, to_p = squares.min(2), squares.min(1)
    return to_q.values.mean(1) + to_p.values.mean(1), to_q.indices, to_p.indices


def with_gradients(function, p, q):
    results = function(p, q, weights=WEIGHTS)
    cotangent = torch.arange(1, 1 + len(p)).to(p)
    return *results, *torch.autograd.grad(results[0], (p, q), cotangent)


def clouds(batch, n, m, **options):
    return [torch.randn(batch, size, 3, requires_grad=True, **options) for size in (n, m)]


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_values_indices_and_gradients(chamfer, place, dtype):
    for sizes in (1, 1, 1), (3, 127, 129), (2, 300, 5), (1, 128, 256):
        p, q = clouds(*sizes, dtype=dtype, device=place)
        torch.testing.assert_close(with_gradients(chamfer, p, q), with_gradients(plain, p, q))


@pytest.mark.parametrize("place", PLACES)
def test_served(place):
    p, q = clouds(2, 130, 70, device=place)
    with server_of(FOLDER) as server, contextlib.closing(outboard.connect(server.address)):
        for _ in range(2):
            found = with_gradients(outboard.ops.chamfer, p, q)
            torch.testing.assert_close(found, with_gradients(plain, p, q))


def test_point_without_a_neighbour(chamfer):
    distance, nearest_q, _, dp, _ = with_gradients(chamfer, *clouds(1, 2, 0))
    assert (distance.item(), nearest_q.tolist(), dp.any().item()) == (np.inf, [[-1, -1]], False)


def test_jax_has_int64_only_when_asked(chamfer):
    p, q = clouds(2, 9, 7)
    truth = with_gradients(plain, p, q)[3]
    p, q = p.detach().numpy(), q.detach().numpy()

    def loss(p):
        return chamfer(p, q, weights=WEIGHTS)[0] @ np.float32([1, 2])

    with pytest.raises(outboard.Error, match=r"^nearest_q: is int64, .*jax_enable_x64"):
        jax.grad(loss)(p)
    jax.config.update("jax_enable_x64", True)
    try:
        np.testing.assert_allclose(jax.jit(jax.grad(loss))(p), truth, atol=1e-5)
    finally:
        jax.config.update("jax_enable_x64", False)


def test_tensorflow_with_unknown_sizes(chamfer):
    tf = pytest.importorskip("tensorflow")
    p, q = clouds(2, 9, 7)

    @tf.function(input_signature=[tf.TensorSpec((2, None, 3))] * 2)
    def results(p, q):
        found = chamfer(p, q, weights=WEIGHTS)
        return *found, *tf.gradients(found[0], [p, q], tf.constant([1.0, 2]))

    found = [torch.tensor(t.numpy()) for t in results(p.detach().numpy(), q.detach().numpy())]
    torch.testing.assert_close(found, with_gradients(plain, p, q))


@pytest.mark.parametrize("place", PLACES[-1:])
def test_script_of_the_tutorial(chamfer, place, monkeypatch, capsys):
    (script,) = re.findall(
        r"```python\n(.*?)```", (ROOT / "docs/porting-a-kernel.md").read_text(), re.S
    )
    monkeypatch.chdir(ROOT)
    exec(script.replace('"cuda"', repr(place)), {})
    assert capsys.readouterr().out.splitlines() == re.findall(r"print.*# (.*)", script)
