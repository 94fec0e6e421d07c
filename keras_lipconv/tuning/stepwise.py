"""The stepwise tuner's choices: short trials near the best so far, and then that one in full.

A recipe's defaults are good, so most random points are worse than they are. One change at a time,
from the same seed, also shows what each change is worth.
"""

import math
from collections.abc import Iterator, Sequence

from keras_tuner.engine.hyperparameters import HyperParameter
from keras_tuner.engine.trial import Trial

from keras_lipconv.tuning import points
from keras_lipconv.tuning.points import Point

# The hyperparameter that holds the epochs of a short trial, which has a whole schedule of its own.
SHORT = "tuner/short_epochs"
# The defaults, two changes to choose from, and the better of those in full.
FEWEST_TO_SCREEN = 4
_SHORT_SHARE = 1 / 5
# These matter most, and their trials need no new tracing.
_FIRST = ("train_radius", "learning_rate")


def short_epochs(epochs: int) -> int:
    """Return the length of a short trial."""
    return math.ceil(epochs * _SHORT_SHARE)


def mean_epochs(epochs: int, trials: int) -> int:
    """Return about how many epochs each of so many trials has, on average."""
    if trials <= FEWEST_TO_SCREEN:
        return epochs
    return round((2 * epochs + (trials - 2) * short_epochs(epochs)) / trials)


def least_screening(full_seconds: float) -> float:
    """Return about how long the fewest short trials take that are worth starting."""
    return (FEWEST_TO_SCREEN - 1) * _SHORT_SHARE * full_seconds


def is_short(trial: Trial) -> bool:
    """Whether a trial only screens its values."""
    return SHORT in trial.hyperparameters.values


def neighbours(space: list[HyperParameter], best: Point, tried: Sequence[Point]) -> Iterator[Point]:
    """Yield the untried points that differ from `best` in one value, new values first."""
    active = [hp for hp in space if hp.name in best]
    in_order = [hp for name in _FIRST for hp in active if hp.name == name]
    in_order += [hp for hp in active if hp.name not in _FIRST]
    changes = []
    for hp in in_order:
        changes += [(hp.name, value) for value in _values_to_try(hp)]
    seen = {change for point in tried for change in point.items()}
    for name, value in sorted(changes, key=lambda change: change in seen):
        point = points.active(space, {**best, name: value})
        if point not in tried:
            yield point


def _values_to_try(hp: HyperParameter) -> list[object]:
    """Return a choice's values, or a range's middle, quartiles and ends, in that order."""
    if not hasattr(hp, "min_value"):
        return list(hp.values)
    return [hp.prob_to_value(share) for share in (0.5, 0.25, 0.75, 0.999, 0.0)]
