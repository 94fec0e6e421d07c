"""How far apart samples lie that need different answers."""

import math
from typing import NamedTuple

import numpy as np

from keras_lipconv.data import Split

_PROBES = 64
_MOST_NEIGHBOURS = 10_000
_VALUES_READ = 2**25
_VALUES_AT_ONCE = 2**21


class Gap(NamedTuple):
    """The median L2 distance to the nearest sample with another target, among so many samples."""

    distance: float
    among: int


def usual_gap(split: Split) -> Gap | None:
    """Measure it for a seeded few, against as many as are quickly read. `None` if there is none."""
    size = math.prod(split.image_shape)
    others = split.sample(min(max(_VALUES_READ // size, _PROBES), _MOST_NEIGHBOURS))
    step = max(_VALUES_AT_ONCE // size, 1)
    probes, probe_targets = others.sample(min(_PROBES, 4 * step), seed=1).arrays()
    # From one of them, so that a large mean does not swamp small distances.
    origin = probes[0].ravel().astype("float64")
    rows = probes.reshape(len(probes), -1) - origin
    own_squares = _squares(rows)[:, None]
    nearest = np.full(len(rows), np.inf)
    for x, targets in others.batches(step):
        batch = x.reshape(len(x), -1) - origin
        squares = own_squares - 2 * rows @ batch.T + _squares(batch)
        differ = [(targets != own).reshape(len(x), -1).any(1) for own in probe_targets]
        nearest = np.minimum(nearest, np.where(differ, squares, np.inf).min(1))
    median = float(np.median(nearest))
    if not 0 < median < math.inf:
        return None
    return Gap(math.sqrt(median), len(others))


def _squares(rows: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", rows, rows)
