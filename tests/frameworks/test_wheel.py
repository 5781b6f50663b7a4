"""The installed wheel in other environments, such as one with an old TensorFlow."""

import os
import pickle
import subprocess
from pathlib import Path

import numpy as np
import pytest

from support.layers import LAYERS, assert_matches

PYTHONS = os.environ.get("OUTBOARD_TEST_PYTHONS", "").split()

SCRIPT = """
import pickle, sys
for module in sys.argv[2:]:
    __import__(module)
import tensorflow as tf, outboard.tensorflow as ops
from support.layers import BLUR, LAYERS, X
assert "site-packages" in ops.__file__
def squares(tensors):
    return sum(tf.reduce_sum(tensor**2) for tensor in tensors)
def results(layer, *leaves):
    with tf.GradientTape() as outer:
        outer.watch(leaves)
        with tf.GradientTape() as inner:
            inner.watch(leaves)
            y = layer(ops, *leaves, BLUR)
            loss = squares([y])
        firsts = inner.gradient(loss, leaves)
        penalty = squares(firsts)
    return [y, *firsts, *outer.gradient(penalty, leaves)]
found = []
for name, (layer, other) in LAYERS.items():
    for function in results, tf.function(results):
        found.append((name, [t.numpy() for t in function(layer, *map(tf.constant, (X, other)))]))
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        x, other = tf.compat.v1.placeholder(tf.float32, (None, *X.shape[1:])), tf.constant(other)
        y = layer(ops, x, other, BLUR)
        firsts = tf.gradients(squares([y]), [x, other])
        seconds = tf.gradients(squares(firsts), [x, other])
        found.append((name, session.run([y, *firsts, *seconds], {x: X})))
with open(sys.argv[1], "wb") as file:
    pickle.dump([(name, [array.tolist() for array in arrays]) for name, arrays in found], file)
"""


@pytest.mark.skipif(not PYTHONS, reason="OUTBOARD_TEST_PYTHONS names no other environment")
@pytest.mark.parametrize("order", [["tensorflow", "outboard"], ["outboard", "tensorflow"]])
@pytest.mark.parametrize("python", PYTHONS)
@pytest.mark.parametrize("device", ["cpu"])
def test_tensorflow(server, python, order, tmp_path):
    (script := tmp_path / "script.py").write_text(SCRIPT)
    command = python, "-m", "outboard", "run", "--", python, script, tmp_path / "found", *order
    subprocess.run(
        command, env={**os.environ, "PYTHONPATH": str(Path(__file__).parents[1])}, check=True
    )
    found = pickle.loads((tmp_path / "found").read_bytes())
    assert len(found) == 3 * len(LAYERS)
    for name, results in found:
        assert_matches(name, list(map(np.array, results)))
