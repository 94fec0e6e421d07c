"""The almost-orthogonal convolution."""

from typing import Any

from keras_lipconv.layers.base import Step, register
from keras_lipconv.layers.convolutional.base_conv import BaseConv
from keras_lipconv.layers.frozen.circular_conv2d import frozen_conv
from keras_lipconv.layers.rescaled import AOL
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Shape


@register
class AOLConv2D(AOL, BaseConv):
    """`Conv2D` whose input channels are rescaled, in closed form, to a norm of at most 1.

    From "Almost-Orthogonal Layers for Efficient General-Purpose Lipschitz Networks". The weight
    `proxy` has the kernel's shape. It starts as one central tap: the identity, or an orthogonal
    matrix where the channels change.

    Args:
        filters: As in `Conv2D`, like the arguments not listed here.
        padding: `"same"`, `"valid"` or `"circular"`.
        **kwargs: Also `proxy_initializer`, `proxy_regularizer` and `proxy_constraint`.

    Example:
        >>> import keras
        >>> AOLConv2D(16, strides=2)(keras.Input((8, 8, 4))).shape
        (None, 4, 4, 16)
    """

    _for_groups = "COCKConv2D"

    def __init__(
        self,
        filters: int,
        kernel_size: int | Shape = 3,
        strides: int | Shape = 1,
        padding: str = "same",
        **kwargs: Any,
    ):
        filters = arguments.integer("filters", filters)
        super().__init__(filters, kernel_size, strides, padding, **kwargs)

    def _build_weights(self, channels: int) -> None:
        self._build_proxy((*self.kernel_size, channels, self.filters))

    def freeze(self, input_shape: Shape, **options: Any) -> list[Step]:
        return [frozen_conv(self, self.kernel, **options)]
