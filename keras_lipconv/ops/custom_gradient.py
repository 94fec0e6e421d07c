"""Hand-written gradients, the same way on every backend."""

import contextlib
import weakref
from collections.abc import Callable
from typing import Any, cast

import keras
from keras import ops

from keras_lipconv.aliases import Tensor


def with_gradient(
    forward: Callable[[Tensor], tuple[Tensor, Callable[[Tensor], Tensor]]], x: Tensor
) -> Tensor:
    """Return the value of `forward(x)`, which gives (value, function of the upstream gradient)."""

    @ops.custom_gradient
    def apply(x: Tensor) -> Tensor:
        value, backward = forward(x)
        return value, lambda *args, upstream=None: backward(
            args[0] if upstream is None else upstream
        )

    if keras.backend.backend() != "tensorflow":
        return apply(x)
    import tensorflow as tf

    value = apply(tf.convert_to_tensor(x))  # Unlike Keras's, this conversion reads a variable.
    if tf.is_symbolic_tensor(value):
        _tie_to_graph(value)
    return value


def _tie_to_graph(value: Tensor) -> None:
    """Let a traced gradient die with its graph.

    TensorFlow keeps each one in a global table for good, and through it the graph and the
    model's weights, so a search would grow with every trial. It offers no way to remove one. If
    its internals change, this does nothing, and the test of this module says so.
    """
    with contextlib.suppress(AttributeError, ImportError, KeyError, TypeError, ValueError):
        from tensorflow.python.framework.ops import gradient_registry

        table, name = gradient_registry._registry, value.op.get_attr("_gradient_op_type").decode()
        gradient = table[name]["type"]
        value.graph.add_to_collection(("keras_lipconv_gradients",), gradient)
        reference = weakref.ref(gradient, lambda _: table.pop(name, None))
        table[name]["type"] = lambda *args: cast(Any, reference())(*args)
