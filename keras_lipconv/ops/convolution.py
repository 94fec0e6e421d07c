"""Convolution with any of the paddings, in any number of dimensions."""

import functools

import numpy as np
from keras import ops

from keras_lipconv.ops.padding import kernel_spans, pad_for_conv
from keras_lipconv.ops.tensors import constant_like
from keras_lipconv.ops.tracing import fused_on_jax
from keras_lipconv.utils.aliases import Shape, Tensor


def _move_taps(kernel: Tensor, matrices: list[np.ndarray]) -> Tensor:
    """Apply one matrix along each spatial axis of a kernel."""
    matrix = functools.reduce(np.kron, matrices)
    moved = constant_like(matrix, kernel) @ ops.reshape(kernel, (matrix.shape[1], -1))
    return ops.reshape(moved, (*map(len, matrices), *kernel.shape[-2:]))


def fold_onto_torus(kernel: Tensor, image_size: Shape) -> Tensor:
    """Sum the taps of a circular, undilated kernel that meet the same pixel of a small image."""
    taps = tuple(kernel.shape[:-2])
    matrices = [_folding(count, size) for count, size in zip(taps, image_size, strict=True)]
    if tuple(map(len, matrices)) == taps:
        return kernel
    return _move_taps(kernel, matrices)


def _folding(count: int, size: int | None) -> np.ndarray:
    """Return the matrix that wraps `count` taps around an axis, keeping their centre."""
    if not isinstance(size, int) or size >= count:
        return np.eye(count)
    offsets = np.arange(count) - (count - 1) // 2
    return np.eye(size)[:, (offsets + (size - 1) // 2) % size]


def for_strides(kernel: Tensor, strides: Shape, dilation_rate: Shape) -> tuple[Tensor, Shape]:
    """Return a kernel and its dilation, written out as zeros if there is a stride as well."""
    if max(strides) == 1 or max(dilation_rate) == 1:  # Keras takes only one of the two.
        return kernel, dilation_rate
    spans = kernel_spans(kernel.shape[:-2], dilation_rate)
    matrices = [np.eye(span)[:, ::rate] for span, rate in zip(spans, dilation_rate, strict=True)]
    return _move_taps(kernel, matrices), (1,) * len(spans)


@fused_on_jax(2, 3, 4)
def conv(x: Tensor, kernel: Tensor, strides: Shape, padding: str, dilation_rate: Shape) -> Tensor:
    """Convolve as Keras's layers do, with "circular" as one more padding."""
    kernel, dilation_rate = for_strides(kernel, strides, dilation_rate)
    if padding == "circular" and max(*strides, *dilation_rate) == 1:
        kernel = fold_onto_torus(kernel, tuple(x.shape[1:-1]))
    if padding in ("circular", "causal"):
        x = pad_for_conv(x, kernel_spans(kernel.shape[:-2], dilation_rate), strides, padding)
        padding = "valid"
    return ops.conv(x, kernel, strides, padding, "channels_last", dilation_rate)
