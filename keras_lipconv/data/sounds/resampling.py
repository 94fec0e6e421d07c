"""Changing the sample rate with SciPy, and by how much that can enlarge a change."""

import fractions
import functools
import math

import numpy as np
from scipy import fft, signal

from keras_lipconv.ops.frequency_grid import grid_excess
from keras_lipconv.ops.norms import SLACK

# The filter's length grows with the terms of the rates' ratio. Usual rates stay below 3,000.
MAX_TERM = 100_000
# The filter that `resample_poly` makes by default has this many lobes on each side.
_LOBES = 10
_POINTS_PER_TAP = 16


class Resampler:
    """The polyphase filter for one ratio of the new rate to the old."""

    def __init__(self, ratio: fractions.Fraction):
        self._up = ratio.numerator
        self._down = ratio.denominator
        self._term = max(self._up, self._down)

    @functools.cached_property
    def _taps(self) -> np.ndarray:
        return signal.firwin(2 * _LOBES * self._term + 1, 1 / self._term, window=("kaiser", 5.0))

    def __call__(self, samples: np.ndarray) -> np.ndarray:
        if self._term == 1:
            return samples
        return signal.resample_poly(samples, self._up, self._down, window=self._taps)

    def reach(self, length: int) -> int:
        """Return how many old samples decide the first `length` new ones."""
        if self._term == 1:
            return length
        return math.ceil((length * self._down + _LOBES * self._term) / self._up)

    @functools.cached_property
    def norm(self) -> float:
        """An upper bound on its L2 norm, at any length. It is near the root of the ratio."""
        if self._term == 1:
            return 1.0
        # Half of the filter goes with inserting zeros, and half with dropping samples.
        taps = self._up * self._taps
        return math.sqrt(_aliased_peak(taps, self._up) * _aliased_peak(taps, self._down)) * SLACK


@functools.lru_cache(32)
def resampler(ratio: fractions.Fraction) -> Resampler:
    """Return the resampler of a ratio, which many files share."""
    return Resampler(ratio)


def _aliased_peak(taps: np.ndarray, count: int) -> float:
    """Bound the mean size of a filter's response over `count` evenly spaced frequencies."""
    side = count * fft.next_fast_len(math.ceil(_POINTS_PER_TAP * len(taps) / count))
    response = np.abs(fft.fft(taps, side))
    return float(response.reshape(count, -1).mean(0).max()) * grid_excess(len(taps), side)
