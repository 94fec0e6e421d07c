"""Hand-written gradients, the same way on every backend."""

import functools
from collections.abc import Callable
from typing import TypeAlias

import keras
from keras import ops, tree

from keras_lipconv.ops.autodiff.gradient_registry import tie_to_graph
from keras_lipconv.ops.autodiff.gradients import pull_back
from keras_lipconv.utils.aliases import Tensor

# A value, and the function that maps its gradient to that of the input, or to a tuple for several.
ValueAndGradient: TypeAlias = tuple[Tensor, Callable[[Tensor], Tensor | tuple[Tensor, ...]]]


def with_gradient(
    forward: Callable[..., ValueAndGradient],
    *inputs: Tensor,
    plain: Callable[..., Tensor] | None = None,
) -> Tensor:
    """Return the value of `forward(*inputs)`, differentiated by the function that comes with it.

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

    def twice_differentiable(*inputs: Tensor) -> ValueAndGradient:
        if keras.backend.backend() == "jax":  # It differentiates this forward pass again, too.
            value, backward = forward(*map(ops.stop_gradient, inputs))
            value = _differentiated_as(plain, value, *inputs)
        else:
            value, backward = forward(*inputs)

        def gradient(upstream: Tensor) -> Tensor | tuple[Tensor, ...]:
            gradients = []
            for index, fast in enumerate(tree.flatten(backward(upstream))):
                slow = functools.partial(plain_gradient, index)
                gradients.append(_differentiated_as(slow, fast, upstream, *inputs))
            if len(gradients) == 1:
                return gradients[0]
            return tuple(gradients)

        return value, gradient

    return _custom(twice_differentiable, *inputs)


def _differentiated_as(function: Callable[..., Tensor], value: Tensor, *inputs: Tensor) -> Tensor:
    """Return `value`, which is `function(*inputs)` found another way, with its derivative."""
    value = ops.stop_gradient(value)
    if keras.backend.backend() == "jax":
        return _differentiated_as_on_jax(function, value, *inputs)

    def forward(*inputs: Tensor) -> ValueAndGradient:
        return value, functools.partial(pull_back, function, inputs)

    return _custom(forward, *inputs)


def _differentiated_as_on_jax(
    function: Callable[..., Tensor], value: Tensor, *inputs: Tensor
) -> Tensor:
    import jax

    @jax.custom_jvp
    def known(value: Tensor, *inputs: Tensor) -> Tensor:
        return value

    # A rule for forward mode serves both modes, and `jax.hessian` needs it.
    def rule(point: tuple[Tensor, ...], direction: tuple[Tensor, ...]) -> tuple[Tensor, Tensor]:
        _, derivative = jax.jvp(function, point[1:], direction[1:])
        return known(*point), derivative

    known.defjvp(rule)
    return known(value, *inputs)


def _custom(forward: Callable[..., ValueAndGradient], *inputs: Tensor) -> Tensor:
    @ops.custom_gradient
    def apply(*inputs: Tensor) -> ValueAndGradient:
        value, backward = forward(*inputs)

        # PyTorch passes the upstream gradient by name, and the others as the only argument.
        def gradient(*args: Tensor, upstream: Tensor = None) -> Tensor | tuple[Tensor, ...]:
            if upstream is None:
                upstream = args[0]
            return backward(upstream)

        return value, gradient

    if keras.backend.backend() != "tensorflow":
        return apply(*inputs)
    import tensorflow as tf

    # Unlike Keras's, this conversion reads a variable.
    value = apply(*map(tf.convert_to_tensor, inputs))
    if tf.is_symbolic_tensor(value):
        tie_to_graph(value)
    return value
