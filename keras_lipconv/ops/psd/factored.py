"""Convolutions whose taps are products of two thin matrices."""

import functools

import numpy as np
from keras import ops

from keras_lipconv.ops.autodiff.custom_gradient import with_gradient
from keras_lipconv.ops.padding import kernel_spans, pad_for_conv
from keras_lipconv.ops.tensors import constant_like, mix_channels, split_by_sizes, transposed
from keras_lipconv.ops.tracing import fused_on_jax
from keras_lipconv.utils.aliases import Shape, Tensor


def gram_taps(factors: Tensor) -> Tensor:
    """Return U U' for each U in the last two axes."""

    def forward(factors: Tensor) -> Tensor:
        # One product where autodiff would take two.
        def gradient(upstream: Tensor) -> Tensor:
            return (upstream + transposed(upstream)) @ factors

        return factors @ transposed(factors), gradient

    return with_gradient(forward, factors)


def side_by_side(factors: Tensor) -> Tensor:
    """Return factors of shape (*taps, N, rank) as one matrix [U_1 ... U_taps]."""
    return ops.reshape(ops.moveaxis(factors, -2, 0), (factors.shape[-2], -1))


def factoring_pays(
    channels: int, rank: int, kernel_size: Shape, strides: Shape, filters: int | None = None
) -> bool:
    """Whether `factored_conv` beats forming the kernel, by a cost model fitted on a CPU."""
    # The projection runs before the stride, and moving a value costs about 110 products.
    placing, filters = 110 if kernel_size != (1, 1) else 0, filters or channels
    return (
        rank * (filters + strides[0] * strides[1] * (channels + placing)) < 0.9 * channels * filters
    )


@fused_on_jax(3, 4, 5)
def factored_conv(
    x: Tensor, left: Tensor, right: Tensor, strides: Shape, padding: str, dilation_rate: Shape
) -> Tensor:
    """Convolve with the taps L_i R_i' without forming them: project, shift, project back."""
    *taps, _, rank = left.shape
    geometry = strides, padding, dilation_rate
    if len(strides) != 2 or min(max(strides), max(dilation_rate)) > 1:
        x = _shifted(mix_channels(x, side_by_side(left)), tuple(taps), *geometry)
        return mix_channels(x, transposed(side_by_side(right)))
    # A one-hot depthwise kernel shifts each tap's channels in a single pass.
    shifts = np.repeat(np.eye(np.prod(taps)), rank, axis=1).reshape(*taps, taps[0], -1)
    # Wide projections go a row of taps at a time, which keeps them in the cache.
    step = 1 if taps[1] * rank >= 96 else taps[0]

    def of_rows(rows: slice) -> Tensor:
        y = mix_channels(x, side_by_side(left[rows]))
        y = _depthwise(y, shifts[:, :, rows].reshape(*taps, -1, 1), *geometry)
        return mix_channels(y, transposed(side_by_side(right[rows])))

    parts = (of_rows(slice(first, first + step)) for first in range(0, taps[0], step))
    return functools.reduce(ops.add, parts)


def _depthwise(
    x: Tensor, shifts: np.ndarray, strides: Shape, padding: str, dilation_rate: Shape
) -> Tensor:
    if shifts.shape[:2] != (1, 1):
        # TensorFlow's depthwise convolution takes equal strides only.
        equal = strides[0] == strides[1]
        if padding == "circular" or not equal:
            spans = kernel_spans(shifts.shape[:2], dilation_rate)
            x, padding = pad_for_conv(x, spans, strides, padding), "valid"
        inner, strides = (strides, (1, 1)) if equal else ((1, 1), strides)
        x = ops.depthwise_conv(
            x, constant_like(shifts, x), inner, padding, "channels_last", dilation_rate
        )
    return x if strides == (1, 1) else x[:, :: strides[0], :: strides[1]]


def _shifted(x: Tensor, taps: Shape, strides: Shape, padding: str, dilation_rate: Shape) -> Tensor:
    """Move each tap's channels by its offset, where no depthwise convolution can."""
    spans = kernel_spans(taps, dilation_rate)
    count = int(np.prod(taps))
    parts = split_by_sizes(
        pad_for_conv(x, spans, strides, padding), [x.shape[-1] // count] * count, -1
    )
    for index, starts in enumerate(np.array(list(np.ndindex(taps))) * dilation_rate):
        places = zip(starts.tolist(), spans, strides, strict=True)
        window = (slice(start, start + 1 - span or None, step) for start, span, step in places)
        parts[index] = parts[index][(slice(None), *window)]
    return ops.concatenate(parts, -1)
