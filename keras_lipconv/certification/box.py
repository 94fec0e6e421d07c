"""The limits that an input cannot leave, such as 0 and 1 for pixels."""

from typing import NamedTuple

import numpy as np


class Box(NamedTuple):
    """The least and the most of each value, in float64 and in the shape of one sample."""

    low: np.ndarray
    high: np.ndarray
