"""The eigendecomposition of a Gram matrix."""

import functools

import keras
import numpy as np
from keras import ops

from keras_lipconv.ops.orthogonal import lapack
from keras_lipconv.ops.tensors import constant_like, is_traced, transposed
from keras_lipconv.ops.tracing import as_one_node
from keras_lipconv.utils.aliases import Tensor

# Below this side, LAPACK gains less than a call into Python costs.
_MIN_LAPACK_SIDE = 128


def gram_eigh(z: Tensor, training: bool, is_complex: bool = False) -> tuple[Tensor, Tensor]:
    """Return the eigenvalues and eigenvectors of Z'Z for a tall Z, and else of ZZ'.

    Args:
        z: A stack of matrices. The results have no gradient.
        training: Whether the graph stays in this process, and so may call LAPACK. TensorFlow's own
            kernel takes over twice as long. The other backends always use LAPACK.
        is_complex: Whether Z is [[A, B], [-B, A]], so that a problem of half the size will do.
    """
    z = ops.stop_gradient(z)
    is_small = min(z.shape[-2:]) < _MIN_LAPACK_SIDE
    if not training or is_small or keras.backend.backend() != "tensorflow":
        return _by_backend(z)
    import tensorflow as tf

    solve = functools.partial(_by_device, is_complex=is_complex)
    if is_traced(z):  # With branches in the step's own graph, its peak memory is 180 MiB higher.
        solve = as_one_node(solve)
    values, as_rows = solve(z)
    return tf.stop_gradient(values), transposed(tf.stop_gradient(as_rows))


def _by_device(z: Tensor, is_complex: bool) -> tuple[Tensor, Tensor]:
    """Return the eigenvalues, and the eigenvectors as rows, by LAPACK if it can be called."""
    import tensorflow as tf

    *stack, rows, columns = z.shape
    side = min(rows, columns)

    def by_lapack() -> tuple[Tensor, Tensor]:
        solve = functools.partial(_by_lapack, is_complex=is_complex)
        # A call takes one thread, so each matrix has its own, and several run at once.
        solved = [
            tf.numpy_function(solve, [matrix], [z.dtype, z.dtype], stateful=False)
            for matrix in tf.unstack(tf.reshape(z, (-1, rows, columns)))
        ]
        values, as_rows = zip(*solved, strict=True)
        return tf.reshape(values, (*stack, side)), tf.reshape(as_rows, (*stack, side, side))

    def by_backend() -> tuple[Tensor, Tensor]:
        values, vectors = _by_backend(z)
        return values, transposed(vectors)

    # XLA cannot call Python. There this index is the constant 1, and the first branch is dropped.
    device = tf.raw_ops.DeviceIndex(device_names=["CPU"])
    values, as_rows = tf.switch_case(device, [by_lapack, by_backend])
    return values, as_rows


def _by_backend(z: Tensor) -> tuple[Tensor, Tensor]:
    gram = transposed(z) @ z if z.shape[-2] > z.shape[-1] else z @ transposed(z)
    # `eigh` raises on NaN. This way a diverged proxy gives NaN, like any other layer.
    values, vectors = ops.eigh(ops.where(ops.isnan(gram), constant_like(0, gram), gram))
    return values, vectors


def _by_lapack(z: np.ndarray, is_complex: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return the eigenvalues, and the eigenvectors as rows."""
    if is_complex:
        top, _ = np.split(z, 2, -2)
        real, imag = np.split(top, 2, -1)
        z = real + 1j * imag
    adjoint = z.conj().swapaxes(-1, -2)
    with lapack.one_thread(), np.errstate(invalid="ignore"):
        gram = adjoint @ z if z.shape[-2] > z.shape[-1] else z @ adjoint
        matrices = np.ascontiguousarray(gram).reshape(-1, *gram.shape[-2:])
        values = np.stack([lapack.eigh_in_place(matrix) for matrix in matrices])
    values = values.reshape(gram.shape[:-1])
    rows = matrices.reshape(gram.shape)
    if is_complex:
        return np.tile(values, 2), np.block([[rows.real, rows.imag], [-rows.imag, rows.real]])
    return values, rows
