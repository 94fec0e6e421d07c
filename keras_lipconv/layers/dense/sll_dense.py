"""The dense residual block of SLL."""

from typing import Any

from keras_lipconv.layers.base import register
from keras_lipconv.layers.dense.base_dense import BaseDense
from keras_lipconv.layers.rescaled import SLL
from keras_lipconv.ops.norms import spectral_norm
from keras_lipconv.ops.tensors import mix_channels, to_float64
from keras_lipconv.utils.aliases import Shape, Tensor


@register
class SLLDense(SLL, BaseDense):
    """The dense form of `SLLConv2D`. `units` are the hidden ones: the output has the input's shape.

    Example:
        >>> import keras
        >>> SLLDense(128)(keras.Input((16,))).shape
        (None, 16)
    """

    _shape_arguments = ("units",)

    def __init__(self, units: int | None = None, **kwargs: Any):
        super().__init__(units, **kwargs)

    def _build_weights(self, features: int) -> None:
        self._build_proxy((features, self.units or features))

    def _apply(self, x: Tensor, kernel: Tensor) -> Tensor:
        return mix_channels(x, kernel)

    def kernel_norm(self, input_shape: Shape) -> float:
        return spectral_norm(to_float64(self.kernel))

    def call(self, inputs: Tensor) -> Tensor:
        return self._block(inputs)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return tuple(input_shape)
