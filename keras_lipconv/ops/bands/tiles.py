"""Ordering a transform's last rows so that equal runs of its output each lie in one group.

Such a run is a tile. All tiles can be multiplied in one batched product, with no sorting.
"""

from typing import NamedTuple

import numpy as np


class Tiling(NamedTuple):
    """A last stage whose output falls into tiles.

    Attributes:
        stage: The stage with its rows sorted, and padded with zeros to fill the tiles.
        groups: The group of each tile.
        partners: For each tile, the one with the sines of its cosines or the reverse. That is
            the tile itself where both are in one group.
    """

    stage: np.ndarray
    groups: np.ndarray
    partners: np.ndarray


def tiled(stage: np.ndarray, groups: np.ndarray, price: float) -> Tiling:
    """Return the cheapest tiling of a stage.

    Args:
        stage: A matrix, or a stack of them that take turns. Rows 2i and 2i + 1 are a cosine and
            its sine.
        groups: The group of each value that the stage gives, over all the times it is applied.
        price: What one more tile costs, in rows of zeros.
    """
    stack = stage.reshape(-1, *stage.shape[-2:])
    matrices, rows, columns = stack.shape
    groups = groups.reshape(-1, matrices, rows)
    times = len(groups)
    kinds = [_kinds_of_rows(groups[:, index]) for index in range(matrices)]
    count, length = _cheapest_tiles(kinds, price)

    padded = np.zeros((matrices, count * length, columns))
    tile_groups = np.zeros((times, matrices, count), "int32")
    partners = np.zeros_like(tile_groups)
    partners += np.arange(count)
    other_part = np.arange(rows) ^ 1
    for index, kind in enumerate(kinds):
        places = _places_of_rows(kind, length)
        padded[index, places] = stack[index]
        tile = places // length
        tile_groups[:, index, tile] = groups[:, index]
        partners[:, index, tile] = np.where(kind == kind[other_part], tile, tile[other_part])
    # So far each partner is counted from the first tile of its own product.
    partners += count * np.arange(times * matrices).reshape(times, matrices, 1)
    padded = padded.reshape(*stage.shape[:-2], count * length, columns)
    return Tiling(padded, tile_groups.ravel(), partners.ravel())


def _kinds_of_rows(groups: np.ndarray) -> np.ndarray:
    """Number a matrix's rows, alike if they share a group every time that it is applied."""
    _, kinds = np.unique(groups, axis=1, return_inverse=True)
    return kinds.ravel()


def _cheapest_tiles(kinds: list[np.ndarray], price: float) -> tuple[int, int]:
    """Return how many tiles each matrix gets, and their length."""
    lengths = np.arange(1, len(kinds[0]) + 1)
    counts = np.zeros_like(lengths)
    for kind in kinds:
        tiles_per_kind = -(-np.bincount(kind)[:, None] // lengths)
        counts = np.maximum(counts, tiles_per_kind.sum(0))
    best = np.argmin(counts * (lengths + price))
    return int(counts[best]), int(lengths[best])


def _places_of_rows(kind: np.ndarray, length: int) -> np.ndarray:
    """Return where each row goes, so that each kind starts a new tile."""
    places = np.zeros(len(kind), int)
    start = 0
    for number, size in enumerate(np.bincount(kind)):
        places[kind == number] = start + np.arange(size)
        start += size + -size % length
    return places
