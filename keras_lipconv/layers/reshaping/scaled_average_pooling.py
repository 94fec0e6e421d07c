"""Average pooling, scaled up to a norm of 1."""

import math

from keras import ops

from keras_lipconv.layers.base import register
from keras_lipconv.layers.reshaping.base_pooling import BasePooling
from keras_lipconv.ops.norms import ROUNDED
from keras_lipconv.ops.tensors import at_least_float32, dtype_of
from keras_lipconv.utils.aliases import Shape, Tensor


class BaseScaledAveragePooling(BasePooling):
    """Scaled average pooling in any number of dimensions."""

    def bound(self, input_shape: Shape) -> float:
        return ROUNDED

    def call(self, inputs: Tensor) -> Tensor:
        x = at_least_float32(inputs)
        count = math.prod(self.pool_size or [ops.shape(x)[axis] for axis in self._axes])
        if isinstance(count, int):
            return ops.cast(self._sums(x) * count**-0.5, self.compute_dtype)
        scale = ops.rsqrt(ops.cast(count, dtype_of(x)))  # The size is known only at run time.
        return ops.cast(self._sums(x) * scale, self.compute_dtype)


@register
class ScaledAveragePooling2D(BaseScaledAveragePooling):
    """Replaces each window of n values by their sum over the root of n. It is linear, of norm 1.

    The arguments and the windows are those of `L2NormPooling2D`.

    Example:
        >>> import keras
        >>> ops.convert_to_numpy(ScaledAveragePooling2D(None)(ops.ones((1, 2, 2, 1)))).tolist()
        [[2.0]]
        >>> ScaledAveragePooling2D(2)(keras.Input((8, 7, 3))).shape
        (None, 4, 4, 3)
    """


@register
class ScaledAveragePooling1D(BaseScaledAveragePooling):
    """`ScaledAveragePooling2D` for sequences.

    Example:
        >>> import keras
        >>> ScaledAveragePooling1D(2)(keras.Input((6, 3))).shape
        (None, 3, 3)
    """

    dims = 1


@register
class ScaledAveragePooling3D(BaseScaledAveragePooling):
    """`ScaledAveragePooling2D` for volumes.

    Example:
        >>> import keras
        >>> ScaledAveragePooling3D(2)(keras.Input((6, 6, 6, 3))).shape
        (None, 3, 3, 3, 3)
    """

    dims = 3
