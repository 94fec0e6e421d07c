"""The Cayley convolution, a baseline of the COCK paper."""

from typing import Any

from keras import ops

from keras_lipconv.layers.base import Step, register
from keras_lipconv.layers.convolutional.base_orthogonal import BaseOrthogonalConv
from keras_lipconv.layers.convolutional.options import (
    Initializer,
)
from keras_lipconv.layers.frozen.frequency_conv2d import FrequencyConv2D
from keras_lipconv.ops.orthogonal.cayley import Parts, cayley_matrices, frequency_conv
from keras_lipconv.ops.padding import on_torus, torus_size
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Shape, Tensor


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

    def _default_initializer(self) -> Initializer:
        return "lecun_normal"

    def build(self, input_shape: Shape) -> None:
        if self.dilation_rate != (1, 1):
            raise arguments.invalid("dilation_rate", "1 in CayleyConv2D", self.dilation_rate)
        self._require_known(self._sizes(input_shape))
        super().build(input_shape)

    def _require_known(self, size: Shape) -> None:
        if not all(isinstance(side, int) for side in size):
            raise ValueError(
                f"Layer {self.name!r} works on the whole image, so it needs a known image size. "
                "Give the input a height and width, or use COCKConv2D, which takes any. "
                f"Received: size={tuple(size)}"
            )

    def _build_proxy(self, channels: int) -> None:
        self.proxy = self._add_declared("proxy", (*self.kernel_size, channels, self.filters))
        self.gain = self.add_weight(shape=(), initializer="ones", name="gain", autocast=False)

    def _matrices(self, folded_size: Shape) -> Parts:
        self._require_known(folded_size)
        size = torus_size(folded_size, self.kernel_size, self._inner_padding)
        proxy = ops.convert_to_tensor(self.proxy)
        gain = ops.convert_to_tensor(self.gain)
        return cayley_matrices(proxy, gain, size)

    def _convolve_folded(self, images: Tensor) -> Tensor:
        matrices = self._matrices(tuple(images.shape[1:3]))
        matrices = tuple(ops.cast(part, self.compute_dtype) for part in matrices)

        def circular(x: Tensor) -> Tensor:
            return frequency_conv(x, matrices)

        return on_torus(circular, images, self.kernel_size, self._inner_padding)

    def _freeze_folded(self, input_shape: Shape, **options: Any) -> Step:
        matrices = self._matrices(self._folded_size(input_shape))
        return self._frozen(FrequencyConv2D, list(matrices), **options)
