"""The Cayley convolution, a baseline of the COCK paper."""

from typing import Any

from keras import ops

from keras_lipconv.layers.base import register
from keras_lipconv.layers.convolutional.base_orthogonal import BaseOrthogonalConv
from keras_lipconv.layers.frozen.frequency_conv2d import FrequencyConv2D
from keras_lipconv.ops.orthogonal.cayley import Parts, cayley_matrices, frequency_conv
from keras_lipconv.ops.padding import on_torus, torus_size
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Pair, Shape, Tensor


@register
class CayleyConv2D(BaseOrthogonalConv):
    """The Cayley transform of a kernel's response at every frequency of the image.

    From "Orthogonalizing Convolutional Layers with the Cayley Transform". It is orthogonal
    without iteration, at the cost of a matrix inverse per frequency, and needs a known image
    size. The weight `proxy` is the kernel, and `gain` its learnt norm. It takes the arguments of
    `COCKConv2D`, without `k`, `t` and `mode`.

    Example:
        >>> import keras
        >>> CayleyConv2D(8)(keras.Input((6, 6, 4))).shape
        (None, 6, 6, 8)
    """

    def _default_initializer(self) -> Any:
        return "lecun_normal"

    def build(self, input_shape: Shape) -> None:
        if self.dilation_rate != (1, 1):
            raise arguments.invalid("dilation_rate", "1 in CayleyConv2D", self.dilation_rate)
        self._folded_size(input_shape)
        super().build(input_shape)

    def _build_proxy(self, channels: int) -> None:
        self.proxy = self._add_declared("proxy", (*self.kernel_size, channels, self.filters))
        self.gain = self.add_weight(shape=(), initializer="ones", name="gain", autocast=False)

    def _matrices(self, size: Pair) -> Parts:
        size = torus_size(size, self.kernel_size, self.padding)
        return cayley_matrices(
            ops.convert_to_tensor(self.proxy), ops.convert_to_tensor(self.gain), size
        )

    def _convolve_folded(self, images: Tensor) -> Tensor:
        parts = self._matrices(self._known_size(tuple(images.shape[1:3])))
        parts = tuple(ops.cast(part, self.compute_dtype) for part in parts)
        return on_torus(lambda x: frequency_conv(x, parts), images, self.kernel_size, self.padding)

    def _freeze_folded(self, input_shape: Shape, **options: Any) -> Any:
        return self._frozen(
            FrequencyConv2D, list(self._matrices(self._folded_size(input_shape))), **options
        )
