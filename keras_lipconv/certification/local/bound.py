"""Radii within which margins of a model's outputs stay above zero."""

from typing import NamedTuple

import numpy as np

from keras_lipconv.certification.box import Box
from keras_lipconv.certification.local.passes import Room
from keras_lipconv.certification.local.program import Program
from keras_lipconv.certification.local.proof import proved_radii
from keras_lipconv.certification.local.search import rows_of, search
from keras_lipconv.certification.local.tops import PlainTop, SmoothTop, Top
from keras_lipconv.certification.methods.curvature import Curvature
from keras_lipconv.certification.outputs import Outputs

# The values of the model for all rows that are worked on at once, which bounds the memory.
_VALUES_AT_ONCE = 2**22
_MOST_ROWS = 512
# The search aims this much higher than is asked, since the proof takes rounding off.
_FOR_ROUNDING = 1.03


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
    """A model as steps through which a bound on a margin can be carried back.

    Args:
        outputs: The model.
        worst_case: As in `Outputs`.
        curvature: The same model split at its smooth head, if it has one.
    """

    def __init__(self, outputs: Outputs, worst_case: bool, curvature: Curvature | None = None):
        self.top: Top = PlainTop()
        if curvature is not None:
            self.top = SmoothTop(curvature.head, curvature.rounding)
            outputs = curvature.body
        self.program = Program(outputs.walk, worst_case)
        self._rows_at_once = int(np.clip(_VALUES_AT_ONCE // self.program.size, 1, _MOST_ROWS))

    def radii(self, margins: Margins, enough: np.ndarray, box: Box | None = None) -> np.ndarray:
        """Return for each margin a radius within which it stays above 0, as the model computes it.

        The search for a row ends once its radius is above `enough`. Where it fails, that is 0.
        """
        radii = np.zeros(len(enough))
        for start in range(0, len(enough), self._rows_at_once):
            rows = np.arange(start, min(start + self._rows_at_once, len(enough)))
            radii[rows], is_finished = self._radii(
                rows_of(margins, rows), _FOR_ROUNDING * enough[rows], box
            )
            # The search knows nothing of rounding, so it may have stopped too soon.
            again = rows[~is_finished & (radii[rows] <= enough[rows])]
            if len(again):
                longer, _ = self._radii(rows_of(margins, again), np.full(len(again), np.inf), box)
                radii[again] = np.maximum(radii[again], longer)
        return radii

    def _radii(
        self, margins: Margins, enough: np.ndarray, box: Box | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the radii, and whether each search ran to its end."""
        inputs = margins.inputs.reshape(len(enough), -1).astype("float64")
        goals = self.top.goals(margins.weights.astype("float64"), margins.thresholds[:, None])
        room = None
        if box is not None:
            room = Room(box.low.ravel() - inputs, box.high.ravel() - inputs)
        free, is_finished = search(self.program, self.top, inputs, goals, room, enough)
        return proved_radii(self.program, self.top, inputs, goals, free, room), is_finished
