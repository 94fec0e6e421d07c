"""Cutting a batch into slices that stay in the cache through all of a layer's passes."""

import math
from collections.abc import Sequence

import keras
import numpy as np

from keras_lipconv.ops.bands.mixing import most_slices
from keras_lipconv.ops.bands.plan import BandPlan
from keras_lipconv.ops.devices import cores, gpu_count
from keras_lipconv.ops.tensors import is_traced, split_by_sizes
from keras_lipconv.utils.aliases import Tensor

_CACHED_VALUES_PER_CORE = 2**18
# Linux's malloc maps a block of over 32 MiB afresh each time, which triples the cost of a pass.
_MAX_REUSED_VALUES = 2**23 - 2**10
# Each slice adds to the graph, and so to its memory and to the time of the first step.
_MAX_SLICES = 8


def slices(x: Tensor, matrices: Sequence[Tensor], plan: BandPlan) -> list[Tensor]:
    """Cut a batch into nearly equal parts, if its size is known and TensorFlow runs it on a CPU."""
    batch = x.shape[0]
    if keras.backend.backend() != "tensorflow" or gpu_count() or not batch:
        return [x]
    values = batch * sum(plan.sizes) * max(x.shape[-1], matrices[0].shape[-1])
    count = math.ceil(values / _MAX_REUSED_VALUES)
    if is_traced(x):  # In eager mode, the further calls cost more than the cache saves.
        for_cache = values // (_CACHED_VALUES_PER_CORE * cores())
        count = max(count, min(for_cache, most_slices(matrices, plan, batch)))
    count = min(count, batch, _MAX_SLICES)
    if count == 1:
        return [x]
    return split_by_sizes(x, [len(part) for part in np.array_split(range(batch), count)], 0)
