"""A 3x3 convolution of small maps with 4 products for each 9, by Winograd's F(2x2, 3x3).

From "Fast Algorithms for Convolutional Neural Networks". The maps are so small that each
transform, with its padding and tiling, is one matrix.
"""

import keras
import numpy as np
from keras import ops

from keras_lipconv.ops.devices import gpu_count
from keras_lipconv.ops.tensors import constant_like, dtype_of
from keras_lipconv.utils.aliases import Shape, Tensor

_OF_INPUTS = np.array([[1, 0, -1, 0], [0, 1, 1, 0], [0, -1, 1, 0], [0, 1, 0, -1]])
_OF_TAPS = np.array([[2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]]) / 2
_TO_OUTPUTS = np.array([[1, 1, 1, 0], [0, 1, -1, -1]])


def winograd_pays(x: Tensor, kernel_shape: Shape) -> bool:
    """Whether `winograd_conv` beats the stock convolution in training, as measured on a CPU."""
    return (
        kernel_shape[:-2] == (3, 3)
        and min(kernel_shape[-2:]) >= 256
        and all(size in (4, 6, 8) for size in x.shape[1:-1])
        and dtype_of(x) == "float32"
        and keras.backend.backend() == "tensorflow"
        and not gpu_count()
    )


def _along_axis(size: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the maps from pixels and to pixels, each of shape (4, tiles, size)."""
    starts = range(0, size, 2)
    inward = [_OF_INPUTS @ np.eye(4, size, start - 1) for start in starts]
    outward = [_TO_OUTPUTS.T @ np.eye(2, size, start) for start in starts]
    return np.stack(inward, 1), np.stack(outward, 1)


def _along_both_axes(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Join two maps of `_along_axis` into one of shape (16 * tiles, pixels)."""
    pixels = rows.shape[-1] * columns.shape[-1]
    return np.einsum("ath,buw->abtuhw", rows, columns).reshape(-1, pixels)


def winograd_conv(x: Tensor, kernel: Tensor) -> Tensor:
    """Convolve channels-last images with a 3x3 kernel, at stride 1 with `"same"` padding."""
    _, height, width, inputs = x.shape
    outputs = kernel.shape[-1]
    pixels = height * width
    rows_inward, rows_outward = _along_axis(height)
    columns_inward, columns_outward = _along_axis(width)
    inward = _along_both_axes(rows_inward, columns_inward)
    outward = _along_both_axes(rows_outward, columns_outward)

    taps = constant_like(np.kron(_OF_TAPS, _OF_TAPS), x) @ ops.reshape(kernel, (9, -1))
    x = constant_like(inward, x) @ ops.reshape(ops.transpose(x, (1, 2, 0, 3)), (pixels, -1))
    x = ops.reshape(x, (16, -1, inputs)) @ ops.reshape(taps, (16, inputs, outputs))
    x = constant_like(outward.T, x) @ ops.reshape(x, (len(outward), -1))
    return ops.transpose(ops.reshape(x, (height, width, -1, outputs)), (2, 0, 1, 3))
