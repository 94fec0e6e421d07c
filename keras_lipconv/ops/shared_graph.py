"""One traced copy of a long elementwise function, for all the layers that call it."""

import functools
from collections.abc import Callable
from typing import Any

import keras

from keras_lipconv.aliases import Tensor
from keras_lipconv.ops.tensors import dtype_of

Elementwise = Callable[[Tensor, int], tuple[Tensor, ...]]


def traced_once(function: Elementwise) -> Elementwise:
    """Wrap `function(x, count)`, whose results have `x`'s shape and need no gradient.

    A deep model would otherwise trace and optimise it again for every layer.
    """

    @functools.cache
    def compiled(count: int, dtype: str) -> Any:
        if keras.backend.backend() == "jax":
            import jax

            return jax.jit(lambda x: function(x, count))
        import tensorflow as tf

        options = {"autograph": False, "experimental_attributes": {"_noinline": True}}
        with tf.init_scope():  # So that it belongs to no model's graph.
            traced = tf.function(lambda x: function(x, count), **options)
            concrete = traced.get_concrete_function(tf.TensorSpec([None], dtype))
        return lambda x: tuple(
            tf.reshape(y, x.shape) for y in concrete(tf.stop_gradient(tf.reshape(x, [-1])))
        )

    @functools.wraps(function)
    def call(x: Tensor, count: int) -> tuple[Tensor, ...]:
        if keras.backend.backend() not in ("jax", "tensorflow"):
            return function(x, count)
        return tuple(compiled(count, dtype_of(x))(x))

    return call
