"""The band convolution where the size is known only as the graph runs, which TensorFlow allows.

It builds what a `BandPlan` holds from `ops.shape`: a matrix per axis, or in 1-D an FFT.
"""

import math
from collections.abc import Sequence

import numpy as np
from keras import ops

from keras_lipconv.ops.bands.convolution import mix_bands, permute
from keras_lipconv.ops.bands.plan import all_bands, groups_of
from keras_lipconv.ops.tensors import at_least_float32, dtype_of, transposed
from keras_lipconv.utils.aliases import Shape, Tensor


def open_band_conv(
    x: Tensor, matrices: Sequence[Tensor], kernel_size: Shape, k: int, dilation: Shape
) -> Tensor:
    """Multiply each frequency of `x` by its band's matrix. `matrices` are those of `all_bands`."""
    import tensorflow as tf

    size, bands = tf.unstack(tf.shape(x))[1:-1], all_bands(kernel_size, k)
    counts = [size[0] // 2 + 1, *size[1:]]
    frequency = tf.meshgrid(*map(tf.range, counts), indexing="ij")
    parts = groups_of(frequency, size, kernel_size, k, dilation, ops)
    groups = tf.reshape(tf.stack(parts, -1), [-1])
    used = [2 * i + part for i, band in enumerate(bands) for part in range(1 + bool(band.imag))]
    members = tf.cast(groups == np.array(used, "int32")[:, None], "int32")
    sizes = tf.reduce_sum(members, 1)
    # Each coefficient's place once they are sorted by group.
    inverse = tf.cumsum(members, 1, exclusive=True) + tf.cumsum(sizes, exclusive=True)[:, None]
    inverse = tf.reduce_sum(members * inverse, 0)
    if size[1:]:  # The stages leave the axis of cosine and sine last but one.
        inverse = tf.reshape(transposed(tf.reshape(inverse, [-1, size[-1], 2])), [-1])
    order = tf.math.invert_permutation(inverse)

    stages = [_stage(n, axis, len(size), dtype_of(x)) for axis, n in enumerate(size) if size[1:]]
    spacings = [math.prod(size[axis + 1 :]) for axis in range(len(stages))]
    channels, y = x.shape[-1], x if stages else _real_fft(x, size[0])
    for stage, spacing in zip(stages, spacings, strict=True):
        y = stage @ tf.reshape(y, [-1, tf.shape(stage)[1], spacing * channels])
    y = permute(tf.reshape(y, [-1, tf.size(order), channels]), order, inverse)
    matrices = [ops.cast(matrix, dtype_of(x)) for matrix in matrices]
    y = permute(mix_bands(tf.split(y, sizes, 1, len(used)), matrices, bands), inverse, order)
    channels = y.shape[-1]
    for stage, spacing in zip(stages[::-1], spacings[::-1], strict=True):
        y = transposed(stage) @ tf.reshape(y, [-1, tf.shape(stage)[0], spacing * channels])
    y = y if stages else _inverse_real_fft(y, size[0])
    return tf.ensure_shape(tf.reshape(y, [-1, *size, channels]), (*x.shape[:-1], channels))


def _stage(size: Tensor, axis: int, axes: int, dtype: str) -> Tensor:
    """Return an axis's matrix as in `band_plan`, computed in double precision."""
    import tensorflow as tf

    rows, length = tf.range(size if axis else size // 2 + 1), tf.cast(size, "float64")
    angles = tf.cast(rows[:, None] * tf.range(size) % size, "float64") * (2 * math.pi / length)
    cos, sin = tf.cos(angles) / tf.sqrt(length), tf.sin(angles) / tf.sqrt(length)
    if not axis:
        scale = tf.sqrt(2 - tf.cast(2 * rows % size == 0, "float64"))[:, None]
        return tf.cast(tf.reshape(tf.stack([scale * cos, scale * sin], 1), [-1, size]), dtype)
    both = tf.stack([tf.concat([cos, -sin], 1), tf.concat([sin, cos], 1)], int(axis < axes - 1))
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
