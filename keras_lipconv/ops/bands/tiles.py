"""Ordering a transform's last rows so that equal runs of its output each lie in one group.

Such a run is a tile. All tiles can be multiplied in one batched product, with no sorting.
"""

from typing import NamedTuple

import numpy as np


class Tiling(NamedTuple):
    """A last stage whose output falls into tiles.

    Attributes:
        stage: The stage with its rows sorted, and padded with zeros to fill the tiles.
        length: The coefficients in a tile.
        groups: The group of each tile.
        partners: For each tile, the one with the sines of its cosines or the reverse. That is
            the tile itself where both are in one group.
    """

    stage: np.ndarray
    length: int
    groups: np.ndarray
    partners: np.ndarray


def tiled(stage: np.ndarray, groups: np.ndarray, price: float) -> Tiling:
    """Return the cheapest tiling of a stage.

    Args:
        stage: A matrix whose rows 2i and 2i + 1 are a cosine and its sine.
        groups: The group of each value that the stage gives, over all the times it is applied.
        price: What one more tile costs, in rows of zeros.
    """
    rows, columns = stage.shape
    groups = groups.reshape(-1, rows)
    times = len(groups)
    kind = _kinds_of_rows(groups)
    count, length = _cheapest_tiles(kind, price)

    places = _places_of_rows(kind, length)
    padded = np.zeros((count * length, columns))
    padded[places] = stage
    tile = places // length
    tile_groups = np.zeros((times, count), "int32")
    tile_groups[:, tile] = groups
    other_part = np.arange(rows) ^ 1
    partner = np.zeros(count, int)
    partner[tile] = np.where(kind == kind[other_part], tile, tile[other_part])
    partners = count * np.arange(times)[:, None] + partner
    return Tiling(padded, length, tile_groups.ravel(), partners.ravel().astype("int32"))


def _kinds_of_rows(groups: np.ndarray) -> np.ndarray:
    """Number a matrix's rows, alike if they share a group every time that it is applied."""
    _, kinds = np.unique(groups, axis=1, return_inverse=True)
    return kinds.ravel()


def _cheapest_tiles(kind: np.ndarray, price: float) -> tuple[int, int]:
    """Return how many tiles the matrix gets, and their length."""
    lengths = np.arange(1, len(kind) + 1)
    tiles_per_kind = -(-np.bincount(kind)[:, None] // lengths)
    counts = tiles_per_kind.sum(0)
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
