"""Convolutions whose taps are products of two thin matrices."""

import math

import numpy as np
from keras import ops

from keras_lipconv.ops.autodiff.custom_gradient import ValueAndGradient, with_gradient
from keras_lipconv.ops.padding import kernel_spans, pad_for_conv
from keras_lipconv.ops.tensors import constant_like, mix_channels, split_by_sizes, transposed
from keras_lipconv.ops.tracing import fused_on_jax
from keras_lipconv.utils.aliases import Shape, Tensor

# Moving a value to its tap's place takes about as long as this many products.
_PLACING_COST = 70
# ONNX Runtime is several times slower on channels that are no multiple of this.
_ALIGNMENT = 4


def gram_taps(factors: Tensor) -> Tensor:
    """Return U U' for each U in the last two axes."""

    def forward(factors: Tensor) -> ValueAndGradient:
        # One product where autodiff would take two.
        def gradient(upstream: Tensor) -> Tensor:
            return (upstream + transposed(upstream)) @ factors

        return factors @ transposed(factors), gradient

    return with_gradient(forward, factors)


def side_by_side(factors: Tensor) -> Tensor:
    """Return factors of shape (*taps, N, rank) as one matrix [U_1 ... U_taps]."""
    return ops.reshape(ops.moveaxis(factors, -2, 0), (factors.shape[-2], -1))


def factoring_pays(
    channels: int, rank: int, kernel_size: Shape, strides: Shape, filters: int
) -> bool:
    """Whether `factored_conv` beats the whole kernel, by a cost model fitted on a CPU.

    One rule serves TensorFlow, ONNX Runtime and LiteRT. `benchmarks/psd.py` times all three.
    """
    placing = 0 if math.prod(kernel_size) == 1 else _PLACING_COST
    # The projection runs before the stride.
    factored_cost = rank * (filters + math.prod(strides) * (channels + placing))
    return factored_cost < 0.8 * channels * filters


@fused_on_jax(3, 4, 5)
def factored_conv(
    x: Tensor, left: Tensor, right: Tensor, strides: Shape, padding: str, dilation_rate: Shape
) -> Tensor:
    """Convolve with the taps L_i R_i' without forming them: project, shift, project back."""
    *taps, _, rank = left.shape
    is_strided_and_dilated = max(strides) > 1 and max(dilation_rate) > 1
    if len(taps) != 2 or is_strided_and_dilated:
        projected = mix_channels(x, side_by_side(left))
        shifted = _shift_by_slices(projected, tuple(taps), strides, padding, dilation_rate)
        return mix_channels(shifted, transposed(side_by_side(right)))

    height, width = taps
    spare = -(height * width * rank) % _ALIGNMENT
    inward = ops.pad(side_by_side(left), [(0, 0), (0, spare)])
    outward = transposed(ops.pad(side_by_side(right), [(0, 0), (0, spare)]))
    # A one-hot depthwise kernel shifts each tap's channels in a single pass.
    one_hot = np.repeat(np.eye(height * width), rank, axis=1)
    shifts = np.pad(one_hot, [(0, 0), (0, spare)]).reshape(height, width, -1, 1)
    shifted = _shift_depthwise(_pointwise(x, inward), shifts, strides, padding, dilation_rate)
    return _pointwise(shifted, outward)


def _pointwise(images: Tensor, matrix: Tensor) -> Tensor:
    """Mix channels by a convolution. Around a matrix product, an export transposes its images."""
    return ops.conv(images, ops.reshape(matrix, (1, 1, *matrix.shape)), data_format="channels_last")


def _shift_depthwise(
    x: Tensor, shifts: np.ndarray, strides: Shape, padding: str, dilation_rate: Shape
) -> Tensor:
    """Move each tap's channels by its offset, with the one-hot kernel `shifts`."""
    taps = shifts.shape[:2]
    if taps == (1, 1):
        return _subsample(x, strides)
    # TensorFlow's depthwise convolution takes equal strides only.
    has_equal_strides = strides[0] == strides[1]
    if padding == "circular" or not has_equal_strides:
        x = pad_for_conv(x, kernel_spans(taps, dilation_rate), strides, padding)
        padding = "valid"
    kernel = constant_like(shifts, x)
    if has_equal_strides:
        return ops.depthwise_conv(x, kernel, strides, padding, "channels_last", dilation_rate)
    x = ops.depthwise_conv(x, kernel, (1, 1), padding, "channels_last", dilation_rate)
    return _subsample(x, strides)


def _subsample(x: Tensor, strides: Shape) -> Tensor:
    if strides == (1, 1):
        return x
    return x[:, :: strides[0], :: strides[1]]


def _shift_by_slices(
    x: Tensor, taps: Shape, strides: Shape, padding: str, dilation_rate: Shape
) -> Tensor:
    """Move each tap's channels by its offset, where no depthwise convolution can."""
    spans = kernel_spans(taps, dilation_rate)
    count = math.prod(taps)
    padded = pad_for_conv(x, spans, strides, padding)
    parts = split_by_sizes(padded, [x.shape[-1] // count] * count, -1)
    shifted = []
    for part, tap in zip(parts, np.ndindex(taps), strict=True):
        window = [slice(None)]
        for place, rate, span, stride in zip(tap, dilation_rate, spans, strides, strict=True):
            before = place * rate
            after = span - 1 - before
            window.append(slice(before, -after or None, stride))
        shifted.append(part[tuple(window)])
    return ops.concatenate(shifted, -1)
