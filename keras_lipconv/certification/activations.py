"""The steepest slopes of Keras's activation functions."""

import math
from typing import Any

import keras

from keras_lipconv.certification.registry import refuse
from keras_lipconv.utils.aliases import Shape

_AT_MOST_ONE = (
    "celu elu hard_tanh leaky_relu linear log_sigmoid relu relu6 soft_shrink softplus softsign "
    "sparse_plus squareplus tanh tanh_shrink"
)
# Each figure is rounded up.
SLOPES = {
    **dict.fromkeys(_AT_MOST_ONE.split(), 1.0),
    "gelu": 1.129,
    "hard_sigmoid": 0.1666667,
    "hard_silu": 1.5,
    "mish": 1.0885,
    "selu": 1.7581,
    "sigmoid": 0.25,
    "silu": 1.0999,
    "softmax": 0.5,
}
_BY_FUNCTION = {getattr(keras.activations, name): slope for name, slope in SLOPES.items()}


def activation_bound(layer: Any, input_shape: Shape) -> float:
    """Bound `layer.activation`, which is applied to the layer's linear output."""
    activation = layer.activation
    shape = tuple(layer.compute_output_shape(input_shape))
    if activation in (keras.activations.softmax, keras.activations.log_softmax) and len(shape) < 2:
        raise refuse(layer, "it mixes the samples of a batch.")
    if activation in _BY_FUNCTION:
        return _BY_FUNCTION[activation]
    if activation is keras.activations.log_softmax and shape[-1]:
        return math.sqrt(shape[-1])
    raise refuse(
        layer,
        f"no rule covers its activation {getattr(activation, '__name__', activation)!r}. Use one "
        "from `keras.activations` that is Lipschitz, or put it in your own layer and call "
        "`keras_lipconv.register_bound`.",
    )
