"""The MaxMin activation."""

from keras_lipconv.layers.activations.base_channelwise import ChannelwiseLayer
from keras_lipconv.layers.base import register
from keras_lipconv.ops.sorting import max_min
from keras_lipconv.utils.aliases import Shape, Tensor


@register
class MaxMin(ChannelwiseLayer):
    """Pairs channel i with channel i + C/2 and emits all maxima, then all minima.

    Its Jacobian is a permutation everywhere, ties included, so gradients keep their norm.

    Args:
        axis: The channel axis, whose size must be even. Use 1 for channels-first images.

    Example:
        >>> import keras, numpy as np
        >>> keras.ops.convert_to_numpy(MaxMin()(np.array([[1.0, 5.0, 3.0, 2.0]]))).tolist()
        [[3.0, 5.0, 1.0, 2.0]]
    """

    rounding = "exact"

    def build(self, input_shape: Shape) -> None:
        super().build(input_shape)
        self._channels(input_shape, 2)

    def bound(self, input_shape: Shape) -> float:
        return 1.0

    def call(self, inputs: Tensor) -> Tensor:
        return max_min(inputs, self.axis)
