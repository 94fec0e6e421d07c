"""The constants of a band convolution: a real Fourier transform, sorted by band."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Sequence

import numpy as np

from keras_lipconv.ops.bands import fourier, frequencies
from keras_lipconv.ops.bands.groups import Band, all_bands, groups_of
from keras_lipconv.ops.bands.tiles import tiled
from keras_lipconv.utils.aliases import Shape

# Up to this many pixels one product over all of them beats separable ones and a gather.
# No side that short is split into two passes.
_MAX_DENSE_PIXELS = 64
# What one more tile costs, in rows of zeros. Complex bands have lone frequencies, and each would
# fill a long tile with zeros.
_TILE_PRICE_REAL = 0.5
_TILE_PRICE_COMPLEX = 0.1


@dataclasses.dataclass(frozen=True, eq=False)
class BandPlan:
    """How to split an image into bands.

    Attributes:
        bands: The bands in use, real ones first.
        sizes: Coefficients per group. A real band is one group; a complex band is two, its
            cosines and its sines.
        stages: Matrices with orthonormal columns. There is none if one real band covers the
            image, one over all pixels for a small image, and else one for each axis. A long axis
            takes two, as in a fast Fourier transform.
        spacings: For each stage, the distance in pixels between the values that it mixes.
        order: With several stages, the permutation that sorts their output into the groups.
        tiles: With one stage for each axis, the group of each run of equally many coefficients.
            Rows of zeros in the last stage fill the runs, so that no sorting is needed.
        partners: For each tile of a complex band, the one with its other parts.
    """

    bands: tuple[Band, ...]
    sizes: tuple[int, ...]
    stages: tuple[np.ndarray, ...]
    spacings: tuple[int, ...] = (1,)
    order: np.ndarray | None = None
    tiles: np.ndarray | None = None
    partners: np.ndarray | None = None


@functools.lru_cache(maxsize=256)
def band_plan(image_size: Shape, kernel_size: Shape, k: int, dilation: Shape = ()) -> BandPlan:
    """Return the plan for one size, in any number of dimensions."""
    dims = len(image_size)
    is_dense = math.prod(image_size) <= _MAX_DENSE_PIXELS
    axes = [fourier.pass_lengths(side, is_first=axis == 0) for axis, side in enumerate(image_size)]
    frequency = fourier.output_frequencies(axes)
    cosines, sines = groups_of(
        list(frequency), image_size, kernel_size, k, dilation or (1,) * dims, np
    )
    groups = np.stack([cosines, sines], 1).ravel()
    if is_dense:
        rows, basis = fourier.dense_rows(frequency, image_size)
        rows = rows[basis]
        groups = groups[basis]

    # From here on, only the groups that this size has are numbered.
    used, groups = np.unique(groups, return_inverse=True)
    bands = tuple(all_bands(kernel_size, k)[group // 2] for group in used if group % 2 == 0)
    if len(used) == 1:
        return BandPlan(bands, sizes=(len(groups),), stages=(), spacings=())
    if is_dense:
        sorted_rows = rows[np.argsort(groups, kind="stable")]
        return BandPlan(bands, sizes=tuple(np.bincount(groups).tolist()), stages=(sorted_rows,))
    return _staged_plan(bands, axes, groups)


def _staged_plan(bands: tuple[Band, ...], axes: Sequence[Shape], groups: np.ndarray) -> BandPlan:
    """Return the plan with a stage for each pass. `groups` are those of the stages' output."""
    stages = fourier.stages(axes)
    passes = list(itertools.chain(*axes))
    spacings = tuple(math.prod(passes[index + 1 :]) for index in range(len(passes)))
    if len(passes) > len(axes):  # A split axis scatters each group too finely for tiles.
        # Partners must come in the same order within their groups.
        order = np.argsort(groups, kind="stable").astype("int32")
        return BandPlan(bands, tuple(np.bincount(groups).tolist()), tuple(stages), spacings, order)

    *early, last = stages
    price = _TILE_PRICE_REAL if bands[-1].imag is None else _TILE_PRICE_COMPLEX
    tiling = tiled(last, groups, price)
    pair_of_tile = np.minimum(tiling.partners, np.arange(len(tiling.groups)))
    tile_order = np.lexsort((pair_of_tile, tiling.groups))
    order = tiling.length * tile_order[:, None] + np.arange(tiling.length)
    return BandPlan(
        bands,
        sizes=tuple((tiling.length * np.bincount(tiling.groups)).tolist()),
        stages=(*early, tiling.stage),
        spacings=spacings,
        order=order.ravel().astype("int32"),
        tiles=tiling.groups,
        partners=tiling.partners,
    )


def smallest_equivalent_k(image_size: Shape, kernel_size: Shape) -> int:
    """Return the least k that gives every class present in this image a matrix of its own."""
    count = len(frequencies.classes(kernel_size))
    present = [band.real for band in band_plan(image_size, kernel_size, count).bands]
    for k in range(1, count):
        matrix_of_class = frequencies.matrix_of_class(kernel_size, k)
        if len({matrix_of_class[index] for index in present}) == len(present):
            return k
    return count
