"""Hand-written gradients, the same way on every backend."""

import contextlib
import weakref
from collections.abc import Callable
from typing import Any, cast

import keras
from keras import ops

from keras_lipconv.aliases import Tensor


def with_gradient(
    forward: Callable[..., tuple[Tensor, Callable[[Tensor], Any]]], *inputs: Tensor
) -> Tensor:
    """Return the value of `forward(*inputs)`, which gives (value, gradient function).

    That function maps the upstream gradient to that of the input, or to a tuple for several.
    """

    @ops.custom_gradient
    def apply(*inputs: Tensor) -> Tensor:
        value, backward = forward(*inputs)
        return value, lambda *args, upstream=None: backward(
            args[0] if upstream is None else upstream
        )

    if keras.backend.backend() != "tensorflow":
        return apply(*inputs)
    import tensorflow as tf

    # Unlike Keras's, this conversion reads a variable.
    value = apply(*map(tf.convert_to_tensor, inputs))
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
