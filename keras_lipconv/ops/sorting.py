"""Activations that only reorder their input."""

import keras
from keras import ops

from keras_lipconv.ops.autodiff.custom_gradient import ValueAndGradient, with_gradient
from keras_lipconv.ops.tracing import fused_on_jax
from keras_lipconv.utils.aliases import Tensor


@fused_on_jax(1)
def max_min(x: Tensor, axis: int = -1) -> Tensor:
    """Pair entry i with entry i + n/2 along `axis`; return all maxima, then all minima."""

    def forward(x: Tensor) -> ValueAndGradient:
        first, second = ops.split(x, 2, axis)

        # Autodiff would merge or halve the gradients at a tie. This is always a permutation.
        def gradient(upstream: Tensor) -> Tensor:
            high, low = ops.split(upstream, 2, axis)
            kept = first >= second
            return ops.concatenate([_select(kept, high, low), _select(kept, low, high)], axis)

        pieces = [ops.maximum(first, second), ops.minimum(first, second)]
        return ops.concatenate(pieces, axis), gradient

    return with_gradient(forward, x)


def _select(condition: Tensor, if_true: Tensor, if_false: Tensor) -> Tensor:
    """Return `ops.where` of three tensors of one shape."""
    if keras.backend.backend() == "tensorflow":
        import tensorflow as tf

        # This older kernel does not broadcast, and is several times faster.
        return tf.raw_ops.Select(condition=condition, x=if_true, y=if_false)
    return ops.where(condition, if_true, if_false)
