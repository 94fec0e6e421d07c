"""The step for a function of which only a Lipschitz bound is known."""

from collections.abc import Callable

import numpy as np

from keras_lipconv.certification.local.steps.base import Bend, Floor, Rows, Worst, dot


class Opaque(Bend):
    """Any function with this bound. It turns all the slope into curvature."""

    def __init__(self, function: Callable[[Rows], Rows], bound: float):
        self._function = function
        self.bound = float(bound)

    def value(self, x: Rows) -> Rows:
        return self._function(x).astype(x.dtype)

    def back(self, x: Rows, floor: Floor, added: Rows) -> tuple[Rows, Rows, Worst]:
        change = floor.slope * (-self.bound / added)
        spent = dot(change, change)
        return np.zeros_like(x), -added * spent / 2, Worst(spent, self.bound * change)

    def shift(self, x: Rows, floor: Floor, added: Rows) -> Rows:
        square = self.bound * self.bound
        return floor.slope * (-square / (floor.curvature * square + added))
