"""Batch normalisation without the division."""

from typing import Any

from keras import ops

from keras_lipconv.layers.activations.base_channelwise import ChannelwiseLayer
from keras_lipconv.layers.base import register
from keras_lipconv.ops.tensors import at_least_float32, dtype_of
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Shape, Tensor


@register
class BatchCentering(ChannelwiseLayer):
    """Subtracts each channel's mean and adds a learnt bias. At inference it is a translation.

    Steps that a Keras mask hides are left out of the mean.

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
        # In place of the base's: values are never mixed, so a mask holds with any `axis`.
        shape = (self._channels(input_shape),)
        self.bias = self.add_weight(shape, "zeros", name="bias", autocast=False)
        self.moving_mean = self.add_weight(
            shape, "zeros", name="moving_mean", autocast=False, trainable=False, aggregation="mean"
        )

    def bound(self, input_shape: Shape) -> float:
        return 1.0

    def call(self, inputs: Tensor, training: bool = False, mask: Tensor = None) -> Tensor:
        mean = ops.convert_to_tensor(self.moving_mean)
        if training and self.trainable:
            batch_mean = self._batch_mean(at_least_float32(inputs), mask)
            updated = self.momentum * mean + (1 - self.momentum) * batch_mean
            self.moving_mean.assign(ops.stop_gradient(updated))
            mean = batch_mean
        shift = ops.convert_to_tensor(self.bias) - mean
        return inputs + self._along_channels(shift, inputs)

    def _batch_mean(self, x: Tensor, mask: Tensor | None) -> Tensor:
        rank = len(x.shape)
        other_axes = [axis for axis in range(rank) if axis != self.axis % rank]
        if mask is None:
            return ops.mean(x, other_axes)

        while len(mask.shape) < rank:
            mask = mask[..., None]
        mask = ops.broadcast_to(ops.cast(mask, "bool"), ops.shape(x))
        totals = ops.sum(ops.where(mask, x, ops.zeros_like(x)), other_axes)
        counts = ops.sum(ops.cast(mask, dtype_of(x)), other_axes)
        # A batch of nothing but padding leaves the moving mean as it is.
        moving_mean = ops.convert_to_tensor(self.moving_mean)
        return ops.where(counts > 0, ops.divide_no_nan(totals, counts), moving_mean)
