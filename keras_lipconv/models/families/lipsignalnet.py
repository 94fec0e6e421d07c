"""An orthogonal network for sequences and volumes in their own units."""

import math
from collections.abc import Sequence

import keras
import numpy as np

from keras_lipconv import layers
from keras_lipconv.models import catalogue, options
from keras_lipconv.models.common import PerChannel, input_name, per_layer
from keras_lipconv.models.families import orthogonal_parts as parts
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Shape

DEPTHS = range(2, 9)
# Samples are scaled to about the norm of a centred 32x32 photograph, which the recipes suit.
_NORM = 14.0
_POOLINGS = {1: layers.L2NormPooling1D, 2: layers.L2NormPooling2D, 3: layers.L2NormPooling3D}


def LipSignalNet(
    depth: int = 4,
    *,
    width: int = 32,
    input_shape: Shape = (1024, 1),
    classes: int = 10,
    conv: str = "cock",
    k: int | Sequence[int | None] | None = None,
    t: int | Sequence[int | None] | None = None,
    mode: str = "orthogonal",
    head: str = "unit_row",
    mean: PerChannel = 0.0,
    std: PerChannel | None = None,
    include_top: bool = True,
    name: str | None = None,
) -> keras.Model:
    """Build a LipSignalNet that maps sequences or volumes to logits.

    Each COCK layer halves the sides, or quarters a sequence of over 512 steps, and `MaxMin`
    follows it. The channels double once. L2 pooling then leaves at most 8 cells for a hidden
    `OrthogonalDense` of `4 * width` units and the head.

    Args:
        depth: Number of convolutions, from 2 to 8.
        width: Channels of the first one, an even number.
        input_shape: (length, channels) or (depth, height, width, channels). Images work too.
        conv: `"cock"`, or `"shift"` for shift layers in place of the COCK layers.
        mean: Subtracted inside the model: one number, or one per channel.
        std: The values' deviation. With it the model scales them, which counts in its bound, so
            radii stay in the input's units. The other arguments are those of `LipConvNet`.

    Returns:
        An uncompiled Functional model.

    Raises:
        ValueError: An argument is out of range, or does not go with another.

    Example:
        >>> LipSignalNet(2, width=4, input_shape=(150, 3), classes=2).output_shape
        (None, 2)
    """
    arguments.integer("depth", depth, DEPTHS[0], DEPTHS[-1])
    parts.check_width(width)
    parts.check_cock_or_shift(conv, k, mode)
    k_values = per_layer("k", k, depth)
    t_values = per_layer("t", t, depth)
    dims = len(input_shape) - 1
    if dims not in _POOLINGS or None in input_shape:
        raise arguments.invalid("input_shape", "1 to 3 known sizes and the channels", input_shape)
    kernel_size = 9 if dims == 1 else 3
    cells_per_side = 8 if dims == 1 else 2

    inputs = keras.Input(input_shape, name=input_name(input_shape))
    x = _normalization(input_shape, mean, std)(inputs)
    for index in range(depth):
        x = parts.cock_or_shift(
            conv,
            x,
            width if index == 0 else 2 * width,
            kernel_size,
            _strides(x.shape[1:-1]),
            k=k_values[index],
            t=t_values[index],
            mode=mode,
            number=index + 1,
        )
        x = layers.MaxMin(name=f"max_min_{index + 1}")(x)
    if include_top:
        window = tuple(math.ceil(size / cells_per_side) for size in x.shape[1:-1])
        x = _POOLINGS[dims](window, name="pool")(x)
        x = parts.dense_logits(x, 4 * width, head, classes)
    return keras.Model(inputs, x, name=name or f"lipsignalnet_{depth}")


def _normalization(input_shape: Shape, mean: PerChannel, std: PerChannel | None) -> keras.Layer:
    scale = 1.0
    if std is not None:
        scale = _NORM / (np.max(std) * math.sqrt(math.prod(input_shape)))
    offset = -scale * np.asarray(mean)
    return keras.layers.Rescaling(float(scale), offset.tolist(), name="normalize", dtype="float32")


def _strides(sizes: Shape) -> Shape:
    if len(sizes) == 1 and sizes[0] > 512:
        return (4,)
    return tuple(min(size, 2) for size in sizes)


catalogue.register(
    catalogue.Family(
        name="lipsignalnet",
        builder=LipSignalNet,
        summary="strided orthogonal layers for sequences and volumes, in their own units",
        depths=DEPTHS,
        options=options.FOR_SIGNALS,
        space={"k": (5, 2, 9), "t": options.T_VALUES, "learning_rate": (3e-3, 1e-3, 1e-2)},
        signals=True,
    )
)
