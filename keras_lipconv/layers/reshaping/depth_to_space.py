"""Upsampling that adds nothing."""

import math

from keras_lipconv.layers.base import register
from keras_lipconv.layers.reshaping.base_blocks import BaseBlocks
from keras_lipconv.ops.pixel_blocks import depth_to_space
from keras_lipconv.utils.aliases import Shape, Tensor


class BaseDepthToSpace(BaseBlocks):
    """Depth-to-space in any number of dimensions."""

    def _move(self, x: Tensor) -> Tensor:
        return depth_to_space(x, self.block_size, self.groups)

    def _moved_shape(self, sizes: list[int | None], channels: int | None) -> Shape:
        places = math.prod(self.block_size)
        self._require_multiple(channels, self.groups * places)
        for axis, size in enumerate(sizes):
            if size is not None:
                sizes[axis] = size * self.block_size[axis]
        if channels is not None:
            channels //= places
        return *sizes, channels


@register
class DepthToSpace(BaseDepthToSpace):
    """Spreads each pixel's channels over a block. It undoes `SpaceToDepth`, whose arguments it has.

    Example:
        >>> import keras
        >>> DepthToSpace(2)(keras.Input((4, 3, 12))).shape
        (None, 8, 6, 3)
    """


@register
class DepthToSpace1D(BaseDepthToSpace):
    """`DepthToSpace` for sequences.

    Example:
        >>> import keras
        >>> DepthToSpace1D(2)(keras.Input((3, 2))).shape
        (None, 6, 1)
    """

    dims = 1


@register
class DepthToSpace3D(BaseDepthToSpace):
    """`DepthToSpace` for volumes.

    Example:
        >>> import keras
        >>> DepthToSpace3D(2)(keras.Input((3, 3, 3, 8))).shape
        (None, 6, 6, 6, 1)
    """

    dims = 3
