"""Radii within which margins of a model's outputs stay above zero."""

from typing import NamedTuple

import numpy as np

from keras_lipconv.certification.box import Box
from keras_lipconv.certification.outputs import Outputs


class Margins(NamedTuple):
    """Linear functions of the outputs, `weights . outputs - thresholds`, with one in each row.

    Attributes:
        inputs: The sample at which each is taken.
        weights: Of shape (rows, outputs).
        thresholds: One for each row.
    """

    inputs: np.ndarray
    weights: np.ndarray
    thresholds: np.ndarray


class LocalBound:
    """A model as steps through which a bound on a margin can be carried back."""

    def __init__(self, outputs: Outputs, worst_case: bool):
        self._outputs = outputs

    def radii(self, margins: Margins, enough: np.ndarray, box: Box | None = None) -> np.ndarray:
        """Return for each margin a radius within which it stays above 0, as the model computes it.

        The search for a row ends once its radius is above `enough`. Where it fails, that is 0.
        """
        return np.zeros(len(enough))
