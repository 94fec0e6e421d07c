"""A classification head that is certified by its curvature."""

import math
from typing import Any

import keras
from keras import ops

from keras_lipconv.layers.base import Step, VersionedLayer, drawn_in_float32, register
from keras_lipconv.ops import curvature
from keras_lipconv.ops.tensors import at_least_float32, dtype_of, mix_channels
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
        self.supports_masking = True
        # `StackedMuon` knows the last matrix by this name.
        self.logits = keras.layers.Dense(units, name="logits", dtype=self.variable_dtype)

    def build(self, input_shape: Shape) -> None:
        if input_shape[-1] is None:
            raise arguments.invalid("input_shape", "known in its last axis", input_shape)
        shape = (input_shape[-1], self.hidden_units)
        initializer = drawn_in_float32("orthogonal", self.variable_dtype)
        self.proxy = self.add_weight(shape, initializer, name="proxy", autocast=False)
        self.bias = self.add_weight(shape[1:], "zeros", name="bias", autocast=False)
        self.logits.build((None, self.hidden_units))

    def _applied_weights(self) -> tuple[list[Tensor], list[Tensor]]:
        """Return the kernel and the bias of each of the two dense layers that it amounts to."""
        hidden_kernel = _GAIN * at_least_float32(self.proxy)
        kernel = at_least_float32(self.logits.kernel)
        # The logits read softplus less its value at 0, which moves into their bias.
        bias = at_least_float32(self.logits.bias) - _AT_ZERO * ops.sum(kernel, 0)
        return [hidden_kernel, at_least_float32(self.bias)], [kernel, bias]

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        # A prediction takes the sums of the inference model, so its allowance for rounding holds.
        (hidden_kernel, hidden_bias), (kernel, bias) = self._applied_weights()
        if training and self.compute_dtype == "bfloat16":  # Squares could overflow float16.
            hidden_kernel = ops.cast(hidden_kernel, "bfloat16")
        product = mix_channels(ops.cast(inputs, dtype_of(hidden_kernel)), hidden_kernel)
        # In 16 bits the margins would be too coarse to divide.
        hidden = at_least_float32(product) + hidden_bias
        logits = mix_channels(ops.softplus(hidden), kernel) + bias
        if training:
            rows = ops.reshape(logits, (-1, self.units))
            hidden = ops.reshape(hidden, (-1, self.hidden_units))
            distances = curvature.distances(rows, hidden, hidden_kernel, kernel)
            logits = ops.reshape(-math.sqrt(2) * distances, ops.shape(logits))
        return ops.cast(logits, self.compute_dtype)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[:-1], self.units)

    def freeze(self, input_shape: Shape, **options: Any) -> list[Step]:
        hidden_weights, last_weights = self._applied_weights()
        hidden_options = {**options, "name": f"{options['name']}_hidden"}
        hidden = keras.layers.Dense(self.hidden_units, "softplus", **hidden_options)
        last = keras.layers.Dense(self.units, **options)
        return [(hidden, hidden_weights), (last, last_weights)]
