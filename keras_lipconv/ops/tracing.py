"""Decorators that cut the time a backend spends tracing and compiling."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING

import keras

from keras_lipconv.ops.tensors import dtype_of
from keras_lipconv.utils.aliases import Nested, Tensor

if TYPE_CHECKING:
    import tensorflow as tf

Function = Callable[..., Nested]
Elementwise = Callable[[Tensor, int], tuple[Tensor, ...]]


def fused_on_jax(*static: int) -> Callable[[Function], Function]:
    """Compile a function as a whole on JAX, where an eager call compiles each op of it apart.

    Args:
        *static: The positions of the arguments that are not tensors.
    """

    def decorate(function: Function) -> Function:
        if keras.backend.backend() != "jax":
            return function
        import jax

        return jax.jit(function, static_argnums=static)

    return decorate


def as_one_node(function: Function) -> "tf.types.experimental.PolymorphicFunction":
    """Wrap a function so that TensorFlow's graphs call it, and hold no copy of its ops."""
    import tensorflow as tf

    return tf.function(function, autograph=False, experimental_attributes={"_noinline": True})


def traced_once(function: Elementwise) -> Elementwise:
    """Wrap `function(x, count)`, whose results have `x`'s shape and need no gradient.

    TensorFlow would otherwise trace and optimise it again for every layer.
    """

    @functools.cache
    def compiled(count: int, dtype: str) -> Callable[[Tensor], tuple[Tensor, ...]]:
        import tensorflow as tf

        with tf.init_scope():  # So that it belongs to no model's graph.
            traced = as_one_node(lambda x: function(x, count))
            concrete = traced.get_concrete_function(tf.TensorSpec([None], dtype))

        def at_any_shape(x: Tensor) -> tuple[Tensor, ...]:
            flat = tf.stop_gradient(tf.reshape(x, [-1]))
            return tuple(tf.reshape(result, x.shape) for result in concrete(flat))

        return at_any_shape

    @functools.wraps(function)
    def call(x: Tensor, count: int) -> tuple[Tensor, ...]:
        if keras.backend.backend() != "tensorflow":
            return function(x, count)
        return compiled(count, dtype_of(x))(x)

    return call
