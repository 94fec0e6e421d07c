"""Cutting a batch into slices whose tensors TensorFlow's CPU kernels handle faster."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from keras import ops

from keras_lipconv.ops.devices import cores, is_tensorflow_cpu
from keras_lipconv.ops.tensors import is_traced, split_by_sizes
from keras_lipconv.utils.aliases import Tensor

# Linux's malloc maps a block of over 32 MiB afresh each time, which triples the cost of a pass.
_MAX_REUSED_VALUES = 2**23 - 2**10
_CACHED_VALUES_PER_CORE = 2**18
# Each slice adds to the graph, and so to its memory and to the time of the first step.
_MAX_SLICES = 8


def batch_slices(
    x: Tensor, values_per_sample: int, most_for_cache: int | None = None
) -> list[Tensor]:
    """Cut a batch into nearly equal parts, if its size is known and TensorFlow runs it on a CPU.

    Args:
        x: The batch.
        values_per_sample: Those of the largest tensor that is to be made from the parts.
        most_for_cache: The most parts that are worth making so that each stays in the cache.
    """
    batch = x.shape[0]
    if not is_tensorflow_cpu() or not batch:
        return [x]
    values = batch * values_per_sample
    count = math.ceil(values / _MAX_REUSED_VALUES)
    if is_traced(x):  # In eager mode, the further calls cost more than the cache saves.
        for_cache = values // (_CACHED_VALUES_PER_CORE * cores())
        if most_for_cache is not None:
            for_cache = min(for_cache, most_for_cache)
        count = max(count, for_cache)
    count = min(count, batch, _MAX_SLICES)
    if count <= 1:
        return [x]
    return split_by_sizes(x, [len(part) for part in np.array_split(range(batch), count)], 0)


def map_slices(function: Callable[[Tensor], Tensor], parts: Sequence[Tensor]) -> Tensor:
    """Apply a function to each of `batch_slices`, and join the results."""
    if len(parts) == 1:
        return function(parts[0])
    return ops.concatenate([function(part) for part in parts])
