"""`outboard.ops`, as far as it goes without a GPU."""

import contextlib
import sys

import numpy as np
import pytest
import torch

import outboard
from outboard._commands.local_server import local_server
from outboard._engines.served.engine import Served
from outboard._ops.rules import RULES
from support import shipping, user_ops


@pytest.fixture
def served(folder):
    user_ops.write(folder, user_ops.SCALED | user_ops.SUMS | {"lone.cu": ""})
    with (
        local_server("--device=cpu", f"--ops-dir={folder}") as server,
        contextlib.closing(outboard.connect(server.address)) as connection,
    ):
        yield connection


def test_what_is_missing_or_broken_is_named(served):
    assert {"scaled", "time_two", "bias_act"} <= served.operators().keys()
    with pytest.raises(outboard.Error, match=r"^lone\.toml: the file is missing"):
        outboard.ops.lone  # noqa: B018
    with pytest.raises(AttributeError, match=r"no operator twice \(it has: scaled, scaled_grad, "):
        outboard.ops.twice  # noqa: B018
    with pytest.raises(outboard.Error, match="time_two is a CUDA kernel"):
        outboard.ops.time_two(np.ones(3, np.float32))
    with contextlib.closing(outboard.connect("embedded")):
        assert not hasattr(outboard.ops, "time_two")


def test_calls_are_checked_against_the_manifest(served):
    from outboard.ops import scaled, sums

    x, w = np.ones((2, 3), np.float32), np.ones(3, np.float32)
    for call, message in [
        (lambda: scaled(x, w[:2]), r"^w: has shape \[2\]; pass \[n\], which here is \[3\]"),
        (lambda: scaled(x, w=np.float16(w)), r"^w: .*float32"),
        (lambda: scaled(np.int32(x), w), "^x: is int32; convert it to one of float32, float16"),
        (lambda: scaled(x, w, scale="big"), "^scale: "),
        (lambda: sums(x), r"^x: has shape \[2, 3\]; pass \[n\]"),
        (lambda: sums(w, width=0), "^y: "),
        (lambda: sums(w, width=2**63 - 1), "^y: "),
    ]:
        with pytest.raises(outboard.InvalidArgumentError, match=message):
            call()
    with pytest.raises(TypeError, match=r"^scaled\(x, w, \*, .*\) cannot be called with 1 inputs"):
        scaled(x)
    with pytest.raises(TypeError, match="cannot be called with the argument gain"):
        scaled(x, w, gain=2)


def test_loading_says_what_is_wrong(folder, tmp_path):
    with contextlib.closing(outboard.connect("embedded")):
        for given, message in [
            (None, "^folder: is None"),
            (tmp_path / "absent", "^cannot read the folder of operators"),
            (tmp_path, "holds no operator"),
        ]:
            with pytest.raises(outboard.InvalidArgumentError, match=message):
                outboard.load_ops(given)
        user_ops.write(folder, {"lone.cu": ""})
        with pytest.raises(outboard.Error, match=r"^lone\.toml: the file is missing"):
            outboard.load_ops(folder)
        assert outboard.ops.time_two.__doc__ == "time_two(x, *, out=None)"


def test_run_passes_the_folder_on_and_shows_its_problems(folder):
    user_ops.write(folder, {"lone.cu": ""})
    script = (
        "import os, outboard; print(outboard.ops.time_two.__doc__, os.getenv('OUTBOARD_OPS_DIR'))"
    )
    command = "run", "--ops-dir", folder, "--", sys.executable, "-c", script
    done = shipping.attempt(sys.executable, "-m", "outboard", *command)
    assert done.stdout == f"time_two(x, *, out=None) {folder.resolve()}\n"
    assert "outboard: lone.toml: the file is missing" in done.stderr


@pytest.fixture
def posing(server, monkeypatch):
    """Lists built-in operators as a user's, so that the client's side of those runs anywhere."""
    gradients = {"adjust_hsv_in_yiq": "adjust_hsv_in_yiq_grad", "adjust_hsv_in_yiq_grad": ""}
    gradients["copy"] = "copy"
    listed = outboard._dispatch.connection.current()._engine().listing()
    for operator in listed.operators:
        if operator.name in gradients:
            operator.user_defined, operator.gradient = True, gradients[operator.name]
            monkeypatch.setitem(RULES, operator.name, None)
    monkeypatch.setattr(Served, "listing", lambda _: listed)


def by_torch(function, x):
    return torch.autograd.grad(function(x := torch.tensor(x, requires_grad=True)).sum(), x)[0]


def by_torch_compile(function, x):
    torch.compiler.reset()
    return by_torch(torch.compile(function, fullgraph=True, backend="aot_eager"), x)


def by_jax(function, x):
    jax = pytest.importorskip("jax")
    return jax.jit(jax.grad(lambda x: function(x).sum()))(x)


def by_tensorflow(function, x):
    tf = pytest.importorskip("tensorflow")
    return tf.function(lambda x: tf.gradients(function(x), x)[0])(tf.constant(x))


@pytest.mark.parametrize("gradient", [by_torch, by_torch_compile, by_jax, by_tensorflow])
@pytest.mark.parametrize("device", ["cpu"])
def test_gradients_in_each_framework(posing, gradient):
    def function(x):
        return outboard.ops.copy(outboard.ops.adjust_hsv_in_yiq(image=x, delta_hue=1)) ** 2

    x = np.float32([[[0.1, 0.5, 0.7]]])
    matrix = outboard.adjust_hsv_in_yiq(np.eye(3)[None], 1)[0]
    np.testing.assert_allclose(function(x), (x @ matrix) ** 2, atol=1e-6)
    np.testing.assert_allclose(gradient(function, x), 2 * x @ matrix @ matrix.T, atol=1e-6)


@pytest.mark.parametrize("device", ["cpu"])
def test_missing_gradient_is_an_error_not_zero(posing):
    with pytest.raises(outboard.Error, match="adjust_hsv_in_yiq_grad has no gradient; name one"):
        by_torch(outboard.ops.adjust_hsv_in_yiq_grad, np.ones((1, 1, 3)))
