"""The PSD paper's symmetric control, as a convolution."""

from typing import Any

import keras
from keras import ops

from keras_lipconv.layers.base import Step, register
from keras_lipconv.layers.convolutional.base_conv import BaseConv
from keras_lipconv.layers.convolutional.options import (
    Activation,
    Constraint,
    Initializer,
    Regularizer,
)
from keras_lipconv.layers.frozen.circular_conv2d import frozen_conv
from keras_lipconv.ops.tensors import mirror_upper
from keras_lipconv.utils.aliases import Pair, Shape, Tensor


@register
class SymmetricConv2D(BaseConv):
    """A square convolution whose taps are symmetric, but need not be PSD.

    Each tap is the upper triangle of the weight `proxy`, mirrored, which keeps the variance
    that the initializer gave it. The other arguments mean what they do in `PSDConv2D`.

    Example:
        >>> SymmetricConv2D()(keras.Input((8, 8, 16))).shape
        (None, 8, 8, 16)
    """

    _for_groups = "PSDConv2D"

    def __init__(
        self,
        filters: int | None = None,
        kernel_size: int | Pair = 3,
        strides: int | Pair = 1,
        padding: str = "same",
        *,
        activation: Activation = None,
        use_bias: bool = False,
        proxy_initializer: Initializer = "he_normal",
        proxy_regularizer: Regularizer = None,
        proxy_constraint: Constraint = None,
        kernel_regularizer: Regularizer = None,
        **kwargs: Any,
    ):
        super().__init__(
            filters,
            kernel_size,
            strides,
            padding,
            activation=activation,
            use_bias=use_bias,
            **kwargs,
        )
        self.kernel_regularizer = keras.regularizers.get(kernel_regularizer)
        self._declare("proxy", proxy_initializer, proxy_regularizer, proxy_constraint)

    def _to_kernel(self, proxy: Tensor) -> Tensor:
        return mirror_upper(proxy)

    @property
    def kernel(self) -> Tensor:
        """The kernel in `Conv2D`'s layout, computed from the present proxy."""
        self._require_built()
        return self._to_kernel(ops.convert_to_tensor(self.proxy))

    def _build_weights(self, channels: int) -> None:
        self._require_square("filters", self.filters, channels)
        self.proxy = self._add_kernel_source("proxy", (*self.kernel_size, channels, channels))

    def freeze(self, input_shape: Shape, **options: Any) -> list[Step]:
        return [frozen_conv(self, self.kernel, **options)]
