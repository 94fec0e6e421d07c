"""Downsampling that loses nothing."""

from typing import Any

import keras

from keras_lipconv.layers.base import VersionedLayer, register
from keras_lipconv.layers.convolutional import base_conv
from keras_lipconv.ops.padding import space_to_depth
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Pair, Shape, Tensor


@register
class SpaceToDepth(VersionedLayer):
    """Moves each block of pixels into the channels, which keeps every distance.

    A side that the block does not divide is padded with zeros at its far end. Output channels
    are ordered by (row in the block, column in the block, input channel).

    Args:
        block_size: Height and width of a block, or one integer for both.
        data_format: As in `Conv2D`.

    Example:
        >>> SpaceToDepth(2)(keras.Input((7, 6, 3))).shape
        (None, 4, 3, 12)
    """

    _saved = "block_size data_format"
    rounding = "exact"

    def __init__(self, block_size: int | Pair = 2, data_format: str | None = None, **kwargs: Any):
        super().__init__(**kwargs)
        self.block_size = arguments.pair("block_size", block_size)
        self.data_format = base_conv.check_data_format(data_format)
        self.input_spec = keras.InputSpec(ndim=4)

    def bound(self, input_shape: Shape) -> float:
        return 1.0

    def call(self, inputs: Tensor) -> Tensor:
        return base_conv.in_data_format(
            lambda images: space_to_depth(images, self.block_size), inputs, self.data_format
        )

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        batch, *sizes, channels = base_conv.to_channels_last(input_shape, self.data_format)
        sizes = [n and -(-n // block) for n, block in zip(sizes, self.block_size, strict=True)]
        channels = channels and channels * self.block_size[0] * self.block_size[1]
        return base_conv.from_channels_last((batch, *sizes, channels), self.data_format)
