"""The MaxMin activation."""

from typing import Any

from keras_lipconv.aliases import Config, Shape, Tensor
from keras_lipconv.layers.base import VersionedLayer, register
from keras_lipconv.ops.sorting import max_min


@register
class MaxMin(VersionedLayer):
    """Pairs channel i with channel i + C/2 and emits all maxima, then all minima.

    Its Jacobian is a permutation everywhere, ties included, so gradients keep their norm.

    Args:
        axis: The channel axis, whose size must be even. Use 1 for channels-first images.

    Example:
        >>> import keras, numpy as np
        >>> keras.ops.convert_to_numpy(MaxMin()(np.array([[1.0, 5.0, 3.0, 2.0]]))).tolist()
        [[3.0, 5.0, 1.0, 2.0]]
    """

    def __init__(self, axis: int = -1, **kwargs: Any):
        super().__init__(**kwargs)
        self.axis = axis

    def build(self, input_shape: Shape) -> None:
        check_groups(self, input_shape, 2)

    def call(self, inputs: Tensor) -> Tensor:
        return max_min(inputs, self.axis)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return tuple(input_shape)

    def get_config(self) -> Config:
        return {**super().get_config(), "axis": self.axis}


def check_groups(layer: Any, input_shape: Shape, group_size: int) -> None:
    """Check that `layer.axis` is not the batch axis and splits into whole groups."""
    rank = len(input_shape)
    size = input_shape[layer.axis] if 0 < abs(layer.axis) < rank else None
    if size is None or size % group_size:
        raise ValueError(
            f"{type(layer).__name__} needs a channel axis whose size is a known multiple of "
            f"{group_size}. Received: input_shape={tuple(input_shape)}, axis={layer.axis}"
        )
