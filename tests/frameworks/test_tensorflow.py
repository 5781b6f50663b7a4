import numpy as np
import pytest

import outboard
from support.layers import BIAS, BLUR, LAYERS, X, assert_matches

tf = pytest.importorskip("tensorflow")
ops = pytest.importorskip("outboard.tensorflow")

pytestmark = [pytest.mark.usefixtures("engine"), pytest.mark.parametrize("device", ["cpu"])]


def squares(tensors):
    return sum(tf.reduce_sum(tensor**2) for tensor in tensors)


@pytest.mark.parametrize("wrap", [tf.function, lambda f: f], ids=["function", "eager"])
@pytest.mark.parametrize("name", LAYERS)
def test_nested_tapes(name, wrap):
    layer, other = LAYERS[name]
    leaves = [tf.Variable(X), tf.Variable(other)]

    def results():
        with tf.GradientTape() as outer:
            with tf.GradientTape() as inner:
                y = layer(ops, *leaves, BLUR)
                loss = squares([y])
            firsts = inner.gradient(loss, leaves)
            penalty = squares(firsts)
        return y, *firsts, *outer.gradient(penalty, leaves)

    assert_matches(name, wrap(results)())


@pytest.mark.parametrize("shape", [(None, 3, 9, 8), (None, 3, None, None)])
@pytest.mark.parametrize("name", LAYERS)
def test_version_1_graph_with_unknown_sizes(name, shape):
    layer, other = LAYERS[name]
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        other_shape = (None, *other.shape[1:]) if name == "grid_sample" else other.shape
        shape = (*shape[:3], 8) if name == "adjust_hsv_in_yiq" else shape
        leaves = [tf.compat.v1.placeholder(tf.float32, s) for s in (shape, other_shape)]
        y = layer(ops, *leaves, BLUR)
        firsts = tf.gradients(squares([y]), leaves)
        seconds = tf.gradients(squares(firsts), leaves)
        results = session.run([y, *firsts, *seconds], dict(zip(leaves, (X, other), strict=True)))
    assert_matches(name, results)
    sized_otherwise = name in ("grid_sample", "adaptive_avg_pool2d", "deformable_psroi_pooling")
    if name == "correlation":  # Its shifts come before its rows and columns.
        assert y.shape.as_list() == [
            None,
            3,
            2,
            *(results[0].shape[3:] if shape[2] else [None] * 2),
        ]
        return
    known = 4 if shape[2] or sized_otherwise else 2
    assert y.shape.as_list()[1:3] == [*results[0].shape[1:known], None][:2]
    assert y.shape[3] == (results[0].shape[3] if known == 4 or shape[3] else None)
    assert y.shape[0] is None or name == "deformable_psroi_pooling"


def test_keras_layer_learns():
    class Shift(tf.keras.layers.Layer):
        def build(self, shape):
            self.bias = self.add_weight(name="bias", shape=[shape[1]], initializer="zeros")

        def call(self, x):
            return ops.bias_act(ops.filter2d(x, [[1.0]]), self.bias)

    model = tf.keras.Sequential([tf.keras.Input(X.shape[1:]), Shift()])
    model.compile(tf.keras.optimizers.SGD(1.0), "mse")
    model.fit(X, shifted := X + BIAS[:, None, None], epochs=12, verbose=0)
    np.testing.assert_allclose(model.predict(X, verbose=0), shifted, atol=1e-4)
    assert model.output_shape == (None, *X.shape[1:])
    np.testing.assert_allclose(model.get_weights()[0], BIAS, atol=1e-4)


@pytest.mark.parametrize("dtype", [tf.float16, tf.bfloat16, tf.float64])
def test_types_and_an_empty_batch(dtype):
    x = tf.cast(X, dtype)
    assert tf.reduce_all(ops.bias_act(x, gain=2) == 2 * x)
    assert ops.upsample2d(x[:0], BLUR).shape == (0, 3, 18, 16)


def test_errors_are_raised_while_tracing():
    with tf.Graph().as_default(), pytest.raises(outboard.InvalidArgumentError, match=r"^b: "):
        ops.bias_act(tf.compat.v1.placeholder(tf.float32, (None, 3)), BIAS[:2])


def test_unknown_batch_beside_a_known_one():
    sample = tf.function(lambda x: ops.grid_sample(x, LAYERS["grid_sample"][1]))
    traced = sample.get_concrete_function(tf.TensorSpec((None, *X.shape[1:])))
    assert traced.output_shapes == (2, 3, 5, 4)
    assert_matches("grid_sample", [traced(tf.constant(X))])


CONSTANTS = {
    "alpha": (lambda x, c: ops.bias_act(x, act="lrelu", alpha=c), 0.2),
    "gain": (lambda x, c: ops.upsample2d(x, None, gain=c), 2.0),
    "f": (lambda x, c: ops.filter2d(x, tf.nn.softmax(c)), [0.5, 0.5]),
}


@pytest.mark.parametrize(
    ("name", "wrap"), [*[(n, lambda f: f) for n in CONSTANTS], ("f", tf.function)]
)
def test_constant_that_wants_a_gradient_is_refused(name, wrap):
    (layer, value), x = CONSTANTS[name], tf.Variable(X)

    def gradient(constant):
        with tf.GradientTape() as tape:
            y = layer(x, constant)
        return tape.gradient(y, x)

    with pytest.raises(Exception, match=f"{name}: Outboard gives no gradient"):
        wrap(gradient)(tf.Variable(value))
    fixed = wrap(gradient)(tf.Variable(value, trainable=False))
    np.testing.assert_allclose(fixed, gradient(value), rtol=1e-6)
    np.testing.assert_allclose(wrap(layer)(x, tf.Variable(value)), layer(x, value), rtol=1e-6)


@pytest.mark.parametrize("captured", [False, True])
def test_function_under_a_tape_refuses_only_a_trainable_filter(captured):
    x = tf.Variable(X)

    def layer(x, f):
        return ops.filter2d(x, 2 * f)

    def gradient(f):
        with tf.GradientTape() as tape:
            y = tf.function(lambda: layer(x, f))() if captured else tf.function(layer)(x, f)
        return tape.gradient(y, x)

    fixed = gradient(tf.Variable(BLUR, trainable=False))
    np.testing.assert_allclose(fixed, gradient(tf.constant(BLUR)))
    with pytest.raises(outboard.Error, match="f: Outboard gives no gradient"):
        gradient(tf.Variable(BLUR))


def test_filter_in_a_branch_is_refused_too():
    x, f = tf.Variable(X), tf.Variable(BLUR)

    @tf.function
    def gradients(choice):
        doubled = 2 * f
        y = tf.cond(choice, lambda: ops.filter2d(x, doubled), lambda: x * 1)
        return tf.gradients(y, [x, f])

    with pytest.raises(Exception, match="f: Outboard gives no gradient"):
        gradients(tf.constant(True))


def test_gradient_of_a_gradient_by_an_attribute_is_refused():
    x, gain = tf.Variable(X), tf.Variable(2.0)
    with tf.GradientTape() as outer:
        with tf.GradientTape(watch_accessed_variables=False) as inner:
            inner.watch(x)
            y = ops.bias_act(x, gain=gain)
        penalty = squares([inner.gradient(y, x)])
    with pytest.raises(outboard.Error, match="gain: Outboard gives no gradient"):
        outer.gradient(penalty, gain)


def test_eager_errors_are_outboards_own():
    x = tf.constant(X)
    ops.bias_act(x, BIAS)
    with pytest.raises(outboard.InvalidArgumentError, match=r"^b: has shape \[2\]") as refusal:
        ops.bias_act(x, BIAS[:2])
    assert refusal.value.field == "b"
    with pytest.raises(outboard.InvalidArgumentError, match=r"^up: "):
        ops.upfirdn2d(x, None, up=2.0)
    assert ops.upfirdn2d(x, None, up=2).shape == (2, 3, 18, 16)
    with pytest.raises(outboard.InvalidArgumentError, match=r"^up: "):
        ops.upfirdn2d(x, None, up=2.0)


def test_dataset_of_decoded_images():
    pictures = [np.arange(6 * n, dtype=np.uint8).reshape(2, 3, n) for n in (1, 3, 4)]

    def enlarged(file):
        image = tf.cast(tf.io.decode_image(file), tf.float32)
        assert image.shape.rank is None
        planes = tf.transpose(ops.bias_act(image, gain=2), [2, 0, 1])[None]
        return ops.upfirdn2d(planes, [[1.0, 1.0]], up=[2, 1], padding=[1, 0, 0, 0])

    files = tf.data.Dataset.from_tensor_slices([tf.io.encode_png(p) for p in pictures])
    for y, picture in zip(files.map(enlarged, num_parallel_calls=2), pictures, strict=True):
        np.testing.assert_array_equal(y[0], 2.0 * picture.transpose(2, 0, 1).repeat(2, -1))


def test_stop_gradient_is_a_remedy_in_a_graph_too():
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        x, scale = tf.constant([[[[2.0]]]]), tf.constant(3.0)
        y = ops.filter2d(x, scale * tf.stop_gradient(x[0, 0]))
        by_x, by_scale = tf.gradients(y, [x, scale])
        assert session.run(by_x) == 6
        with pytest.raises(tf.errors.OpError, match="f: Outboard gives no gradient"):
            session.run(by_scale)
