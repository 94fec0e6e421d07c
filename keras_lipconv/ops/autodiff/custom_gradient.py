"""Hand-written gradients, the same way on every backend."""

import functools
from collections.abc import Callable
from typing import Any

import keras
from keras import ops, tree

from keras_lipconv.ops.autodiff.gradient_registry import tie_to_graph
from keras_lipconv.ops.autodiff.gradients import pull_back
from keras_lipconv.utils.aliases import Tensor


def with_gradient(
    forward: Callable[..., tuple[Tensor, Callable[[Tensor], Any]]],
    *inputs: Tensor,
    plain: Callable[..., Tensor] | None = None,
) -> Tensor:
    """Return the value of `forward(*inputs)`, which gives (value, gradient function).

    That function maps the upstream gradient to that of the input, or to a tuple for several.

    Args:
        forward: The fast form.
        *inputs: Its arguments.
        plain: The same value from ops that can be differentiated twice. It is needed where the
            gradient function reuses what `forward` computed, whose dependence on the inputs a
            second derivative would miss. It runs only when one is taken.
    """
    if plain is None:
        return _custom(forward, *inputs)

    def plain_gradient(index: int, upstream: Tensor, *inputs: Tensor) -> Tensor:
        return pull_back(plain, inputs, upstream)[index]

    def twice_differentiable(*inputs: Tensor) -> tuple[Tensor, Callable[[Tensor], Any]]:
        if keras.backend.backend() == "jax":  # It differentiates this forward pass again, too.
            value, backward = forward(*map(ops.stop_gradient, inputs))
            value = _differentiated_as(plain, value, *inputs)
        else:
            value, backward = forward(*inputs)

        def gradient(upstream: Tensor) -> Any:
            found = [
                _differentiated_as(functools.partial(plain_gradient, i), part, upstream, *inputs)
                for i, part in enumerate(tree.flatten(backward(upstream)))
            ]
            return tuple(found) if found[1:] else found[0]

        return value, gradient

    return _custom(twice_differentiable, *inputs)


def _differentiated_as(function: Callable[..., Tensor], value: Tensor, *inputs: Tensor) -> Tensor:
    """Return `value`, which is `function(*inputs)` found another way, with its derivative."""
    value = ops.stop_gradient(value)
    if keras.backend.backend() != "jax":
        return _custom(
            lambda *inputs: (value, lambda upstream: pull_back(function, inputs, upstream)), *inputs
        )
    import jax

    # A rule for forward mode serves both modes, and `jax.hessian` needs it.
    known = jax.custom_jvp(lambda value, *inputs: value)
    known.defjvp(lambda at, along: (known(*at), jax.jvp(function, at[1:], along[1:])[1]))
    return known(value, *inputs)


def _custom(forward: Callable[..., tuple[Tensor, Any]], *inputs: Tensor) -> Tensor:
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
        tie_to_graph(value)
    return value
