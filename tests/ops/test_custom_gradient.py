import gc
import weakref

import numpy as np
import tensorflow as tf

from keras_lipconv.ops.sorting import max_min
from tests import oracles


@oracles.tensorflow_only
def test_a_traced_gradient_lives_exactly_as_long_as_its_graph():
    x = tf.constant([[1.0, 1.0]])
    traced = tf.function(max_min, autograph=False).get_concrete_function(x)
    gc.collect()
    with tf.GradientTape() as tape:
        tape.watch(x)
        value = traced(x) * [2.0, 3.0]
    np.testing.assert_array_equal(tape.gradient(value, x), [[2, 3]])

    graph = weakref.ref(tf.function(max_min, autograph=False).get_concrete_function(x).graph)
    gc.collect()
    assert graph() is None
