"""What the dense layers share with `Dense`."""

from typing import Any

import keras
from keras import ops

from keras_lipconv import arguments
from keras_lipconv.aliases import Config, Shape, Tensor
from keras_lipconv.layers.base import AffineLayer
from keras_lipconv.ops.tensors import mix_channels


class BaseDense(AffineLayer):
    """A dense layer. Subclasses create the weights and compute `kernel` from them."""

    def __init__(self, units: int | None, **kwargs: Any):
        super().__init__(**kwargs)
        self.units = arguments.optional_integer("units", units)
        self.input_spec = keras.InputSpec(min_ndim=2)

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
        return self.activation(self._add_bias(self._multiply(inputs)))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[:-1], self.units or input_shape[-1])

    def freeze(self, input_shape: Shape, **options: Any) -> list[Any]:
        """Return the (layer, weights) pairs that stand for this layer in an inference model."""
        units = self.units or input_shape[-1]
        return [self._frozen(keras.layers.Dense, [self.kernel], units=units, **options)]

    def get_config(self) -> Config:
        return {**super().get_config(), "units": self.units}
