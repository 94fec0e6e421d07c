"""Small tensor helpers.

The package uses Python's operators (`@`, `*`, `+`) on tensors: unlike their `keras.ops`
twins they keep float64 on every backend, and they trace faster.
"""

import itertools
import math
from collections.abc import Sequence

import keras
import numpy as np
from keras import ops

from keras_lipconv.utils.aliases import Tensor


def dtype_of(x: Tensor) -> str:
    """Return a tensor's dtype as a string."""
    return keras.backend.standardize_dtype(x.dtype)


def is_traced(x: Tensor) -> bool:
    """Whether `x` is part of a graph, which will not see later changes to Python attributes."""
    backend = keras.backend.backend()
    if backend == "tensorflow":
        import tensorflow as tf

        return bool(tf.is_symbolic_tensor(x))
    if backend == "jax":
        import jax

        return isinstance(x, jax.core.Tracer)
    return False  # PyTorch compiles again when an attribute changes.


def constant_like(value: Tensor, x: Tensor) -> Tensor:
    """Return an array as a tensor of `x`'s dtype."""
    return ops.convert_to_tensor(value, dtype_of(x))


def at_least_float32(x: Tensor) -> Tensor:
    """Return `x` as a float32 tensor, or a float64 one if it is that already."""
    x = ops.convert_to_tensor(x)
    if dtype_of(x) == "float64":
        return x
    return ops.cast(x, "float32")


def dense(x: Tensor) -> Tensor:
    """Return a gradient as a whole tensor. TensorFlow gives that of an embedding as slices."""
    if keras.backend.backend() == "tensorflow":
        import tensorflow as tf

        return tf.convert_to_tensor(x)
    return x


def transposed(x: Tensor) -> Tensor:
    """Swap the last two axes."""
    rank = len(x.shape)
    return ops.transpose(x, (*range(rank - 2), rank - 1, rank - 2))


def mix_channels(x: Tensor, matrix: Tensor) -> Tensor:
    """Multiply the last axis by `matrix`, or each group of channels by its own in a stack."""
    *groups, rows, columns = matrix.shape
    if not groups:  # One product, and not one per leading index.
        product = ops.reshape(x, (-1, rows)) @ matrix
    elif rows == 1:
        product = ops.reshape(x, (-1, groups[0], 1)) * matrix[:, 0]
    else:
        product = ops.transpose(ops.reshape(x, (-1, groups[0], rows)), (1, 0, 2)) @ matrix
        product = ops.transpose(product, (1, 0, 2))
    leading = list(x.shape[:-1])
    unknown = [axis for axis, size in enumerate(leading) if not isinstance(size, int)]
    if len(unknown) == 1 and 0 not in x.shape:  # Beside a size of 0, -1 could be anything.
        leading[unknown[0]] = -1
    elif unknown:  # This adds ops to a graph, which then takes longer to trace.
        leading = list(ops.shape(x)[:-1])
    return ops.reshape(product, (*leading, math.prod(groups) * columns))


def side_by_side_groups(kernel: Tensor) -> Tensor:
    """Turn (*taps, groups, inputs, outputs) into Keras's (*taps, inputs, groups * outputs)."""
    *taps, groups, rows, columns = kernel.shape
    dims = len(taps)
    moved = ops.transpose(kernel, (*range(dims), dims + 1, dims, dims + 2))
    return ops.reshape(moved, (*taps, rows, groups * columns))


def split_by_sizes(x: Tensor, sizes: Sequence[int], axis: int) -> list[Tensor]:
    """Split `x` into pieces of the given sizes."""
    if keras.backend.backend() == "tensorflow":
        import tensorflow as tf

        # `ops.split` loses the pieces' static shapes here, which XLA and the exporters need.
        return tf.split(x, list(sizes), axis)
    if len(sizes) < 2:
        return [x]
    cuts = list(itertools.accumulate(sizes[:-1]))
    return list(ops.split(x, cuts, axis))


def gather(x: Tensor, indices: np.ndarray, axis: int) -> Tensor:
    """Pick entries along an axis by indices that are not negative."""
    if keras.backend.backend() == "tensorflow":
        import tensorflow as tf

        return tf.gather(x, indices, axis=axis)  # `ops.take` adds nine nodes for negative ones.
    return ops.take(x, indices, axis=axis)


def to_float64(x: Tensor) -> np.ndarray:
    """Return a tensor, a variable or an array as a NumPy float64 array."""
    return np.asarray(ops.convert_to_numpy(x), dtype="float64")


def safe_sqrt(x: Tensor) -> Tensor:
    """Return the square root, with gradient 0 and not NaN at 0."""
    is_zero = x == 0
    return ops.where(is_zero, x, ops.sqrt(ops.where(is_zero, ops.ones_like(x), x)))


def inverse_norm(x: Tensor, axis: int | None = None) -> Tensor:
    """Return 1 / |x|, with the axes kept. Where x vanishes it is 1, so derivatives stay finite."""
    squares = ops.sum(x * x, axis, keepdims=True)
    return ops.rsqrt(squares + ops.cast(squares < 1e-24, dtype_of(x)))


def mirror_upper(x: Tensor) -> Tensor:
    """Return the symmetric matrices that share their upper triangles with `x`."""
    above = constant_like(np.triu(np.ones(tuple(x.shape[-2:]), "float32"), 1), x)
    return x * (1.0 - transposed(above)) + transposed(x * above)
