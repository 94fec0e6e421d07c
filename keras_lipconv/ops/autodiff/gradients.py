"""Gradients with respect to a model's input, on every backend."""

from collections.abc import Callable, Sequence

import keras
import numpy as np
from keras import ops

from keras_lipconv.utils.aliases import Tensor


def input_gradient(function: Callable[..., Tensor]) -> Callable[..., tuple[np.ndarray, np.ndarray]]:
    """Compile `function(x, *rest)`, which gives one value per sample, with its gradient in x.

    The result takes and returns NumPy arrays: (values, gradient).
    """
    backend = keras.backend.backend()
    if backend == "tensorflow":
        import tensorflow as tf

        @tf.function(autograph=False, reduce_retracing=True)
        def both(x: Tensor, *rest: Tensor) -> tuple[Tensor, Tensor]:
            with tf.GradientTape(watch_accessed_variables=False) as tape:
                tape.watch(x)
                values = function(x, *rest)
            return values, tape.gradient(values, x, unconnected_gradients="zero")

    elif backend == "jax":
        import jax

        @jax.jit
        def both(x: Tensor, *rest: Tensor) -> tuple[Tensor, Tensor]:
            values, backward = jax.vjp(lambda x: function(x, *rest), x)
            return values, backward(ops.ones_like(values))[0]

    else:
        import torch

        def both(x: Tensor, *rest: Tensor) -> tuple[Tensor, Tensor]:
            x = x.detach().requires_grad_()
            values = function(x, *rest)
            return values, torch.autograd.grad(values.sum(), x)[0]

    def run(*arrays: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        tensors = [ops.convert_to_tensor(array, str(array.dtype)) for array in arrays]
        values, gradient = both(*tensors)
        return ops.convert_to_numpy(values), ops.convert_to_numpy(gradient)

    return run


def pull_back(
    function: Callable[..., Tensor], inputs: Sequence[Tensor], upstream: Tensor
) -> tuple[Tensor, ...]:
    """Return the gradient of sum(upstream * function(*inputs)) in each input, differentiably."""
    backend = keras.backend.backend()
    if backend == "tensorflow":
        import tensorflow as tf

        inputs = [tf.identity(x) for x in inputs]  # In case two are one tensor.
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(inputs)
            value = function(*inputs)
        return tuple(tape.gradient(value, inputs, upstream, unconnected_gradients="zero"))
    if backend == "jax":
        import jax

        _, backward = jax.vjp(function, *inputs)
        return tuple(backward(upstream))
    import torch

    _, backward = torch.func.vjp(function, *inputs)
    return tuple(backward(upstream))


def sample_norms(x: np.ndarray) -> np.ndarray:
    """Return each sample's L2 norm in float64, shaped to broadcast against `x`."""
    flat = x.reshape(len(x), -1).astype("float64")
    norms = np.sqrt(np.einsum("ij,ij->i", flat, flat))
    return np.expand_dims(norms, tuple(range(1, x.ndim)))


def unit_samples(x: np.ndarray) -> np.ndarray:
    """Scale each sample to L2 norm 1; one that is zero stays so."""
    return (x / np.maximum(sample_norms(x), 1e-300)).astype(x.dtype)
