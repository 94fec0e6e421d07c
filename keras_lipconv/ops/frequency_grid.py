"""Where to sample a kernel's frequency response, and what the samples can miss."""

import math
from collections.abc import Sequence

import numpy as np


def grid_phases(taps: Sequence[int], sides: Sequence[int]) -> np.ndarray:
    """Return the phase of each tap (columns) at each frequency of a grid (rows).

    A real kernel's response at -f is the conjugate of that at f, so half the last axis is enough.
    """
    counts = (*sides[:-1], sides[-1] // 2 + 1)
    frequencies = np.indices(counts).reshape(len(sides), -1).T / sides
    offsets = np.indices(taps).reshape(len(taps), -1)
    return 2 * np.pi * frequencies @ offsets


def grid_excess(taps: int, side: int) -> float:
    """Return the most by which the response's norm can exceed its largest of `side` samples.

    Along one axis it is a trigonometric polynomial of degree m = (taps - 1) / 2, which falls
    from its peak no faster than cos(m x), and a sample is at most pi / side away.
    """
    return 1 / math.cos(math.pi * (taps - 1) / 2 / side)
