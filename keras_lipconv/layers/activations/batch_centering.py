"""Batch normalisation without the division."""

from typing import Any

from keras import ops

from keras_lipconv.layers.activations.base_channelwise import ChannelwiseLayer
from keras_lipconv.layers.base import register
from keras_lipconv.ops.tensors import at_least_float32
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Shape, Tensor


@register
class BatchCentering(ChannelwiseLayer):
    """Subtracts each channel's mean and adds a learnt bias. At inference it is a translation.

    Args:
        axis: The channel axis.
        momentum: Of the moving mean, which inference uses in place of the batch's.

    Example:
        >>> import numpy as np
        >>> ops.convert_to_numpy(BatchCentering()(np.array([[1.0], [3.0]]), training=True)).tolist()
        [[-1.0], [1.0]]
    """

    _saved = ("momentum",)

    def __init__(self, axis: int = -1, momentum: float = 0.9, **kwargs: Any):
        super().__init__(axis, **kwargs)
        self.momentum = arguments.number("momentum", momentum)
        if momentum >= 1:
            raise arguments.invalid("momentum", "below 1", momentum)

    def build(self, input_shape: Shape) -> None:
        options = {
            "shape": (self._groups(input_shape, 1),),
            "initializer": "zeros",
            "autocast": False,
        }
        self.bias = self.add_weight(name="bias", **options)
        self.moving_mean = self.add_weight(
            name="moving_mean", trainable=False, aggregation="mean", **options
        )

    def bound(self, input_shape: Shape) -> float:
        return 1.0

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        mean = ops.convert_to_tensor(self.moving_mean)
        if training and self.trainable:
            rank = len(inputs.shape)
            others = [axis for axis in range(rank) if axis != self.axis % rank]
            moving, mean = mean, ops.mean(at_least_float32(inputs), others)
            self.moving_mean.assign(
                ops.stop_gradient(self.momentum * moving + (1 - self.momentum) * mean)
            )
        return inputs + self._along_channels(ops.convert_to_tensor(self.bias) - mean, inputs)
