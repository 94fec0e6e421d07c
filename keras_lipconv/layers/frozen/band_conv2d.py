"""The fixed form of an orthogonal-mode `COCKConv2D`."""

from typing import Any

import numpy as np
from keras import ops

from keras_lipconv.layers.base import register
from keras_lipconv.layers.frozen.base_sized import BaseSizedConv2D
from keras_lipconv.ops.band_plan import band_plan
from keras_lipconv.ops.bands import band_conv
from keras_lipconv.ops.padding import on_torus
from keras_lipconv.ops.tensors import to_float64
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Tensor


@register
class BandConv2D(BaseSizedConv2D):
    """Multiplies each frequency band of an image of one size by a stored matrix.

    `to_inference_model` makes this layer from a `COCKConv2D`, whose arguments it shares. It
    holds no orthogonalisation, and its bound is computed from `matrices` as they are.

    Example:
        >>> import keras
        >>> layer = BandConv2D(8, k=5)
        >>> layer(keras.Input((6, 6, 4))).shape, len(layer.matrices)
        ((None, 6, 6, 8), 5)
    """

    _saved = "k"

    def __init__(self, filters: int, *args: Any, k: int, **kwargs: Any):
        super().__init__(filters, *args, **kwargs)
        self.k = arguments.integer("k", k, 1, self.kernel_size[0] * self.kernel_size[1])

    def _build_weights(self, channels: int) -> None:
        self.plan = band_plan(self.transform_size, self.kernel_size, self.k)
        self.matrices = [
            self.add_weight(shape=(channels, self.filters), initializer="zeros", name=f"matrix_{i}")
            for i in range(len(self.plan.sizes))
        ]

    def applied_matrices(self) -> list[np.ndarray]:
        """Return each band's real or complex matrix, in double precision."""
        stored = map(to_float64, self.matrices)
        return [
            next(stored) if band.imag is None else next(stored) + 1j * next(stored)
            for band in self.plan.bands
        ]

    def stages(self) -> tuple[np.ndarray, ...]:
        """Return the matrices of the transform."""
        return self.plan.stages

    def _convolve(self, images: Tensor) -> Tensor:
        matrices = [ops.convert_to_tensor(matrix) for matrix in self.matrices]
        return on_torus(
            lambda x: band_conv(x, matrices, self.plan), images, self.kernel_size, self.padding
        )
