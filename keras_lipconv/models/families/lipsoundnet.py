"""An orthogonal network on a mel spectrogram, with one bound from the waveform to the logits."""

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

DEPTHS = range(1, 9)
_FRAME_SECONDS = 0.032
_WINDOWS = (64, 1024)
_BANDS = 32
# The logarithm sets in at this share of the magnitudes that white noise of the data's level has.
# A lower share hears quieter sounds, and raises the bound.
_QUIET = 0.5
_CELLS = 2


def LipSoundNet(
    depth: int = 3,
    *,
    width: int = 64,
    input_shape: Shape = (16000, 1),
    sample_rate: int = 16000,
    classes: int = 10,
    conv: str = "cock",
    k: int | Sequence[int | None] | None = None,
    t: int | Sequence[int | None] | None = None,
    mode: str = "orthogonal",
    head: str = "unit_row",
    std: PerChannel = 0.05,
    include_top: bool = True,
    name: str | None = None,
) -> keras.Model:
    """Build a LipSoundNet that maps waveforms to logits.

    `MelSpectrogram` makes 32 bands of frames of 32 ms, and `LogCompression` evens out loud and
    quiet ones. Each COCK layer then halves the number of frames, and `MaxMin` follows it. L2
    pooling leaves two cells for a hidden `OrthogonalDense` of `2 * width` units and the head.

    Args:
        depth: Number of convolutions, from 1 to 8.
        width: Their channels, an even number.
        input_shape: (length, channels).
        sample_rate: Of the waveforms, in hertz.
        conv: `"cock"`, or `"shift"` for shift layers in place of the COCK layers.
        std: The samples' usual deviation. The model scales them by it, which counts in its bound,
            so radii stay in the input's units. The other arguments are those of `LipConvNet`.

    Returns:
        An uncompiled Functional model.

    Raises:
        ValueError: An argument is out of range, or does not go with another.

    Example:
        >>> LipSoundNet(1, width=4, input_shape=(4000, 1), sample_rate=8000).output_shape
        (None, 10)
    """
    arguments.integer("depth", depth, DEPTHS[0], DEPTHS[-1])
    parts.check_width(width)
    parts.check_cock_or_shift(conv, k, mode)
    k_values = per_layer("k", k, depth)
    t_values = per_layer("t", t, depth)
    if len(input_shape) != 2 or None in input_shape:
        raise arguments.invalid("input_shape", "a known length and the channels", input_shape)
    level = arguments.number("std", float(np.max(std)), positive=True)

    inputs = keras.Input(input_shape, name=input_name(input_shape))
    x = inputs
    for layer in front_end(arguments.integer("sample_rate", sample_rate), level):
        x = layer(x)
    for index in range(depth):
        x = parts.cock_or_shift(
            conv,
            x,
            width,
            5,
            (min(x.shape[1], 2),),
            k=k_values[index],
            t=t_values[index],
            mode=mode,
            number=index + 1,
        )
        x = layers.MaxMin(name=f"max_min_{index + 1}")(x)
    if include_top:
        x = layers.L2NormPooling1D(math.ceil(x.shape[1] / _CELLS), name="pool")(x)
        x = parts.dense_logits(x, 2 * width, head, classes)
    return keras.Model(inputs, x, name=name or f"lipsoundnet_{depth}")


def front_end(sample_rate: int, level: float) -> list[keras.Layer]:
    """Return the layers from a waveform to its centred, compressed bands. `level` is as `std`."""
    hop = round(np.clip(_FRAME_SECONDS * sample_rate, *_WINDOWS) / 2)
    noise_magnitude = level * math.sqrt(hop / _BANDS)
    scale = 1 / (_QUIET * noise_magnitude)
    return [
        keras.layers.Rescaling(scale, name="normalize", dtype="float32"),
        layers.MelSpectrogram(sample_rate, 2 * hop, _BANDS, name="spectrogram", dtype="float32"),
        layers.LogCompression(name="compression", dtype="float32"),
        layers.BatchCentering(name="centering"),
    ]


catalogue.register(
    catalogue.Family(
        name="lipsoundnet",
        builder=LipSoundNet,
        summary="a bounded mel spectrogram and orthogonal layers, for sounds",
        depths=DEPTHS,
        options=options.FOR_SIGNALS,
        recipe="certified_sound",
        space={"k": (3, 2, 5), "t": options.T_VALUES, "learning_rate": (0.1, 0.05, 0.2)},
        signals=True,
    )
)
