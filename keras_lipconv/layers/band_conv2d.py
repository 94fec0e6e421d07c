"""The fixed form of an orthogonal-mode `COCKConv2D`."""

from typing import Any

import keras
import numpy as np

from keras_lipconv import arguments
from keras_lipconv.aliases import Config, Pair, Shape, Tensor
from keras_lipconv.layers.base import register
from keras_lipconv.layers.base_conv import BaseConv2D, from_channels_last, to_channels_last
from keras_lipconv.ops.bands import band_conv, padded_plan
from keras_lipconv.ops.tensors import to_float64


@register
class BandConv2D(BaseConv2D):
    """Multiplies each frequency band of an image of one size by a stored matrix.

    `to_inference_model` makes this layer from a `COCKConv2D`, whose arguments it shares. It
    holds no orthogonalisation, and its bound is computed from `matrices` as they are.

    Example:
        >>> layer = BandConv2D(8, k=5)
        >>> layer(keras.Input((6, 6, 4))).shape, len(layer.matrices)
        ((None, 6, 6, 8), 5)
    """

    def __init__(
        self,
        filters: int,
        kernel_size: int | Pair = 3,
        strides: int | Pair = 1,
        padding: str = "circular",
        *,
        k: int,
        activation: Any = None,
        use_bias: bool = True,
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
        self.k = arguments.integer("k", k, 1, self.kernel_size[0] * self.kernel_size[1])
        for name in ("strides", "dilation_rate"):
            if getattr(self, name) != (1, 1):
                raise arguments.invalid(name, "1 in BandConv2D", getattr(self, name))

    def build(self, input_shape: Shape) -> None:
        _, *sample = to_channels_last(input_shape, self.data_format)
        if None in sample:
            raise arguments.invalid("input_shape", "fully known in BandConv2D", input_shape)
        self.plan = padded_plan((sample[0], sample[1]), self.kernel_size, self.k, self.padding)
        super().build(input_shape)
        self.input_spec = keras.InputSpec(
            shape=from_channels_last((None, *sample), self.data_format)
        )

    def _build_weights(self, channels: int) -> None:
        self.matrices = [
            self.add_weight(shape=(channels, self.filters), initializer="zeros", name=f"matrix_{i}")
            for i in range(len(self.plan.sizes))
        ]

    def band_matrices(self) -> list[np.ndarray]:
        """Return each band's real or complex matrix, in double precision."""
        stored = map(to_float64, self.matrices)
        return [
            next(stored) if band.imag is None else next(stored) + 1j * next(stored)
            for band in self.plan.bands
        ]

    def _convolve(self, images: Tensor) -> Tensor:
        return band_conv(images, self.matrices, self.plan, self.kernel_size, self.padding)

    def get_config(self) -> Config:
        return {**super().get_config(), "k": self.k}
