"""The fixed form of a `CayleyConv2D`."""

import numpy as np
from keras import ops

from keras_lipconv.layers.base import register
from keras_lipconv.layers.frozen.base_sized import BaseSizedConv2D
from keras_lipconv.ops.bands.fourier import half_spectrum_stages
from keras_lipconv.ops.orthogonal.cayley import frequency_conv
from keras_lipconv.ops.padding import on_torus
from keras_lipconv.ops.tensors import to_float64
from keras_lipconv.utils.aliases import Tensor


@register
class FrequencyConv2D(BaseSizedConv2D):
    """Multiplies each frequency of an image of one size by a stored matrix of its own.

    `to_inference_model` makes this layer from a `CayleyConv2D`, whose arguments it shares.

    Example:
        >>> import keras
        >>> FrequencyConv2D(8)(keras.Input((6, 6, 4))).shape
        (None, 6, 6, 8)
    """

    def _build_weights(self, channels: int) -> None:
        height, width = self.transform_size
        shape = ((height // 2 + 1) * width, channels, self.filters)
        names = ["real"]
        if max(height, width) > 2:  # On a smaller torus, each frequency is its own mirror.
            names.append("imag")
        self.parts = [
            self.add_weight(shape=shape, initializer="zeros", name=name) for name in names
        ]

    def applied_matrices(self) -> list[np.ndarray]:
        """Return each frequency's real or complex matrix, in double precision."""
        matrices = to_float64(self.parts[0])
        if len(self.parts) == 2:
            matrices = matrices + 1j * to_float64(self.parts[1])
        return list(matrices)

    def stages(self) -> tuple[np.ndarray, ...]:
        """Return the matrices of the transform."""
        return half_spectrum_stages(self.transform_size)

    def _convolve(self, images: Tensor) -> Tensor:
        parts = tuple(ops.cast(part, self.compute_dtype) for part in self.parts)

        def circular(x: Tensor) -> Tensor:
            return frequency_conv(x, parts)

        return on_torus(circular, images, self.kernel_size, self.padding)
