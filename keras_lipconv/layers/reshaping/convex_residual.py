"""A skip connection that keeps a model 1-Lipschitz."""

import math
from typing import Any

import keras
from keras import ops

from keras_lipconv.layers.base import VersionedLayer, register
from keras_lipconv.ops.norms import ROUNDED
from keras_lipconv.ops.tensors import to_float64
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Shape, Tensor


@register
class ConvexResidual(VersionedLayer):
    """Merges `[x, block(x)]` into a * x + (1 - a) * block(x), with a learnt a between 0 and 1.

    Args:
        skip_weight: The first value of a. With `trainable=False` it stays that.

    Example:
        >>> x = keras.Input((8,))
        >>> ConvexResidual()([x, keras.layers.ReLU()(x)]).shape
        (None, 8)
    """

    _saved = ("skip_weight",)
    rounding = "local"

    def __init__(self, skip_weight: float = 0.5, **kwargs: Any):
        super().__init__(**kwargs)
        self.skip_weight = arguments.number("skip_weight", skip_weight)
        if not 0 < skip_weight < 1:
            raise arguments.invalid("skip_weight", "above 0 and below 1", skip_weight)

    def build(self, input_shape: list[Shape]) -> None:
        self.compute_output_shape(input_shape)
        start = keras.initializers.Constant(math.log(self.skip_weight / (1 - self.skip_weight)))
        self.logit = self.add_weight(shape=(), initializer=start, name="logit")

    def bound(self, input_shape: list[Shape]) -> list[float]:
        skip = (1 + math.tanh(to_float64(self.logit) / 2)) / 2
        return [weight + ROUNDED - 1 for weight in (skip, 1 - skip)]

    def call(self, inputs: list[Tensor]) -> Tensor:
        weight = ops.sigmoid(self.logit)
        skip, block = inputs
        return weight * skip + (1.0 - weight) * block

    def compute_mask(
        self, inputs: list[Tensor], previous_mask: list[Tensor | None] | None = None
    ) -> Tensor | None:
        # As in Keras's `Add`, a step is hidden only if both inputs hide it.
        if previous_mask is None or any(mask is None for mask in previous_mask):
            return None
        return ops.logical_or(*previous_mask)

    def compute_output_shape(self, input_shape: list[Shape]) -> Shape:
        shapes = [tuple(shape) for shape in input_shape if isinstance(shape, tuple | list)]
        if len(shapes) != 2 or shapes[0][1:] != shapes[1][1:]:
            raise arguments.invalid("input_shape", "that of two tensors of one shape", input_shape)
        return shapes[0]
