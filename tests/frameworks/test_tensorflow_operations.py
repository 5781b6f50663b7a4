"""What comes of a call being an operation of TensorFlow's own."""

import contextlib
import itertools
import os
import re
import subprocess

import numpy as np
import pytest

import outboard
from outboard._adapters.tensorflow import shapes
from outboard._commands.local_server import local_server
from outboard._core.built_files import built_file
from outboard._dispatch import native_calls
from outboard._engines.served.engine import Served
from outboard._ops.rules import RULES
from support import growth, running_python
from support.layers import BIAS, BLUR, GRID, LAYERS, WEIGHTS, X, assert_matches

tf = pytest.importorskip("tensorflow")
ops = pytest.importorskip("outboard.tensorflow")
calls = pytest.importorskip("outboard._adapters.tensorflow.calls")


@pytest.fixture(autouse=True)
def _embedded():
    with contextlib.closing(outboard.connect("embedded")):
        yield


def traced(function, *given):
    specs = [tf.TensorSpec(shape) for shape in given]
    return tf.function(function, autograph=False).get_concrete_function(*specs)


def test_library_neither_links_nor_imports_a_framework():
    command = "readelf", "--wide", "--dynamic", "--dyn-syms", built_file("liboutboard_native.so")
    listing = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    needed = re.findall(r"NEEDED.*\[(.*)\]", listing)
    assert "libc.so.6" in needed
    assert all(re.match(r"lib(c|m|dl|rt|pthread)\.so|ld-linux", name) for name in needed), needed
    imported = re.findall(r"GLOBAL +DEFAULT +UND (\S+)", listing)
    assert imported
    assert all("@GLIBC" in name for name in imported), imported


@pytest.mark.parametrize("device", ["cpu"])
def test_warm_call_runs_no_python(engine, monkeypatch):
    function = traced(lambda x: ops.bias_act(x, BIAS, act="lrelu", clamp=2), None)
    function(x := tf.constant(X))
    monkeypatch.delattr(native_calls, "plan_row_major")
    monkeypatch.delattr(native_calls._Plan, "run")
    assert_matches("lrelu", [function(x)])
    with pytest.raises(tf.errors.InternalError, match="plan_row_major"):
        function(x[:1])


def test_traced_function_follows_the_connection(server_on):
    server = server_on("cpu")
    function = traced(lambda x: ops.bias_act(x, BIAS, act="lrelu", clamp=2), X.shape)
    served, results = growth(server, "outboard_requests_total", operator="bias_act"), []
    for address, total in ("embedded", 0), (server.address, 1), (server.addresses[1], 2):
        with contextlib.closing(outboard.connect(address)):
            results.append(function(tf.constant(X)))
        assert served() == total
    outboard.connect("embedded")
    for y in results:
        assert_matches("lrelu", [y])


def test_lost_server_is_an_error():
    x, function = tf.constant(X), traced(lambda x: ops.bias_act(x), X.shape)
    with (
        local_server("--device=cpu") as server,
        contextlib.closing(outboard.connect(server.address)),
    ):
        function(ops.bias_act(x))
        server.process.kill()
        server.process.wait()
        with pytest.raises(outboard.ServerUnavailableError):
            ops.bias_act(x)
        with pytest.raises(tf.errors.OpError, match="lost the Outboard server"):
            function(x)


@pytest.mark.parametrize("device", ["cpu"])
def test_interrupt_of_an_eager_call_stays_one(server, monkeypatch):
    def interrupted(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(native_calls._Plan, "run", interrupted)
    with pytest.raises(KeyboardInterrupt):
        ops.bias_act(tf.constant(X))


@pytest.fixture
def remote(server_on):
    """Its calls go through Python, where a test can watch them."""
    with contextlib.closing(outboard.connect(server_on("cpu").addresses[1])):
        yield


@pytest.mark.parametrize("by_tape", [False, True])
def test_unused_gradients_are_not_computed(remote, monkeypatch, by_tape):
    outputs, run = [], native_calls.run_on_buffers
    monkeypatch.setattr(
        native_calls,
        "run_on_buffers",
        lambda call, *rest: (outputs.append((call.operator, *call.outputs)), run(call, *rest)),
    )

    def calls_for(*wanted):
        def gradients(x, w, b):
            sources = [{"x": x, "w": w, "b": b}[name] for name in wanted]
            with tf.GradientTape() as tape:
                tape.watch([x, w, b])
                y = ops.upsample_conv_2d(x, w, BLUR, b=b, act="lrelu")
            return tape.gradient(y, sources) if by_tape else tf.gradients(y, sources)

        outputs.clear()
        tf.function(gradients, autograph=False)(*map(tf.constant, (X, WEIGHTS, BIAS)))
        return sorted(outputs)

    always = [("bias_act_grad", "dx", "db"), ("upsample_conv_2d", "y")]
    dw, dx = ("upsample_conv_2d_grad", "dw"), ("upsample_conv_2d_grad", "dx")
    assert calls_for("x") == [*always, dx]
    assert calls_for("b") == always
    assert calls_for("x", "w", "b") == [*always, dw, dx]


N = None


@pytest.mark.parametrize(
    ("layer", "given", "known"),
    [
        (lambda x: ops.bias_act(x, BIAS), [N], N),
        (lambda x: ops.bias_act(x, BIAS, dim=5), [N], N),
        (lambda x: ops.bias_act(x, BIAS), [(N, N, 7)], [N, 3, 7]),
        (ops.bias_act, [(N, N), (N,)], [N, N]),
        (ops.bias_act, [N, N], N),
        (lambda x: ops.upsample2d(x, BLUR), [N], [N, N, N, N]),
        (lambda x: ops.upsample2d(x, BLUR), [(1, N, 4, N)], [1, N, 8, N]),
        (lambda x: ops.downsample2d(x, None, 1000), [(1, 1, N, 3000)], [1, 1, N, 3]),
        (lambda x: ops.upfirdn2d(x, None, down=1000), [(1, 1, N, 3000)], [1, 1, N, 3]),
        (lambda x: ops.upfirdn2d(x, None, padding=-500), [(1, 1, N, N)], [1, 1, N, N]),
        (ops.upfirdn2d, [(1, 1, N, N), (N, N)], [1, 1, N, N]),
        (lambda x: ops.adaptive_avg_pool2d(x, (4, 3)), [N], [N, N, 4, 3]),
        (ops.adjust_hsv_in_yiq, [(N, N, N)], [N, N, 3]),
        (lambda x: ops.grid_sample(x, GRID), [N], [2, N, 5, 4]),
        (ops.grid_sample, [(N, 3, N, N), (1, 5, N, N)], [N, 3, 5, N]),
        (ops.grid_sample, [(N, 3, 8, 8), (120, 5, 4, 2)], [120, 3, 5, 4]),
        (ops.upsample_conv_2d, [(1, N, 4, 4), (3, 3, 512, N)], [1, N, 8, 8]),
        (ops.upsample_conv_2d, [(1, N, 4, 4), (N, 3, 512, 8)], [1, 8, 8, 8]),
        (ops.upsample_conv_2d, [(1, N, 4, 4), (N, N, 512, 8)], [1, 8, N, N]),
        (lambda x, w: ops.upsample_conv_2d(x, w, factor=3), [(1, 2, 4, 4), N], [1, N, N, N]),
        (lambda x: ops.conv_downsample_2d(x, WEIGHTS), [N], [N, 3, N, N]),
    ],
)
def test_shapes_are_inferred_as_far_as_they_are_known(layer, given, known):
    shape = traced(layer, *given).output_shapes
    assert (None if shape.rank is None else shape.as_list()) == known


@pytest.mark.parametrize("name", LAYERS)
def test_second_derivatives_with_nothing_known(name):
    layer, other = LAYERS[name]

    def results(*leaves):
        y = layer(ops, *leaves, BLUR)
        firsts = tf.gradients(tf.reduce_sum(y**2), leaves)
        return y, *firsts, *tf.gradients(sum(tf.reduce_sum(g**2) for g in firsts), leaves)

    assert_matches(name, traced(results, None, None)(tf.constant(X), tf.constant(other)))


def test_types_are_inferred_without_any_rank():
    def gradients(x, b):
        return tf.gradients(ops.conv_downsample_2d(x, WEIGHTS, b=b, act="swish"), [x, b])

    leaves = tf.constant(X, tf.float16), tf.constant(BIAS)
    specs = [tf.TensorSpec(None, leaf.dtype) for leaf in leaves]
    found = tf.function(gradients, specs, autograph=False)(*leaves)
    for gradient, truth in zip(
        found, tf.function(gradients, autograph=False)(*leaves), strict=True
    ):
        np.testing.assert_array_equal(gradient, truth)
    assert [gradient.dtype for gradient in found] == [tf.float16, tf.float32]


def test_signs_are_integers_however_little_is_known():
    def layer(x, fd):
        return ops.filtered_lrelu(x, np.ones((3, 4), np.float32), fd, BIAS, 1, 2, [0, 1, 5, 3])

    fd = np.ones((4, 3), np.float32)
    np.testing.assert_array_equal(traced(layer, N, (4, N))(X, fd), layer(X, fd))


@pytest.mark.parametrize("shape", [N, (N,), (2, N)])
def test_padding_needs_the_filters_shape(shape):
    with pytest.raises(outboard.InvalidArgumentError, match=r"^f: has an unknown"):
        traced(ops.upsample2d, X.shape, shape)


def test_tensors_in_a_list_keep_their_gradients():
    def gradient(layer, value):
        with tf.GradientTape() as tape:
            y = layer(value)
        return y, tape.gradient(y, value)

    def shifted(v):
        return ops.bias_act(np.zeros((1, 3)), [v, 0.1, 2 * v])

    for run in gradient, tf.function(gradient, autograph=False):
        y, dv = run(shifted, v := tf.Variable(2.0))
        assert (y.numpy().tolist(), float(dv)) == ([[2, 0.1, 4]], 3)
    with pytest.raises(outboard.Error, match="f: Outboard gives no gradient"):
        gradient(lambda v: ops.filter2d(X, [[v, 1]]), v)


def doubled(x, f):
    return ops.filter2d(ops.bias_act(x, gain=2), f)


REFUSAL = "f: Outboard gives no gradient"


def as_argument(layer):
    return tf.function(layer, autograph=False)


def as_capture(layer):
    return lambda x, f: tf.function(lambda x: layer(x, f), autograph=False)(x)


@pytest.mark.parametrize("taped_in", [lambda step: step, as_argument], ids=["eager", "graph"])
@pytest.mark.parametrize(
    "function",
    [
        as_argument(doubled),
        as_capture(doubled),
        as_argument(lambda x, f: as_argument(doubled)(x, 2 * f - f)),
        as_argument(lambda x, f: tf.cond(f[0, 0] > 0, lambda: doubled(x, f), lambda: x)),
        as_capture(lambda x, f: tf.cond(x[0, 0, 0, 0] > 0, lambda: doubled(x, f), lambda: x)),
        as_argument(lambda x, f: tf.map_fn(lambda each: doubled(x, each), f[None])[0]),
    ],
    ids=["argument", "capture", "nested", "cond", "capture_in_cond", "map_fn"],
)
def test_filters_gradient_through_a_whole_function_is_refused(function, taped_in):
    def derivatives(x, f, by_filter):
        with tf.GradientTape() as outer:
            outer.watch(x)
            with tf.GradientTape() as inner:
                inner.watch([x, f] if by_filter else x)
                y = function(x, f)
                loss = y[..., 0] ** 2 - y[..., 1] ** 2 / 2  # Its cotangents sum to zero.
            first = inner.gradient(loss, f if by_filter else x)
        return first, outer.gradient(first, x)

    x, f, step = tf.constant([[[[1.0, 2.0]]]]), tf.constant([[3.0]]), taped_in(derivatives)
    for _ in range(2):  # The function's gradient is made once, whoever asks first.
        assert [d.numpy().ravel().tolist() for d in step(x, f, False)] == [[72, -72], [72, -36]]
        with pytest.raises((outboard.Error, tf.errors.OpError), match=REFUSAL):
            step(x, f, True)


def test_filters_gradient_that_no_tape_can_refuse_is_no_number():
    @as_argument
    def gradients(x, f):
        return tf.gradients(as_argument(doubled)(x, f), [x, f])

    dx, df = gradients(tf.ones((1, 1, 1, 1)), tf.constant([[3.0]]))
    assert dx.numpy().item() == 6
    assert np.isnan(df).all()


def test_filter_spoils_only_the_derivatives_that_pass_through_it():
    x, f = tf.constant([[[[1.0]]]]), tf.constant([[3.0]])
    function = as_argument(lambda x, f: (doubled(x, f), 5 * f))

    def tangent(of):
        with tf.autodiff.ForwardAccumulator(of, tf.ones_like(of)) as forward:
            y = function(x, f)[0]
        return forward.jvp(y).numpy().item()

    def other_gradient(f):
        with tf.GradientTape() as tape:
            tape.watch(f)
            other = function(x, f)[1]
        return tape.gradient(other, f)

    assert tangent(x) == 6
    with pytest.raises(outboard.Error, match=REFUSAL):
        tangent(f)
    assert other_gradient(f) == as_argument(other_gradient)(f) == 5


def test_forward_mode_inside_a_function():
    def tangent(x):
        with tf.autodiff.ForwardAccumulator(x, tf.ones_like(x)) as forward:
            y = ops.bias_act(x, act="relu", gain=3)
        return forward.jvp(y)

    assert traced(tangent, (N,))(tf.constant([-1.0, 1])).numpy().tolist() == [0, 3]


def test_error_waits_for_the_run_only_if_it_depends_on_what_is_unknown():
    with pytest.raises(outboard.InvalidArgumentError, match=r"^act: "):
        traced(lambda x: ops.bias_act(x, act="gelu"), None)
    function = traced(lambda x: ops.bias_act(x, BIAS), (None, None))
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"b: has shape \[3\] but axis 1"):
        function(tf.ones((2, 2)))


@pytest.mark.parametrize("dtype", [tf.float16, tf.float32, tf.float64, tf.int16])
def test_late_attributes_arrive_exactly(dtype):
    image = np.float64(X[..., :3])
    function = tf.function(lambda hue: ops.adjust_hsv_in_yiq(image, calls.Late(hue), 2))
    for value in 0.1, -3, 1e-7:
        hue = tf.cast(value, dtype)
        truth = outboard.adjust_hsv_in_yiq(image, hue.numpy().item(), 2)
        np.testing.assert_array_equal(function(hue), truth)
        np.testing.assert_array_equal(function.python_function(hue), truth)
    with pytest.raises(outboard.InvalidArgumentError, match=r"^delta_hue: is (-?nan|NaN)"):
        function.python_function(tf.constant(np.nan))


@pytest.mark.parametrize(
    "size", [tf.TensorShape([4, 3]), range(4, 2, -1), [np.int8(4), 3], np.array([4, 3])]
)
def test_any_sequence_of_integers_is_a_list(size):
    def pooled(x):
        return ops.adaptive_avg_pool2d(x, size)

    assert traced(pooled, (N, 3, N, N)).output_shapes.as_list() == [N, 3, 4, 3]
    truth = outboard.adaptive_avg_pool2d(X, (4, 3))
    np.testing.assert_array_equal(pooled(X), truth)
    np.testing.assert_array_equal(ops.adaptive_avg_pool2d(X, [tf.constant(4), 3]), truth)


def test_random_attributes_do_not_fill_tensorflow_with_kernels(monkeypatch):
    operations = calls.operations
    monkeypatch.setattr(operations, "_FREE_KERNELS", 2)
    monkeypatch.setattr(operations, "_eager_kernels", operations._EagerKernels())
    made, operation = [], operations._operation
    monkeypatch.setattr(
        operations,
        "_operation",
        lambda node, typed: made.append(node.call.attributes["gain"]) or operation(node, typed),
    )
    x = tf.Variable([1.0])
    for gain in 1, 2, 3, 4, 3, 1:
        with tf.GradientTape() as tape:
            y = ops.bias_act(x, gain=gain)
        assert float(y[0]) == float(tape.gradient(y, x)[0]) == gain
    assert [gain for gain, _ in itertools.groupby(made)] == [1, 2, 3, 1]


def test_loops_jacobians_and_forward_mode():
    x = tf.constant([[[[-1.0, 2.0]]]])

    def layer(x):
        return ops.filter2d(ops.bias_act(x, act="lrelu", gain=1), [[2.0]])

    @tf.function(autograph=False)
    def looped(x):
        (y,) = tf.while_loop(lambda _: True, lambda x: [layer(x)], [x], maximum_iterations=2)
        return tf.gradients(y, x)[0]

    np.testing.assert_allclose(looped(x)[0, 0, 0], [0.16, 4], rtol=1e-6)
    with tf.GradientTape() as tape, tf.autodiff.ForwardAccumulator(x, tf.ones_like(x)) as forward:
        tape.watch(x)
        y = layer(x)
    np.testing.assert_allclose(forward.jvp(y)[0, 0, 0], [0.4, 2], rtol=1e-6)
    np.testing.assert_allclose(tf.reshape(tape.jacobian(y, x), (2, 2)), [[0.4, 0], [0, 2]], 1e-6)


@pytest.mark.parametrize(
    ("given", "growing"),
    [
        ({}, "true"),
        ({"OUTBOARD_ADDRESS": "embedded"}, None),
        ({"TF_FORCE_GPU_ALLOW_GROWTH": "false"}, "false"),
    ],
)
def test_server_is_left_room_on_the_gpu(monkeypatch, given, growing):
    monkeypatch.setattr(tf.test, "is_built_with_cuda", lambda: True)
    monkeypatch.setattr(os, "environ", variables := dict(given))
    calls.operations.leave_room_for_the_server()
    assert variables.get("TF_FORCE_GPU_ALLOW_GROWTH") == growing


@pytest.fixture
def posing(server, monkeypatch):
    """Lists a built-in operator as a user's, whose gradient has no output for `b`."""
    listed = outboard._dispatch.connection.current()._engine().listing()
    by_name = {operator.name: operator for operator in listed.operators}
    by_name["bias_act"].user_defined, by_name["bias_act"].gradient = True, "bias_act_grad"
    by_name["bias_act_grad"].outputs.remove("db")
    monkeypatch.setattr(Served, "listing", lambda _: listed)
    monkeypatch.setitem(RULES, "bias_act", None)
    monkeypatch.setattr(shapes.connection, "built_in_operators", dict)
    monkeypatch.setattr(shapes, "has_rule", lambda _: False)


@pytest.mark.usefixtures("posing")
@pytest.mark.parametrize("device", ["cpu"])
def test_users_operator_is_planned_by_its_server_and_finds_its_rule():
    function = traced(lambda x, b: outboard.ops.bias_act(x, b, act="relu", gain=3), (N, N), (2,))
    assert function.output_shapes.as_list() == [N, 2]
    del RULES["bias_act"]  # As in a process that has only loaded the function.
    shapes.user_ops._offers.clear()
    with tf.GradientTape() as tape:
        tape.watch(x := tf.constant([[-1.0, 1]]))
        y = function(x, tf.zeros(2))
    assert tape.gradient(y, x).numpy().tolist() == [[0, 3]]
    with tf.GradientTape() as tape:
        y = outboard.ops.bias_act(x, b := tf.Variable([0.0, 0]))
    with pytest.raises(outboard.Error, match="b: bias_act_grad has no output db"):
        tape.gradient(y, b)


REPLICAS = """
import sys, threading
import tensorflow as tf, outboard, outboard.tensorflow as ops
from outboard._dispatch import native_calls
from outboard._engines.served import lanes

# Importing has left TensorFlow's settings open.
tf.config.threading.set_inter_op_parallelism_threads(4)
two = [tf.config.LogicalDeviceConfiguration()] * 2
tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], two)
outboard.connect(sys.argv[1])
usual, lanes._LARGEST_STAGING_BLOCK = lanes._LARGEST_STAGING_BLOCK, 0  # So calls go through Python.

both_have_started, run = threading.Barrier(2, timeout=20), native_calls.run_on_buffers
native_calls.run_on_buffers = lambda *call: (both_have_started.wait(), run(*call))
strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
with strategy.scope():
    bias, taps = tf.Variable([10.0]), tf.Variable([[2.0]], trainable=False)

def step(x):
    return ops.filter2d(ops.bias_act(x, bias), taps)

images = strategy.experimental_distribute_values_from_function(
    lambda replica: tf.fill((1, 1, 1, 1), float(replica.replica_id_in_sync_group))
)
results = tf.function(lambda x: strategy.run(step, [x]))(images)
assert [y.numpy().item() for y in results.values] == [20, 22]

# Datasets' threads go on calling while Python ends: through it, and without it.
native_calls.run_on_buffers, kept = run, []
for row, lanes._LARGEST_STAGING_BLOCK in ([1.0], 0), ([1.0, 2.0], usual):
    endless = tf.data.Dataset.from_tensors(row).repeat().map(lambda x: ops.bias_act(x), 2)
    kept.append(iter(endless.prefetch(1_000_000)))
    next(kept[-1])
"""


def test_replicas_overlap_and_python_ends_cleanly(server_on):
    with running_python(REPLICAS, server_on("cpu").address) as process:
        output = process.communicate(timeout=200)[0]
    assert process.returncode == 0, output
