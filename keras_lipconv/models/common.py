"""Argument checks and the input stage that the zoo's models share."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from keras_lipconv.models.lazy import keras
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Shape, Tensor


def image_input(input_shape: Shape, mean: Any, std: Any) -> tuple[Tensor, Tensor]:
    """Return a channels-last input for pixels in [0, 1], and its normalised form."""
    if keras.config.image_data_format() != "channels_last":
        raise ValueError("The zoo's models need Keras's `image_data_format` to be 'channels_last'.")
    if not isinstance(input_shape, Sequence) or len(input_shape) != 3:
        raise arguments.invalid("input_shape", "(height, width, channels)", input_shape)
    *sizes, channels = input_shape
    sizes = [arguments.optional_integer("input_shape", size) for size in sizes]
    inputs = keras.Input((*sizes, arguments.integer("input_shape", channels)), name="pixels")
    for name, value in (("mean", mean), ("std", std)):
        if np.shape(value) not in ((), (channels,)) or not np.isfinite(value).all():
            raise arguments.invalid(name, "one finite number, or one per channel", value)
    if np.min(std) <= 0:
        raise arguments.invalid("std", "above 0", std)
    scale, offset = 1 / np.asarray(std), -np.asarray(mean) / np.asarray(std)
    return inputs, keras.layers.Rescaling(scale.tolist(), offset.tolist(), name="normalize")(inputs)


def input_name(shape: Shape) -> str:
    """Return the name that tells whether an input is in [0, 1] or in its own units."""
    return {1: "features", 3: "pixels"}.get(len(shape), "signal")


def per_layer(name: str, value: Any, count: int) -> list[Any]:
    """Return one value per layer, from one value for all or a sequence."""
    if not isinstance(value, Collection):
        return [value] * count
    if len(value) != count:
        raise arguments.invalid(name, f"one value, or one for each of the {count} layers", value)
    return list(value)
