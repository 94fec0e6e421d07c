"""Pooling that keeps the norm of activations and of gradients."""

from keras import ops

from keras_lipconv.layers.base import register
from keras_lipconv.layers.reshaping.base_pooling import BasePooling
from keras_lipconv.ops.tensors import at_least_float32, safe_sqrt
from keras_lipconv.utils.aliases import Shape, Tensor


class BaseL2NormPooling(BasePooling):
    """L2 pooling in any number of dimensions."""

    def bound(self, input_shape: Shape) -> float:
        return 1.0

    def call(self, inputs: Tensor) -> Tensor:
        sums = self._sums(ops.square(at_least_float32(inputs)))
        return ops.cast(safe_sqrt(sums), self.compute_dtype)


@register
class L2NormPooling2D(BaseL2NormPooling):
    """Replaces each window of each channel by its L2 norm. It is 1-Lipschitz.

    Windows do not overlap, and a side that they do not divide is padded with zeros.

    Args:
        pool_size: Integer or pair. `None` pools the whole image, to shape (batch, channels).
        data_format: As in `Conv2D`.

    Example:
        >>> import keras
        >>> x = keras.Input((8, 7, 3))
        >>> L2NormPooling2D(2)(x).shape, L2NormPooling2D(None)(x).shape
        ((None, 4, 4, 3), (None, 3))
    """


@register
class L2NormPooling1D(BaseL2NormPooling):
    """`L2NormPooling2D` for sequences.

    Example:
        >>> import keras
        >>> L2NormPooling1D(2)(keras.Input((6, 3))).shape
        (None, 3, 3)
    """

    dims = 1


@register
class L2NormPooling3D(BaseL2NormPooling):
    """`L2NormPooling2D` for volumes.

    Example:
        >>> import keras
        >>> L2NormPooling3D(2)(keras.Input((6, 6, 6, 3))).shape
        (None, 3, 3, 3, 3)
    """

    dims = 3
