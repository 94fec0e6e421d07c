"""The spatial kernels of compact mode, paper mode and BCOP, from orthogonalised matrices."""

import functools
import math
from collections.abc import Sequence

import numpy as np
from keras import ops

from keras_lipconv.ops.bands import frequencies
from keras_lipconv.ops.orthogonal.newton import orthogonalize, orthogonalize_complex
from keras_lipconv.ops.tensors import constant_like, side_by_side_groups, transposed
from keras_lipconv.utils.aliases import Shape, Tensor


def compact_kernel(proxy: Tensor, kernel_size: Shape, t: int | None) -> Tensor:
    """Return the tapered inverse DFT, whose response is at most a convex mix of the samples."""
    k = proxy.shape[0]
    matrices, order = _compact_matrices(proxy, kernel_size, t)
    taper = functools.reduce(np.multiply.outer, map(_taper, kernel_size))
    weights = _inverse_dft(kernel_size, k, imaginary=True)[..., order]
    return _combine(taper[..., None] * weights, matrices)


def _compact_matrices(proxy: Tensor, kernel_size: Shape, t: int | None) -> tuple[Tensor, list[int]]:
    """Return the orthogonalised matrices as a stack, and the index of each in the proxy."""
    k = proxy.shape[0]
    paired = frequencies.complex_classes(kernel_size, k)
    if not paired:
        return orthogonalize(proxy, t), list(range(k))
    count = len(frequencies.classes(kernel_size))
    unpaired = [index for index in range(count) if index not in paired]
    parts = ops.unstack(proxy)
    of_paired = ops.stack([parts[index] for index in paired])
    of_unpaired = ops.stack([parts[index] for index in unpaired])
    real, imag = orthogonalize_complex(of_paired, proxy[count:], t)
    matrices = ops.concatenate([orthogonalize(of_unpaired, t), real, imag])
    return matrices, [*unpaired, *paired, *range(count, k)]


def _taper(side: int) -> np.ndarray:
    """Return two boxes of length 1, convolved: for an odd side, Fejér's triangle."""
    short = (side + 1) // 2
    long = side // 2 + 1
    return np.convolve(np.ones(short), np.ones(long)) / math.sqrt(short * long)


def paper_kernel(proxy: Tensor, kernel_size: Shape, t: int | None) -> Tensor:
    """Return the real part of the inverse DFT, centred: the paper's Algorithm 1."""
    weights = _inverse_dft(kernel_size, proxy.shape[0], imaginary=False)
    return _combine(weights, orthogonalize(proxy, t))


def block_kernel(matrix: Tensor, bases: Sequence[Tensor], kernel_size: Shape) -> Tensor:
    """Return BCOP's kernel: `matrix`, then one two-tap convolution [P, I - P] per P = U U'."""
    kernel = matrix[None, None]
    for index, basis in enumerate(bases):
        axis = 0 if index < kernel_size[0] - 1 else 1
        flat = ops.reshape(kernel, (-1, basis.shape[0]))
        projected = ops.reshape(flat @ basis @ transposed(basis), kernel.shape)
        kernel = _pad_taps(projected, axis, [0, 1]) + _pad_taps(kernel - projected, axis, [1, 0])
    return kernel


def _pad_taps(kernel: Tensor, axis: int, before_and_after: list[int]) -> Tensor:
    amounts = [[0, 0] for _ in kernel.shape]
    amounts[axis] = before_and_after
    return ops.pad(kernel, amounts)


def _inverse_dft(kernel_size: Shape, k: int, imaginary: bool) -> np.ndarray:
    """Return the weight of each of the k matrices in each tap.

    A class's second matrix is its imaginary part, or else the mirror sample's own real matrix.
    """
    offsets: np.ndarray = np.array(frequencies.samples(kernel_size))
    weights = np.zeros((*kernel_size, k))
    for sample in frequencies.samples(kernel_size):
        cycles = (offsets @ np.divide(sample, kernel_size)).reshape(kernel_size)
        index, mirrored = frequencies.class_of(sample, kernel_size)
        real = frequencies.matrix_of_class(kernel_size, k)[index]
        second = frequencies.second_matrix(index, kernel_size, k)
        if second is not None and imaginary:
            # Keras correlates, so a tap is the impulse response at minus its offset.
            sign = -1 if mirrored else 1
            weights[..., second] += sign * np.sin(2 * np.pi * cycles)
        elif second is not None and mirrored:
            real = second
        weights[..., real] += np.cos(2 * np.pi * cycles)
    return weights / len(offsets)


def _combine(weights: np.ndarray, matrices: Tensor) -> Tensor:
    """Return the kernel in which each tap is a weighted sum of the matrices."""
    k, *channels = matrices.shape
    taps = constant_like(weights.reshape(-1, k), matrices) @ ops.reshape(matrices, (k, -1))
    kernel = ops.reshape(taps, (*weights.shape[:-1], *channels))
    has_groups = len(channels) == 3
    if has_groups:
        return side_by_side_groups(kernel)
    return kernel
