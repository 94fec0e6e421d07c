"""Multiplying each Fourier coefficient's channels by the matrix of its band."""

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
from keras import ops

from keras_lipconv.ops.bands.groups import Band
from keras_lipconv.ops.bands.plan import BandPlan
from keras_lipconv.ops.orthogonal.product import USUAL_BATCH
from keras_lipconv.ops.permutation import permute
from keras_lipconv.ops.tensors import constant_like, mix_channels, split_by_sizes
from keras_lipconv.utils.aliases import Tensor

# It takes and returns (coefficients, batch, channels).
Mixer: TypeAlias = Callable[[Tensor], Tensor]

# With fewer rows in a tile, copying its matrix costs more than sorting them.
_MIN_ROWS_PER_CHANNEL = 2
_MAX_STORED_COPIES = 2**18
# With fewer rows in a slice's sorted group, the products outweigh the passes over memory.
_MIN_SORTED_ROWS_PER_CHANNEL = 8
# Each group of each slice has products of its own in the graph, which take time to trace.
_MAX_SORTED_GROUPS = 80


def mixer(matrices: Sequence[Tensor], plan: BandPlan, batch: int | None) -> Mixer:
    """Return the faster way to multiply the coefficients of about this many samples."""
    if _tiles_pay(matrices[0], plan, batch):
        return _in_tiles(matrices, plan)
    return _by_sorting(matrices, plan)


def most_slices(matrices: Sequence[Tensor], plan: BandPlan, batch: int | None) -> int:
    """Return into how many slices a batch can be cut before their products get too small."""
    if not isinstance(batch, int):
        return 1
    channels = min(matrices[0].shape[-2:])
    if _tiles_pay(matrices[0], plan, batch):
        return batch // _fewest_samples_for_tiles(plan, channels)
    rows = batch * sum(plan.sizes)
    most = rows // (len(matrices) * _MIN_SORTED_ROWS_PER_CHANNEL * channels)
    return min(most, _MAX_SORTED_GROUPS // len(matrices))


def _tiles_pay(matrix: Tensor, plan: BandPlan, batch: int | None) -> bool:
    """Whether a copy of a matrix for every tile is less work than to sort the coefficients."""
    if plan.tiles is None or len(matrix.shape) > 2:
        return False
    # An export's batch is open, and its file would hold every copy.
    if batch is None and len(plan.tiles) * math.prod(matrix.shape) > _MAX_STORED_COPIES:
        return False
    return (batch or USUAL_BATCH) >= _fewest_samples_for_tiles(plan, min(matrix.shape))


def _fewest_samples_for_tiles(plan: BandPlan, channels: int) -> int:
    assert plan.tiles is not None
    tile_length = sum(plan.sizes) // len(plan.tiles)
    return math.ceil(_MIN_ROWS_PER_CHANNEL * channels / tile_length)


def _in_tiles(matrices: Sequence[Tensor], plan: BandPlan) -> Mixer:
    """Multiply the coefficients where they lie, with a copy of a matrix for every tile."""
    channels, filters = matrices[0].shape
    flat = ops.reshape(ops.stack(matrices), (len(matrices), -1))

    def copies(weights: np.ndarray) -> Tensor:
        return ops.reshape(constant_like(weights[plan.tiles], flat) @ flat, (-1, channels, filters))

    own_weights, partner_weights = _matrix_weights(plan)
    for_own = copies(own_weights)
    for_partner = copies(partner_weights) if partner_weights.any() else None

    def mix(y: Tensor) -> Tensor:
        tiles = ops.reshape(y, (for_own.shape[0], -1, channels))
        mixed = tiles @ for_own
        if for_partner is not None:
            mixed = mixed + permute(tiles, plan.partners, plan.partners, 0) @ for_partner
        return ops.reshape(mixed, (y.shape[0], -1, filters))

    return mix


def _matrix_weights(plan: BandPlan) -> tuple[np.ndarray, np.ndarray]:
    """Return what each group takes of each matrix, for its own values and for its partner's.

    This is `mix_bands` as two tables.
    """
    count = len(plan.sizes)
    for_own = np.eye(count)
    for_partner = np.zeros((count, count))
    real_bands = sum(band.imag is None for band in plan.bands)
    # A complex band's groups, cosines and sines, have the numbers of its matrices, Re W and Im W.
    for real in range(real_bands, count, 2):
        imag = real + 1
        for_own[imag] = for_own[real]
        for_partner[real, imag] = 1
        for_partner[imag, imag] = -1
    return for_own, for_partner


def _by_sorting(matrices: Sequence[Tensor], plan: BandPlan) -> Mixer:
    """Sort the coefficients into their groups, multiply those, and put them back."""

    def mix_sorted(y: Tensor) -> Tensor:
        return mix_bands(split_by_sizes(y, plan.sizes, 0), matrices, plan.bands, 0)

    if plan.order is None:
        return mix_sorted
    order = ops.convert_to_tensor(plan.order)
    inverse = ops.convert_to_tensor(np.argsort(plan.order), "int32")

    def mix(y: Tensor) -> Tensor:
        return permute(mix_sorted(permute(y, order, inverse, 0)), inverse, order, 0)

    return mix


def mix_bands(
    groups: Sequence[Tensor], matrices: Sequence[Tensor], bands: Sequence[Band], axis: int = 1
) -> Tensor:
    """Multiply each group of coefficients by its matrix, and join them along `axis`."""
    pending = iter(zip(groups, matrices, strict=True))
    outputs = []
    for band in bands:
        cosines, real = next(pending)
        if band.imag is None:
            outputs.append(mix_channels(cosines, real))
        else:
            sines, imag = next(pending)
            outputs.append(mix_channels(cosines, real) + mix_channels(sines, imag))
            outputs.append(mix_channels(sines, real) - mix_channels(cosines, imag))
    return ops.concatenate(outputs, axis)
