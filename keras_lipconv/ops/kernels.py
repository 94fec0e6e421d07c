"""The spatial kernels of compact mode, paper mode and BCOP, from orthogonalised matrices."""

from collections.abc import Sequence

import numpy as np
from keras import ops

from keras_lipconv.ops import frequencies
from keras_lipconv.ops.orthogonalize import orthogonalize, orthogonalize_complex
from keras_lipconv.ops.tensors import constant_like, transposed
from keras_lipconv.utils.aliases import Pair, Tensor


def compact_kernel(proxy: Tensor, kernel_size: Pair, t: int | None) -> Tensor:
    """Return the tapered inverse DFT, whose response is a convex mix of the samples."""
    k, count = proxy.shape[0], len(frequencies.classes(kernel_size))
    if k <= count:
        matrices = orthogonalize(proxy, t)
    else:
        paired = k - count
        real, imag = orthogonalize_complex(proxy[1 : paired + 1], proxy[count:], t)
        plain = orthogonalize(ops.concatenate([proxy[:1], proxy[paired + 1 : count]]), t)
        matrices = ops.concatenate([plain[:1], real, plain[1:], imag])
    rows, columns = (1 - np.abs(np.arange(s) - s // 2) / ((s + 1) / 2) for s in kernel_size)
    taper = np.outer(rows, columns)[..., None]
    return _combine(taper * _inverse_dft(kernel_size, k, imaginary=True), matrices)


def paper_kernel(proxy: Tensor, kernel_size: Pair, t: int | None) -> Tensor:
    """Return the real part of the inverse DFT, centred: the paper's Algorithm 1."""
    weights = _inverse_dft(kernel_size, proxy.shape[0], imaginary=False)
    return _combine(weights, orthogonalize(proxy, t))


def block_kernel(matrix: Tensor, bases: Sequence[Tensor], kernel_size: Pair) -> Tensor:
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


def _inverse_dft(kernel_size: Pair, k: int, imaginary: bool) -> np.ndarray:
    """Return the weight of each of the k matrices in each tap.

    A class's second matrix is its imaginary part, or else the mirror sample's own real matrix.
    """
    rows, columns = (np.arange(s) - s // 2 for s in kernel_size)
    weights = np.zeros((*kernel_size, k))
    for sample in ((int(p), int(q)) for p in rows for q in columns):
        cycles = np.add.outer(sample[0] * rows / len(rows), sample[1] * columns / len(columns))
        index, mirrored = frequencies.class_of(sample, kernel_size)
        real = frequencies.matrix_of_class(kernel_size, k)[index]
        second = frequencies.second_matrix(index, kernel_size, k)
        if second is not None and imaginary:
            # Keras correlates, so a tap is the impulse response at minus its offset.
            weights[..., second] += (-1 if mirrored else 1) * np.sin(2 * np.pi * cycles)
        elif second is not None and mirrored:
            real = second
        weights[..., real] += np.cos(2 * np.pi * cycles)
    return weights / (len(rows) * len(columns))


def _combine(weights: np.ndarray, matrices: Tensor) -> Tensor:
    k, *channels = matrices.shape
    taps = constant_like(weights.reshape(-1, k), matrices) @ ops.reshape(matrices, (k, -1))
    return ops.reshape(taps, (*weights.shape[:2], *channels))
