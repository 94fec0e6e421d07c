"""Argument checks and the input stage that the zoo's models share."""

from collections.abc import Collection, Sequence
from typing import TypeAlias, TypeVar

import keras
import numpy as np

from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Shape, Tensor

Value = TypeVar("Value")
# One number, or one for each channel or feature.
PerChannel: TypeAlias = float | Sequence[float] | np.ndarray


def image_input(input_shape: Shape, mean: PerChannel, std: PerChannel) -> tuple[Tensor, Tensor]:
    """Return a channels-last input for pixels in [0, 1], and its normalised form."""
    if keras.config.image_data_format() != "channels_last":
        raise ValueError("The zoo's models need Keras's `image_data_format` to be 'channels_last'.")
    if not isinstance(input_shape, Sequence) or len(input_shape) != 3:
        raise arguments.invalid("input_shape", "(height, width, channels)", input_shape)
    height = arguments.optional_integer("input_shape", input_shape[0])
    width = arguments.optional_integer("input_shape", input_shape[1])
    channels = arguments.integer("input_shape", input_shape[2])
    inputs = keras.Input((height, width, channels), name="pixels")

    check_statistic("mean", mean, channels, "channel")
    check_statistic("std", std, channels, "channel")
    if np.min(std) <= 0:
        raise arguments.invalid("std", "above 0", std)
    scale = 1 / np.asarray(std)
    offset = -np.asarray(mean) / np.asarray(std)
    normalize = keras.layers.Rescaling(scale.tolist(), offset.tolist(), name="normalize")
    return inputs, normalize(inputs)


def check_statistic(name: str, value: PerChannel, count: int, noun: str) -> None:
    """Raise unless a mean or a deviation is one finite number, or `count` of them."""
    if np.shape(value) not in ((), (count,)) or not np.isfinite(value).all():
        raise arguments.invalid(name, f"one finite number, or one per {noun}", value)


def input_name(shape: Shape) -> str:
    """Return the name that tells whether an input is in [0, 1] or in its own units."""
    return {1: "features", 3: "pixels"}.get(len(shape), "signal")


def per_layer(
    name: str, value: Value | Sequence[Value | None] | None, count: int
) -> list[Value | None]:
    """Return one value per layer, from one value for all or a sequence."""
    if not isinstance(value, Collection):
        return [value] * count
    if len(value) != count:
        raise arguments.invalid(name, f"one value, or one for each of the {count} layers", value)
    return list(value)
