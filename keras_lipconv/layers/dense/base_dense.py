"""What the dense layers share with `Dense`."""

from typing import Any, ClassVar

import keras
from keras import ops

from keras_lipconv.layers.base import AffineLayer, Step
from keras_lipconv.ops.tensors import mix_channels
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Shape, Tensor


class BaseDense(AffineLayer):
    """A dense layer. Subclasses create the weights and compute `kernel` from them."""

    _saved: ClassVar[tuple[str, ...]] = ("units",)

    def __init__(self, units: int | None, **kwargs: Any):
        super().__init__(**kwargs)
        self.units = arguments.optional_integer("units", units)
        self.input_spec = keras.InputSpec(min_ndim=2)
        self.supports_masking = True

    def _build_weights(self, features: int) -> None:
        raise NotImplementedError

    def _multiply(self, inputs: Tensor) -> Tensor:
        return mix_channels(inputs, ops.cast(self.kernel, self.compute_dtype))

    def build(self, input_shape: Shape) -> None:
        features = self._input_channels(input_shape, -1)
        self._build_weights(features)
        self._build_bias(self.units or features)
        self.input_spec = keras.InputSpec(min_ndim=2, axes={-1: features})

    def call(self, inputs: Tensor) -> Tensor:
        return self._finish(self._multiply(inputs))

    def _finish(self, product: Tensor) -> Tensor:
        return self.activation(self._add_bias(product))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[:-1], self.units or input_shape[-1])

    def freeze(self, input_shape: Shape, **options: Any) -> list[Step] | None:
        units = self.units or input_shape[-1]
        return [self._frozen(keras.layers.Dense, [self.kernel], units=units, **options)]
