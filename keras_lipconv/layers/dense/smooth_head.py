"""A classification head that is certified by its curvature."""

import math
from typing import Any

import keras
from keras import ops

from keras_lipconv.layers.base import Step, VersionedLayer, register
from keras_lipconv.ops import curvature
from keras_lipconv.ops.tensors import at_least_float32, mix_channels
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Shape, Tensor

# It scales the hidden kernel and its steps, so that the units reach softplus's bend on both sides.
_GAIN = 4.0
_AT_ZERO = math.log(2)


@register
class SmoothHead(VersionedLayer):
    """A hidden softplus layer and the logits, as the last layer of a Lipschitz classifier.

    Its weights are free, so its Lipschitz bound is large. `certify` uses its slope at each sample
    and a bound on its curvature instead, after "Second-Order Provable Defenses against Adversarial
    Attacks". With `training=True` the logits are rescaled, in the same order, to what a 1-Lipschitz
    model of the same radii would give. So this library's losses train it for those radii.

    Args:
        units: Number of classes, at least 2.
        hidden_units: Number of softplus units.

    Example:
        >>> SmoothHead(10, hidden_units=64)(keras.Input((128,))).shape
        (None, 10)
    """

    _saved = ("units", "hidden_units")

    def __init__(self, units: int, hidden_units: int = 256, **kwargs: Any):
        super().__init__(**kwargs)
        self.units = arguments.integer("units", units, 2)
        self.hidden_units = arguments.integer("hidden_units", hidden_units)
        self.input_spec = keras.InputSpec(min_ndim=2)
        # `StackedMuon` knows the last matrix by this name.
        self.logits = keras.layers.Dense(units, name="logits", dtype=self.variable_dtype)

    def build(self, input_shape: Shape) -> None:
        if input_shape[-1] is None:
            raise arguments.invalid("input_shape", "known in its last axis", input_shape)
        shape = (input_shape[-1], self.hidden_units)
        self.proxy = self.add_weight(shape, "orthogonal", name="proxy", autocast=False)
        self.bias = self.add_weight(shape[1:], "zeros", name="bias", autocast=False)
        self.logits.build((None, self.hidden_units))

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        # In 16 bits the margins would be too coarse to divide.
        weights = (self.proxy, self.bias, self.logits.kernel, self.logits.bias)
        x, proxy, bias, second, last_bias = map(at_least_float32, (inputs, *weights))
        first = _GAIN * proxy
        hidden = mix_channels(x, first) + bias
        logits = mix_channels(ops.softplus(hidden) - _AT_ZERO, second) + last_bias
        if training:
            rows = ops.reshape(logits, (-1, self.units))
            hidden = ops.reshape(hidden, (-1, self.hidden_units))
            distances = curvature.distances(rows, hidden, first, second)
            logits = ops.reshape(-math.sqrt(2) * distances, ops.shape(logits))
        return ops.cast(logits, self.compute_dtype)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[:-1], self.units)

    def freeze(self, input_shape: Shape, **options: Any) -> list[Step]:
        named = {**options, "name": f"{options['name']}_hidden"}
        hidden = keras.layers.Dense(self.hidden_units, "softplus", **named)
        bias = self.logits.bias - _AT_ZERO * ops.sum(self.logits.kernel, 0)
        return [
            (hidden, [_GAIN * ops.convert_to_tensor(self.proxy), self.bias]),
            (keras.layers.Dense(self.units, **options), [self.logits.kernel, bias]),
        ]
