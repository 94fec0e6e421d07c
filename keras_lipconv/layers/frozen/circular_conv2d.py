"""An unconstrained convolution on a torus."""

from typing import Any

import keras

from keras_lipconv.layers.base import register
from keras_lipconv.layers.convolutional.base_conv import BaseConv2D
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Pair


@register
class CircularConv2D(BaseConv2D):
    """`Conv2D` with circular padding, which Keras lacks. Inference models use it.

    Arguments are `Conv2D`'s, and the output has the shape of `padding="same"`.

    Example:
        >>> CircularConv2D(8, 3)(keras.Input((6, 6, 4))).shape
        (None, 6, 6, 8)
    """

    def __init__(
        self,
        filters: int,
        kernel_size: int | Pair = 3,
        strides: int | Pair = 1,
        padding: str = "circular",
        *,
        activation: Any = None,
        use_bias: bool = True,
        kernel_initializer: Any = "glorot_uniform",
        kernel_regularizer: Any = None,
        kernel_constraint: Any = None,
        **kwargs: Any,
    ):
        kwargs.update(activation=activation, use_bias=use_bias)
        arguments.choice("padding", padding, ["circular"])
        super().__init__(
            arguments.integer("filters", filters), kernel_size, strides, padding, **kwargs
        )
        self._declare("kernel", kernel_initializer, kernel_regularizer, kernel_constraint)

    def _build_weights(self, channels: int) -> None:
        self.kernel = self._add_declared("kernel", (*self.kernel_size, channels, self.filters))


def plain_conv_class(padding: str) -> type:
    """Return the unconstrained layer that offers this padding."""
    return CircularConv2D if padding == "circular" else keras.layers.Conv2D
