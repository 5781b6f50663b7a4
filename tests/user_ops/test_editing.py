"""Edited files are taken up without a restart, and nothing that was kept runs the old code."""

import contextlib
import ctypes
import os
import sys

import numpy as np
import pytest
import torch

import outboard
from outboard._dispatch import connection, fallback
from outboard._dispatch import user_ops as dispatch
from support import eventually, growth, shipping, stand_in_gpu, user_ops
from support.jax_setup import jax
from support.kernels_on_host import ONLY_ON_HOST, PLACES, RUNS_KERNELS, server_of
from support.user_ops import affine, write

pytestmark = [*RUNS_KERNELS, pytest.mark.timeout(120)]

X = np.float32([1, 2, 3, 4])


@pytest.fixture
def ops(tmp_path):
    (folder := tmp_path / "my ops").mkdir()
    write(folder, affine())
    return folder


@pytest.fixture
def served(ops):
    with server_of(ops) as server, contextlib.closing(outboard.connect(server.address)):
        yield server
    assert server.process.returncode == 0


@pytest.fixture(params=["embedded", "local", "tcp"])
def anywhere(request):
    address = "embedded"
    if request.param != "embedded":
        address = request.getfixturevalue("served").addresses[request.param == "tcp"]
    with contextlib.closing(outboard.connect(address)):
        yield


def callers(function):
    """Each keeps something of a call: a prepared call, a shortcut, a trace or a native plan."""
    jitted = jax.jit(lambda x: function(x) + 0)
    tensors = [torch.tensor(X, device=place) for place in PLACES]
    return [
        lambda: function(X),
        *[lambda tensor=tensor: function(tensor) for tensor in tensors],
        lambda: jitted(X),
        lambda: function(jax.numpy.asarray(X)),
    ]


def assert_all_give(calls, truth):
    for call in calls * 2:
        assert call().tolist() == truth


def test_code_shapes_and_arguments_follow_each_load(anywhere, ops):
    outboard.load_ops(ops)
    held = outboard.ops.affine
    calls = callers(held)
    assert_all_give(calls, [2, 4, 6, 8])
    write(ops, affine("3 * a.x[i]"))
    assert_all_give(calls, [2, 4, 6, 8])  # A running job does not change by itself.
    outboard.load_ops(ops)
    assert_all_give(calls, [3, 6, 9, 12])
    write(ops, affine("a.x[i] + a.shift", "n / 2", "attributes = { shift = 10 }"))
    outboard.load_ops(ops)
    assert_all_give(calls, [11, 12])
    assert held(X, shift=20).tolist() == [21, 22]

    write(ops, affine("oops"))
    for call in lambda: outboard.load_ops(ops), *calls, lambda: outboard.ops.affine:
        with pytest.raises(Exception, match=r"(?s)affine\.cu does not compile.*oops"):
            call().tolist()
    write(ops, affine())
    outboard.load_ops(ops)
    assert_all_give(calls, [2, 4, 6, 8])


def test_each_call_notices_an_edit_of_a_watched_folder(anywhere, ops):
    write(ops, affine("FACTOR * a.x[i]") | {"factor.h": "#define FACTOR 1"})
    (ops / "affine.cu").write_text(f'#include "factor.h"\n{(ops / "affine.cu").read_text()}')
    outboard.load_ops(ops, watch=True)
    calls = callers(outboard.ops.affine)
    for factor, first in enumerate(calls, 2):
        assert_all_give(calls, ((factor - 1) * X).tolist())
        write(ops, {"factor.h": f"#define FACTOR {factor}"})
        assert first().tolist() == (factor * X).tolist()
    write(ops, {"affine.toml": "inputs = ["})
    with pytest.raises(outboard.Error, match=r"^affine\.toml: line 1"):
        calls[1]()


@pytest.fixture
def embedded(ops):
    with contextlib.closing(outboard.connect("embedded")):
        outboard.load_ops(ops)
        yield


def test_torch_compile_traces_again(embedded, ops):
    held = outboard.ops.affine

    def mean(x):
        y = held(x)
        return y.sum() / len(y)

    torch.compiler.reset()
    compiled = torch.compile(mean, fullgraph=True, backend="aot_eager")
    assert compiled(torch.tensor(X)) == 5
    write(ops, affine(shape="n / 2"))
    outboard.load_ops(ops, watch=True)
    assert compiled(torch.tensor(X)) == 3


def test_tensorflow_runs_new_code_and_refuses_new_shapes(embedded, ops):
    tf = pytest.importorskip("tensorflow")
    x, graph = tf.constant(X), tf.function(lambda x: outboard.ops.affine(x))
    calls = [lambda: outboard.ops.affine(x).numpy(), lambda: graph(x).numpy()]
    assert_all_give(calls, [2, 4, 6, 8])
    write(ops, affine("-a.x[i]"))
    outboard.load_ops(ops)
    assert_all_give(calls, [-1, -2, -3, -4])
    write(ops, affine(shape="n / 2"))
    outboard.load_ops(ops)
    assert_all_give(calls[:1], [2, 4])
    with pytest.raises(tf.errors.InvalidArgumentError, match="not compatible with expected shape"):
        graph(x)


def test_removed_and_hidden_operators_are_gone(embedded, ops, tmp_path):
    write(ops, user_ops.SUMS)
    outboard.load_ops(ops)
    sums = outboard.ops.sums
    assert sums(X).tolist() == [3, 7]
    (other := tmp_path / "other").mkdir()
    write(other, affine("-a.x[i]"))
    outboard.load_ops(other)
    assert outboard.ops.affine(X).tolist() == [-1, -2, -3, -4]
    with pytest.raises(outboard.Error, match=r"^sums is no longer on offer"):
        sums(X)
    outboard.load_ops(ops)
    assert (sums(X).tolist(), outboard.ops.affine(X).tolist()) == ([3, 7], [2, 4, 6, 8])
    for file in ops.glob("sums.*"):
        file.unlink()
    outboard.load_ops(ops)
    with pytest.raises(outboard.Error, match=r"^sums is no longer on offer"):
        sums(X)


@contextlib.contextmanager
def connected(address):
    """Another client, for as long as the block lasts."""
    earlier = connection.current()
    with contextlib.closing(outboard.connect(address)):
        yield
    connection.activate(earlier)


def test_server_keeps_an_operator_that_another_client_has_prepared(served, ops):
    assert outboard.ops.affine(X).tolist() == [2, 4, 6, 8]
    write(ops, user_ops.SUMS)
    with connected(served.address):
        outboard.load_ops(ops)  # This leaves affine as it is.
        assert outboard.ops.sums(X).tolist() == [3, 7]
        write(ops, affine("-a.x[i]"))
        with pytest.raises(outboard.Error, match=r"^affine has been edited, but another client"):
            outboard.load_ops(ops)
    assert outboard.ops.affine(X).tolist() == [2, 4, 6, 8]
    connection.current().close()
    assert eventually(lambda: served.metric("outboard_prepared_calls") == 0, 60)
    with connected(served.address):
        outboard.load_ops(ops)
        assert outboard.ops.affine(X).tolist() == [-1, -2, -3, -4]


def test_remote_client_gets_new_code_and_no_old_shapes(served, ops):
    with connected(served.addresses[1]):
        held = outboard.ops.affine
        assert held(X).tolist() == [2, 4, 6, 8]
        reload = connection.Connection(served.address)._engine().read_folder
        write(ops, affine("-a.x[i]"))
        reload(ops)
        assert held(X).tolist() == [-1, -2, -3, -4]
        write(ops, affine(shape="n / 2"))
        reload(ops)
        with pytest.raises(outboard.InvalidArgumentError, match=r"^y: the output is float32 \[4\]"):
            held(X)


def test_another_folder_than_the_servers_runs_in_this_process(served, tmp_path):
    (other := tmp_path / "other").mkdir()
    write(other, user_ops.SUMS)
    outboard.load_ops(other)
    calls = growth(served, "outboard_requests_total", code="OK")
    assert outboard.ops.sums(outboard.ops.affine(X)).tolist() == [6, 14]
    assert calls() == 1
    with pytest.raises(outboard.Error, match=r"^sums runs in this process"):
        outboard.ops.sums(outboard.resident(X))


@ONLY_ON_HOST
def test_stacks_grow_only_as_the_server_starts(ops):
    def needing(size):
        files = affine()
        files["affine.cu"] += f'extern "C" const int local_bytes = {size};'
        write(ops, files)

    needing(4096)
    with server_of(ops) as server, contextlib.closing(outboard.connect(server.address)):
        needing(2048)
        outboard.load_ops(ops)
        needing(8192)
        with pytest.raises(outboard.Error, match=r"8192 bytes .* started with 4096; restart"):
            outboard.load_ops(ops)


@ONLY_ON_HOST
@pytest.mark.parametrize("is_edited", [False, True])
def test_fallback_embeds_only_the_version_that_the_server_has(served, ops, monkeypatch, is_edited):
    for name in "OUTBOARD_ADDRESS", fallback.MAY_EMBED:
        monkeypatch.setenv(name, served.address)
    monkeypatch.setenv(dispatch.FOLDER_VARIABLE, str(ops))
    monkeypatch.setattr(dispatch, "_variable_is_read", False)
    write(ops, affine("-a.x[i]") if is_edited else {})
    calls = growth(served, "outboard_requests_total", code="OK")
    with (
        connected(None),
        pytest.warns(outboard.CopyWarning) if is_edited else contextlib.nullcontext(),
    ):
        assert outboard.ops.affine(stand_in_gpu.GpuArray(X)).values.tolist() == [2, 4, 6, 8]
    assert calls() == is_edited


@ONLY_ON_HOST
def test_graph_captures_a_servers_operator_once_its_folder_is_named(served, ops):
    driver, stream = ctypes.CDLL(stand_in_gpu.DRIVER), ctypes.c_void_p()
    driver.cuStreamCreate(ctypes.byref(stream), 1)

    def replayed():
        driver.capture(stream)
        try:
            y = outboard.ops.affine(stand_in_gpu.GpuArray(X, stream.value))
        finally:
            driver.capture(None)
        driver.replay()
        return y.values.tolist()

    with pytest.raises(outboard.Error, match="cannot capture it; first load its folder"):
        replayed()
    for factor in 2, 3:
        write(ops, affine(f"{factor} * a.x[i]"))
        outboard.load_ops(ops)
        assert replayed() == (factor * X).tolist()


def test_variable_names_a_folder_for_a_process_without_a_server(ops):
    script = "import outboard, numpy; print(outboard.ops.affine(numpy.float32([21])))"
    variables = os.environ | {dispatch.FOLDER_VARIABLE: str(ops), "OUTBOARD_ADDRESS": "embedded"}
    assert shipping.output_of(sys.executable, "-c", script, env=variables) == "[42.]\n"
