"""Cutting a batch into slices whose tensors TensorFlow's CPU kernels handle faster."""

import math

import keras
import numpy as np

from keras_lipconv.ops.devices import gpu_count
from keras_lipconv.ops.tensors import split_by_sizes
from keras_lipconv.utils.aliases import Tensor

# Linux's malloc maps a block of over 32 MiB afresh each time, which triples the cost of a pass.
_MAX_REUSED_VALUES = 2**23 - 2**10
# Each slice adds to the graph, and so to its memory and to the time of the first step.
_MAX_SLICES = 8


def batch_slices(x: Tensor, values_per_sample: int, fewest: int = 1) -> list[Tensor]:
    """Cut a batch into nearly equal parts, if its size is known and TensorFlow runs it on a CPU.

    `values_per_sample` is for the largest tensor that is to be made from the parts.
    """
    batch = x.shape[0]
    if keras.backend.backend() != "tensorflow" or gpu_count() or not batch:
        return [x]
    count = max(math.ceil(batch * values_per_sample / _MAX_REUSED_VALUES), fewest)
    count = min(count, batch, _MAX_SLICES)
    if count == 1:
        return [x]
    return split_by_sizes(x, [len(part) for part in np.array_split(range(batch), count)], 0)
