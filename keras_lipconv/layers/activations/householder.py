"""The Householder activation."""

import math

import keras
from keras import ops

from keras_lipconv.layers.activations.base_channelwise import ChannelwiseLayer
from keras_lipconv.layers.base import register
from keras_lipconv.ops.norms import ROUNDED
from keras_lipconv.utils.aliases import Shape, Tensor


@register
class Householder(ChannelwiseLayer):
    """Folds each pair of channels (i, i + C/2) across a line with a learnt angle.

    It starts as `MaxMin`, and its Jacobian is orthogonal at every angle.

    Args:
        axis: The channel axis, whose size must be even.

    Example:
        >>> Householder()(keras.Input((4, 4, 8))).shape
        (None, 4, 4, 8)
    """

    rounding = "local"

    def build(self, input_shape: Shape) -> None:
        super().build(input_shape)
        start = keras.initializers.Constant(math.pi / 2)
        shape = (self._channels(input_shape, 2) // 2,)
        self.angles = self.add_weight(shape=shape, initializer=start, name="angles", autocast=False)

    def bound(self, input_shape: Shape) -> float:
        return ROUNDED**2  # The mirror's normal has length 1 only up to rounding.

    def call(self, inputs: Tensor) -> Tensor:
        half = 0.5 * ops.convert_to_tensor(self.angles)
        sin = self._along_channels(ops.sin(half), inputs)
        cos = self._along_channels(ops.cos(half), inputs)
        first, second = ops.split(inputs, 2, self.axis)
        side = first * sin - second * cos
        fold = ops.where(side < 0, 2.0 * side, ops.zeros_like(side))
        return ops.concatenate([first - fold * sin, second + fold * cos], self.axis)
