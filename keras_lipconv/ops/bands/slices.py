"""Cutting a batch into slices that stay in the cache through all of a layer's passes."""

from collections.abc import Sequence

from keras_lipconv.ops.bands.mixing import most_slices
from keras_lipconv.ops.bands.plan import BandPlan
from keras_lipconv.ops.batch_slices import batch_slices
from keras_lipconv.ops.devices import cores
from keras_lipconv.ops.tensors import is_traced
from keras_lipconv.utils.aliases import Tensor

_CACHED_VALUES_PER_CORE = 2**18


def slices(x: Tensor, matrices: Sequence[Tensor], plan: BandPlan) -> list[Tensor]:
    """Return `batch_slices`, and in a graph enough of them to fit the cache."""
    batch = x.shape[0]
    values = sum(plan.sizes) * max(x.shape[-1], matrices[0].shape[-1])
    # In eager mode, the further calls cost more than the cache saves.
    if not isinstance(batch, int) or not batch or not is_traced(x):
        return batch_slices(x, values)
    for_cache = batch * values // (_CACHED_VALUES_PER_CORE * cores())
    return batch_slices(x, values, min(for_cache, most_slices(matrices, plan, batch)))
