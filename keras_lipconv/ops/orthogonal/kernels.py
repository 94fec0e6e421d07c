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
    k, count = proxy.shape[0], len(frequencies.classes(kernel_size))
    if paired := frequencies.complex_classes(kernel_size, k):
        parts, alone = ops.unstack(proxy), [i for i in range(count) if i not in paired]
        first, rest = (ops.stack([parts[i] for i in indices]) for indices in (paired, alone))
        real, imag = orthogonalize_complex(first, proxy[count:], t)
        matrices = ops.concatenate([orthogonalize(rest, t), real, imag])
        order = [*alone, *paired, *range(count, k)]
    else:
        matrices, order = orthogonalize(proxy, t), list(range(k))
    taper = functools.reduce(np.multiply.outer, map(_taper, kernel_size))[..., None]
    return _combine(taper * _inverse_dft(kernel_size, k, imaginary=True)[..., order], matrices)


def _taper(side: int) -> np.ndarray:
    """Return two boxes of length 1, convolved: for an odd side, Fejér's triangle."""
    short, long = (side + 1) // 2, side // 2 + 1
    return np.convolve(np.ones(short), np.ones(long)) / math.sqrt(short * long)


def paper_kernel(proxy: Tensor, kernel_size: Shape, t: int | None) -> Tensor:
    """Return the real part of the inverse DFT, centred: the paper's Algorithm 1."""
    weights = _inverse_dft(kernel_size, proxy.shape[0], imaginary=False)
    return _combine(weights, orthogonalize(proxy, t))


def block_kernel(matrix: Tensor, bases: Sequence[Tensor], kernel_size: Shape) -> Tensor:
    """Return BCOP's kernel: `matrix`, then one two-tap convolution [P, I - P] per P = U U'."""
    kernel = matrix[None, None]
    for index, basis in enumerate(bases):
        axis = int(index >= kernel_size[0] - 1)
        flat = ops.reshape(kernel, (-1, basis.shape[0]))
        projected = ops.reshape(flat @ basis @ transposed(basis), kernel.shape)
        after, before = (
            [pad if i == axis else [0, 0] for i in range(4)] for pad in ([0, 1], [1, 0])
        )
        kernel = ops.pad(projected, after) + ops.pad(kernel - projected, before)
    return kernel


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
            weights[..., second] += (-1 if mirrored else 1) * np.sin(2 * np.pi * cycles)
        elif second is not None and mirrored:
            real = second
        weights[..., real] += np.cos(2 * np.pi * cycles)
    return weights / len(offsets)


def _combine(weights: np.ndarray, matrices: Tensor) -> Tensor:
    k, *channels = matrices.shape
    taps = constant_like(weights.reshape(-1, k), matrices) @ ops.reshape(matrices, (k, -1))
    kernel = ops.reshape(taps, (*weights.shape[:-1], *channels))
    return side_by_side_groups(kernel) if len(channels) == 3 else kernel
