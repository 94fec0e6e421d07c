"""The band convolution where the size is known only as the graph runs, which TensorFlow allows.

It builds what a `BandPlan` holds from `ops.shape`: a matrix per axis, or in 1-D an FFT.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from keras import ops

from keras_lipconv.ops.bands.groups import all_bands, groups_of
from keras_lipconv.ops.bands.mixing import mix_bands
from keras_lipconv.ops.permutation import permute
from keras_lipconv.ops.tensors import at_least_float32, dtype_of, transposed
from keras_lipconv.utils.aliases import Shape, Tensor


def open_band_conv(
    x: Tensor, matrices: Sequence[Tensor], kernel_size: Shape, k: int, dilation: Shape
) -> Tensor:
    """Multiply each frequency of `x` by its band's matrix. `matrices` are those of `all_bands`."""
    import tensorflow as tf

    size = tf.unstack(tf.shape(x))[1:-1]
    bands = all_bands(kernel_size, k)
    sorting = _sorting(size, kernel_size, k, dilation)

    def mix(coefficients: Tensor) -> Tensor:
        y = tf.reshape(coefficients, [-1, tf.size(sorting.order), x.shape[-1]])
        y = permute(y, sorting.order, sorting.inverse)
        cast = [ops.cast(matrix, dtype_of(x)) for matrix in matrices]
        groups = tf.split(y, sorting.sizes, 1, len(matrices))
        return permute(mix_bands(groups, cast, bands), sorting.inverse, sorting.order)

    if len(size) == 1:
        mixed = mix(_real_fft(x, size[0]))
        y = _inverse_real_fft(mixed, size[0])
    else:
        stages = [_stage(side, axis, len(size), dtype_of(x)) for axis, side in enumerate(size)]
        spacings = [math.prod(size[axis + 1 :]) for axis in range(len(size))]
        mixed = mix(_analyse(x, stages, spacings))
        y = _synthesise(mixed, stages, spacings)
    filters = mixed.shape[-1]
    return tf.ensure_shape(tf.reshape(y, [-1, *size, filters]), (*x.shape[:-1], filters))


class _Sorting(NamedTuple):
    """The permutation that sorts coefficients into groups, its inverse, and the groups' sizes."""

    order: Tensor
    inverse: Tensor
    sizes: Tensor


def _sorting(size: Sequence[Tensor], kernel_size: Shape, k: int, dilation: Shape) -> _Sorting:
    import tensorflow as tf

    counts = [size[0] // 2 + 1, *size[1:]]
    frequency = tf.meshgrid(*map(tf.range, counts), indexing="ij")
    cosines_and_sines = groups_of(frequency, size, kernel_size, k, dilation, ops)
    groups = tf.reshape(tf.stack(cosines_and_sines, -1), [-1])
    used = []
    for index, band in enumerate(all_bands(kernel_size, k)):
        used.append(2 * index)
        if band.imag is not None:
            used.append(2 * index + 1)
    members = tf.cast(groups == np.array(used, "int32")[:, None], "int32")
    sizes = tf.reduce_sum(members, 1)
    # Each coefficient's place once they are sorted by group.
    places = tf.cumsum(members, 1, exclusive=True) + tf.cumsum(sizes, exclusive=True)[:, None]
    inverse = tf.reduce_sum(members * places, 0)
    if len(size) > 1:  # The stages leave the axis of cosine and sine last but one.
        inverse = tf.reshape(transposed(tf.reshape(inverse, [-1, size[-1], 2])), [-1])
    return _Sorting(tf.math.invert_permutation(inverse), inverse, sizes)


def _analyse(x: Tensor, stages: Sequence[Tensor], spacings: Sequence[Tensor]) -> Tensor:
    import tensorflow as tf

    channels = x.shape[-1]
    for stage, spacing in zip(stages, spacings, strict=True):
        x = stage @ tf.reshape(x, [-1, tf.shape(stage)[1], spacing * channels])
    return x


def _synthesise(y: Tensor, stages: Sequence[Tensor], spacings: Sequence[Tensor]) -> Tensor:
    import tensorflow as tf

    channels = y.shape[-1]
    for stage, spacing in zip(stages[::-1], spacings[::-1], strict=True):
        y = transposed(stage) @ tf.reshape(y, [-1, tf.shape(stage)[0], spacing * channels])
    return y


def _stage(size: Tensor, axis: int, dims: int, dtype: str) -> Tensor:
    """Return an axis's matrix as in `fourier.stages`, computed in double precision."""
    import tensorflow as tf

    rows = tf.range(size // 2 + 1 if axis == 0 else size)
    length = tf.cast(size, "float64")
    angles = tf.cast(rows[:, None] * tf.range(size) % size, "float64") * (2 * math.pi / length)
    cos = tf.cos(angles) / tf.sqrt(length)
    sin = tf.sin(angles) / tf.sqrt(length)
    if axis == 0:
        scale = tf.sqrt(2 - tf.cast(2 * rows % size == 0, "float64"))[:, None]
        return tf.cast(tf.reshape(tf.stack([scale * cos, scale * sin], 1), [-1, size]), dtype)
    # The last stage gives all cosines and then all sines; the others interleave them.
    parts_axis = 0 if axis == dims - 1 else 1
    both = tf.stack([tf.concat([cos, -sin], 1), tf.concat([sin, cos], 1)], parts_axis)
    return tf.cast(tf.reshape(both, [-1, 2 * size]), dtype)


def _real_fft(x: Tensor, size: Tensor) -> Tensor:
    """Return (batch, frequency, cosine or sine, channels)."""
    import tensorflow as tf

    spectrum = tf.signal.rfft(transposed(at_least_float32(x)), [size])
    parts = tf.stack([tf.math.real(spectrum), -tf.math.imag(spectrum)], -1)
    return tf.cast(tf.transpose(parts, (0, 2, 3, 1)), x.dtype)


def _inverse_real_fft(y: Tensor, size: Tensor) -> Tensor:
    import tensorflow as tf

    parts = transposed(at_least_float32(y))
    spectrum = tf.complex(parts[..., ::2], -parts[..., 1::2])
    return tf.cast(transposed(tf.signal.irfft(spectrum, [size])), y.dtype)
