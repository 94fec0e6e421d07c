"""A search's budget of weights: how many a point's model has, and which points fit."""

import math
from collections.abc import Callable

import keras_tuner
from keras_tuner.engine.hyperparameters import Float, HyperParameter, Int

from keras_lipconv.models.options import OptionValue
from keras_lipconv.tuning import points
from keras_lipconv.tuning.points import Point

CountWeights = Callable[[keras_tuner.HyperParameters], int]


class Budget:
    """Counts weights by building models, so it holds for any family and any `build(hp)`.

    Args:
        max_weights: A count, or up to 1 a share of the largest model in the space.
        hyperparameters: The space, as far as it is known.
        count_weights: Builds the model of some hyperparameters, and counts its weights.

    Attributes:
        limit: The most weights that a trial may have.
        smallest: The point with the fewest, with a value for inactive hyperparameters too.

    Raises:
        ValueError: Even that point has too many.
    """

    def __init__(
        self,
        max_weights: float,
        hyperparameters: keras_tuner.HyperParameters,
        count_weights: CountWeights,
    ):
        self._known = hyperparameters.copy()
        self._count_weights = count_weights
        self._counts: dict[frozenset, float] = {}
        whole = 1.0
        if max_weights <= 1:
            whole = self.weights(self._extreme(largest=True))
        self.limit = math.floor(max_weights * whole)
        self.smallest = self._extreme(largest=False)
        least = self.weights(self.smallest)
        if least > self.limit:
            share = ""
            if max_weights <= 1:
                share = f", a share of {math.ceil(1000 * least / whole) / 1000:g}"
            raise ValueError(
                f"`max_weights` asks for {self.limit:,}, but the smallest model of this search has "
                f"{least:,.0f}{share}. Allow that many, or search lower ranks or widths."
            )

    def weights(self, point: Point) -> float:
        """Return how many weights the point's model has, or NaN if there is no such model."""
        values = points.active(self._known.space, point) | self._undeclared(point)
        key = frozenset(values.items())
        if key not in self._counts:
            hp = keras_tuner.HyperParameters()
            hp.values.update(values)
            try:
                self._counts[key] = self._count_weights(hp)
            except ValueError:
                self._counts[key] = math.nan
            self._known.merge(hp, overwrite=False)  # A `build(hp)` may declare more as it goes.
        return self._counts[key]

    def _undeclared(self, point: Point) -> Point:
        names = {hp.name for hp in self._known.space}
        return {name: value for name, value in point.items() if name not in names}

    def allows(self, chosen: Point) -> bool:
        """Whether these values fit, if the others are those of the smallest model."""
        return self.weights(self.smallest | chosen) <= self.limit

    def _extreme(self, largest: bool) -> Point:
        """Change one value at a time, for as long as that makes the model smaller, or larger."""
        sign = -1 if largest else 1
        guess = {hp.name: _guess(hp, largest) for hp in self._known.space}
        best = {} if math.isnan(self.weights(guess)) else guess
        while True:
            before = best
            for hp in list(self._known.space):
                if hp.name in best and _is_a_rank(hp):  # The guess is right, and builds are slow.
                    continue
                for value in _ends(hp):
                    other = best | {hp.name: value}
                    if sign * self.weights(other) < sign * self.weights(best):
                        best = other
            if best is before:
                return best


def _ends(hp: HyperParameter) -> list[OptionValue]:
    """Return the values at which a model may be smallest or largest."""
    if isinstance(hp, Int | Float) and hp.step is None:
        return [hp.min_value, hp.max_value]
    values = list(hp.values)
    if any(isinstance(value, str) for value in values):
        return values
    values.sort()
    # The second is there since the first may stand for `None`, or be too small to build.
    return [*values[:2], values[-1]]


def _is_a_rank(hp: HyperParameter) -> bool:
    """Whether it is a rank that never stands for `None`, so that a model grows with it."""
    return "rank" in hp.name and all(isinstance(end, int | float) and end > 0 for end in _ends(hp))


def _guess(hp: HyperParameter, largest: bool) -> OptionValue:
    """Return where to start: models mostly grow with their numbers."""
    if isinstance(hp.default, str):
        return hp.default
    return _ends(hp)[-1 if largest else 0]
