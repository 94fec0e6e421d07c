"""The diagonal scalings of AOL and SLL, from a kernel's correlation with itself."""

import itertools

import numpy as np
from keras import ops

from keras_lipconv.ops.tensors import constant_like, dtype_of, transposed
from keras_lipconv.utils.aliases import Tensor


def gram_sizes(kernel: Tensor) -> Tensor:
    """Return, for each two input channels, the sum over offsets of the size of their correlation.

    That bounds the sum of a row of |K'K| over one channel's positions. `kernel` has shape
    (*taps, inputs, outputs).
    """
    *taps, inputs, outputs = kernel.shape
    places = list(np.ndindex(*taps))
    gaps = [tuple(np.subtract(a, b)) for a, b in itertools.product(places, repeat=2)]
    # A row for each offset, which picks the pairs of taps that lie so far apart.
    same_gap = []
    for offset in sorted(set(gaps)):
        same_gap.append([gap == offset for gap in gaps])

    rows = ops.reshape(kernel, (-1, outputs))
    pairs = ops.reshape(rows @ transposed(rows), (len(places), inputs, len(places), inputs))
    pairs = ops.reshape(ops.transpose(pairs, (0, 2, 1, 3)), (len(gaps), -1))
    correlations = constant_like(np.array(same_gap, "float32"), kernel) @ pairs
    return ops.reshape(ops.sum(ops.abs(correlations), 0), (inputs, -1))


def inverse_root(sums: Tensor) -> Tensor:
    """Return 1 / sqrt(sums). It is 1 for a channel whose weights vanish, which only shrinks it."""
    return ops.rsqrt(sums + ops.cast(sums < 1e-12, dtype_of(sums)))
