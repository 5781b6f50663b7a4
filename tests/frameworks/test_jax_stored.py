"""A stored program means the same call in another process, or is refused."""

import contextlib
import json

import numpy as np
import pytest

import outboard
from support import eventually, growth
from support.jax_setup import assert_close, first_device, jax, mesh_of, ops, output_of, sharded
from support.layers import BIAS, BLUR, X

pytestmark = pytest.mark.timeout(120, method="thread")  # A signal does not end a wait in XLA.
RELU = json.dumps(["bias_act", [["act", "relu"], ["gain", 1]], ["x", "b"], ["y"]])

CACHED = """
folder, device, acts = sys.argv[1:]
jax.config.update("jax_compilation_cache_dir", folder)
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
jax.config.update("jax_persistent_cache_min_entry_size_bytes", -1)
hits = []
jax.monitoring.register_event_listener(lambda event, **_: hits.append(event.endswith("cache_hits")))
x = sharded(X, mesh_of(data=2), "data") if device == "cpu" else X
for act in acts.split():
    hits.clear()
    y = jax.jit(lambda x: ops.upsample_conv_2d(x, WEIGHTS, BLUR, act=act))(x)
    assert_close(y, outboard.upsample_conv_2d(X, WEIGHTS, BLUR, act=act))
    print(act, "was loaded" if any(hits) else "was compiled")
"""

EXPORTED = """
ops.bias_act(X, BIAS, act="tanh")
relu = jax.export.deserialize(bytearray(open(sys.argv[1], "rb").read())).call
for x in X, X[:1]:
    z = x + BIAS[:, None, None]
    assert_close(relu(x), z.clip(0))
    assert_close(jax.grad(lambda x: relu(x).sum())(x), np.float32(z > 0))
"""


@pytest.fixture
def embedded():
    with contextlib.closing(outboard.connect("embedded")), jax.default_device(first_device("cpu")):
        yield


def relu(x):
    return ops.bias_act(x, BIAS, act="relu", gain=1)


def test_compilation_cache(server, device, tmp_path):
    first_device(device)
    first = output_of(CACHED, tmp_path, device, "relu", device=device)
    assert "relu was compiled\n" in first
    calls = growth(server, "outboard_requests_total")
    second = output_of(CACHED, tmp_path, device, "tanh relu", address=server.address, device=device)
    assert "tanh was compiled\nrelu was loaded\n" in second
    assert eventually(lambda: calls() == {"cpu": 6, "cuda": 4}[device])


def test_export_with_any_batch_and_a_gradient(embedded, tmp_path):
    any_batch = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, 3, 9, 8"), X.dtype)
    exported = jax.export.export(jax.jit(relu), platforms=["cpu", "cuda"])(any_batch)
    pytest.importorskip("flatbuffers")
    (stored := tmp_path / "relu").write_bytes(exported.serialize(vjp_order=1))
    assert output_of(EXPORTED + "print('right')", stored).endswith("right\n")


def test_export_of_a_sharded_program(embedded):
    x = sharded(X, mesh_of(data=2), "data")
    exported = jax.export.export(jax.jit(relu), platforms=["cpu"])(x)
    assert_close(exported.call(x), (X + BIAS[:, None, None]).clip(0))


def test_only_a_batch_may_be_symbolic(embedded):
    any_height = jax.ShapeDtypeStruct(jax.export.symbolic_shape("2, 3, h, 8"), X.dtype)
    with pytest.raises(outboard.InvalidArgumentError, match=r"^x: has shape \(2, 3, h, 8\); only"):
        jax.export.export(jax.jit(lambda x: ops.upsample2d(x, BLUR)))(any_height)


def custom_call(result, *arrays, **attributes):
    """As a stored program holds it."""
    shape = jax.ShapeDtypeStruct(result.shape, result.dtype)
    return np.asarray(jax.ffi.ffi_call("outboard_call_v1", shape)(*arrays, **attributes))


def test_the_stored_form_keeps_its_meaning(embedded):
    y = (X + BIAS[:, None, None]).clip(0)
    assert_close(custom_call(y, X, BIAS, description=RELU), y)
    xs, biases = np.stack([X, -X])[:, None], np.stack([BIAS, 2 * BIAS, -BIAS])[None]
    ys = (xs + biases[:, :, None, :, None, None]).clip(0)
    assert_close(custom_call(ys, xs, biases, description=RELU, loop_axes=np.int64(2)), ys)


@pytest.mark.parametrize(
    ("result", "attributes", "message"),
    [
        (X[:1], {}, "results had other shapes or types"),
        (np.float16(X), {}, "results had other shapes or types"),
        (np.complex64(X), {}, "cannot take XLA's element type"),
        (X, {"in_place": True}, "does not know the attribute in_place; upgrade Outboard"),
        (X, {"description": RELU.replace("gain", "offset")}, "INVALID_ARGUMENT: .*offset"),
        (X, {"description": RELU.replace("bias_act", "newer")}, "newer"),
        (X, {"description": RELU.replace(', "b"', "")}, "is longer than"),
        (X, {"loop_axes": np.int64(1)}, "differ in the axes of its loop"),
        (X, {"loop_axes": np.int64(2)}, "lacks the axes of its loop"),
    ],
)
def test_a_call_that_would_mean_something_else_is_refused(embedded, result, attributes, message):
    with pytest.raises(Exception, match=message):
        custom_call(result, X, BIAS, **{"description": RELU} | attributes)
