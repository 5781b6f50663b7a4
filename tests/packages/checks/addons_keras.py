"""Addons 0.23 with tf-keras, whichever Keras the program has."""

import os

import keras
import numpy as np
import pytest
import tensorflow as tf
import tensorflow_addons as tfa
import tf_keras

import outboard

IS_LEGACY = os.environ["TF_USE_LEGACY_KERAS"] == "1"
X = np.random.default_rng(0).normal(size=(8, 5, 4, 3)).astype(np.float32)
LABELS = np.float32(np.arange(8)[:, None] % 2)


def test_the_program_keeps_its_keras():
    from keras.src import backend
    from tensorflow.keras import layers

    assert layers.Dense is (tf_keras if IS_LEGACY else keras).layers.Dense
    assert tf.keras.Model is (tf_keras if IS_LEGACY else keras).Model
    assert (keras.__version__[0], backend.__name__) == ("3", "keras.src.backend")


def test_instance_normalization():
    y = tf.function(tfa.layers.InstanceNormalization(epsilon=1e-3))(X)
    expected = (X - X.mean((1, 2), keepdims=True)) / np.sqrt(X.var((1, 2), keepdims=True) + 1e-3)
    np.testing.assert_allclose(y, expected, atol=1e-5)


def test_adamw_decays_and_steps():
    weight = tf.Variable(2.0)
    tfa.optimizers.AdamW(0.1, 0.01).minimize(lambda: 3 * weight, [weight])
    assert weight.numpy() == pytest.approx(2 * 0.9 - 0.01)


def test_a_model_of_keras_2_trains_and_reloads(tmp_path):
    api = tf.keras if IS_LEGACY else tf_keras
    normalize = tfa.layers.InstanceNormalization()
    model = api.Sequential([normalize, api.layers.Flatten(), api.layers.Dense(1, "sigmoid")])
    model.compile(
        tfa.optimizers.AdamW(1e-4, 0.05),
        tfa.losses.SigmoidFocalCrossEntropy(),
        [tfa.metrics.F1Score(1, threshold=0.5)],
    )
    history = model.fit(X, LABELS, epochs=30, verbose=0).history
    assert history["f1_score"][-1] == 1
    assert (normalize.gamma.numpy() != 1).all()
    model.save(path := str(tmp_path / "model.h5"))
    np.testing.assert_array_equal(api.models.load_model(path)(X), model(X))


@pytest.mark.skipif(IS_LEGACY, reason="tf.keras is Keras 2")
@pytest.mark.parametrize("part", ["InstanceNormalization", "F1Score", "SigmoidFocalCrossEntropy"])
def test_keras_3_may_not_drive_them(part):
    class Model(keras.Model):
        def __init__(self):
            super().__init__()
            is_used = part == "InstanceNormalization"
            self.first = tfa.layers.InstanceNormalization() if is_used else keras.layers.Identity()
            self.last = keras.layers.Dense(1, "sigmoid")

        def call(self, x):
            return self.last(self.first(x)[:, 0, 0])

    model = Model()
    model.compile(
        loss=tfa.losses.SigmoidFocalCrossEntropy() if "Focal" in part else "mse",
        metrics=[tfa.metrics.F1Score(1)] if part == "F1Score" else [],
    )
    with pytest.raises(Exception, match=f"{part} is of Keras 2.*TF_USE_LEGACY_KERAS=1"):
        model.fit(X, LABELS, verbose=0)


def test_layers_without_an_operator_fail_by_name():
    with pytest.raises(outboard.Error, match=r"layers\.EmbeddingBag"):
        tfa.layers.EmbeddingBag(3, 2)(np.int32([[0, 1]]))


def test_correlation_cost():
    y = tfa.layers.CorrelationCost(1, 1, 1, 1, 1, "channels_last")([X, X])
    assert y.shape == (*X.shape[:3], 9)
    np.testing.assert_allclose(y[..., 4], np.mean(np.square(X), 3), rtol=1e-5)
