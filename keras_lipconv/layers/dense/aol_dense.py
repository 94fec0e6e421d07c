"""The almost-orthogonal dense layer."""

from typing import Any

from keras_lipconv.layers.base import register
from keras_lipconv.layers.dense.base_dense import BaseDense
from keras_lipconv.layers.rescaled import AOL
from keras_lipconv.utils import arguments


@register
class AOLDense(AOL, BaseDense):
    """The dense form of `AOLConv2D`. Its cost grows with the square of the number of inputs.

    Example:
        >>> import keras
        >>> AOLDense(10)(keras.Input((64,))).shape
        (None, 10)
    """

    def __init__(self, units: int, **kwargs: Any):
        super().__init__(arguments.integer("units", units), **kwargs)

    def _build_weights(self, features: int) -> None:
        self._build_proxy((features, self.units))
