"""Downsampling that loses nothing."""

import math

from keras_lipconv.layers.base import register
from keras_lipconv.layers.reshaping.base_blocks import BaseBlocks, block_counts
from keras_lipconv.ops.pixel_blocks import space_to_depth
from keras_lipconv.utils.aliases import Shape, Tensor


class BaseSpaceToDepth(BaseBlocks):
    """Space-to-depth in any number of dimensions."""

    def _move(self, x: Tensor) -> Tensor:
        return space_to_depth(x, self.block_size, self.groups)

    def _moved_shape(self, sizes: list[int | None], channels: int | None) -> Shape:
        self._require_multiple(channels, self.groups)
        if channels is not None:
            channels *= math.prod(self.block_size)
        return *block_counts(sizes, self.block_size), channels


@register
class SpaceToDepth(BaseSpaceToDepth):
    """Moves each block of pixels into the channels, which keeps every distance.

    A side that the block does not divide is padded with zeros at its far end. Output channels
    are ordered by (row in the block, column in the block, input channel).

    Args:
        block_size: Height and width of a block, or one integer for both.
        data_format: As in `Conv2D`.
        groups: Does this within each of so many runs of channels, for a grouped convolution.

    Example:
        >>> import keras
        >>> SpaceToDepth(2)(keras.Input((7, 6, 3))).shape
        (None, 4, 3, 12)
    """


@register
class SpaceToDepth1D(BaseSpaceToDepth):
    """`SpaceToDepth` for sequences.

    Example:
        >>> import keras
        >>> SpaceToDepth1D(2)(keras.Input((6, 1))).shape
        (None, 3, 2)
    """

    dims = 1


@register
class SpaceToDepth3D(BaseSpaceToDepth):
    """`SpaceToDepth` for volumes.

    Example:
        >>> import keras
        >>> SpaceToDepth3D(2)(keras.Input((6, 6, 6, 1))).shape
        (None, 3, 3, 3, 8)
    """

    dims = 3
