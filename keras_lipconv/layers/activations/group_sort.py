"""The GroupSort activation."""

from typing import Any

from keras import ops

from keras_lipconv.layers.activations.base_channelwise import ChannelwiseLayer
from keras_lipconv.layers.base import register
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Shape, Tensor


@register
class GroupSort(ChannelwiseLayer):
    """Sorts each run of `group_size` neighbouring channels, smallest first.

    Args:
        group_size: A divisor of the number of channels. `None` sorts all of them.
        axis: The channel axis.

    Example:
        >>> import numpy as np
        >>> ops.convert_to_numpy(GroupSort(2)(np.array([[2.0, 1.0, 0.0, 3.0]]))).tolist()
        [[1.0, 2.0, 0.0, 3.0]]
    """

    _saved = ("group_size",)
    rounding = "exact"

    def __init__(self, group_size: int | None = 2, axis: int = -1, **kwargs: Any):
        super().__init__(axis, **kwargs)
        self.group_size = arguments.optional_integer("group_size", group_size)

    def build(self, input_shape: Shape) -> None:
        super().build(input_shape)
        self._channels(input_shape, self.group_size or 1)

    def bound(self, input_shape: Shape) -> float:
        return 1.0

    def call(self, inputs: Tensor) -> Tensor:
        moved = ops.moveaxis(inputs, self.axis, -1)
        groups = ops.reshape(moved, (-1, self.group_size or moved.shape[-1]))
        ordered = ops.reshape(ops.sort(groups), (-1, *ops.shape(moved)[1:]))
        return ops.moveaxis(ordered, -1, self.axis)
