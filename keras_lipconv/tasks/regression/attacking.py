"""Attacks on numbers: away from their targets, and against both ends of an interval."""

import keras
import numpy as np
from keras import ops

from keras_lipconv.certification.certificates.intervals import Spread
from keras_lipconv.certification.outputs import Prepared
from keras_lipconv.data import ImageData, Split
from keras_lipconv.data.images import units
from keras_lipconv.models.preparation import Preparation
from keras_lipconv.tasks import pushing
from keras_lipconv.tasks import scores as scored
from keras_lipconv.tasks.pushing import Pusher
from keras_lipconv.tasks.regression import scoring
from keras_lipconv.tasks.regression.scoring import Errors
from keras_lipconv.tasks.robustness import Attack, Robustness
from keras_lipconv.utils import progress
from keras_lipconv.utils.aliases import Tensor


def measure(
    network: keras.Model, data: ImageData, split: Split, attack: Attack, verbose: bool
) -> Robustness:
    """Attack each sample at each radius, and check every interval against what is found."""
    model = Prepared(network)
    attacker = _Attacker(model, split, attack, data.preparation)
    parts = []
    attacked = []
    broken: list[str] = []
    with progress.bar("Attacking", len(split), verbose and progress.is_watched()) as bar:
        for batch in scored.batches_of(split):
            parts.append(scoring.errors_of(model, batch, attack.epsilons))
            squares, is_broken = attacker(batch, parts[-1])
            attacked.append(squares)
            broken += map(batch.name, np.flatnonzero(is_broken).tolist())
            bar.update(len(batch))
    errors = Errors.joined(parts)
    figures = dict(zip(attack.epsilons, map(errors.rmse, np.concatenate(attacked).T), strict=True))
    score = scoring.rmse_score(errors, attack.epsilons)
    return scored.robustness(score, figures, data, len(split), model.bound, attack, broken)


class _Attacker:
    def __init__(
        self, model: Prepared, split: Split, attack: Attack, preparation: Preparation | None
    ):
        self._model = model
        self._attack = attack
        self._bounded = model.for_batch(split.images([0]))
        self._away = Pusher(self._bounded.model, _nearness, attack, preparation)
        self._along = Pusher(self._bounded.model, pushing.weighted_sum, attack, preparation)
        self._random = np.random.default_rng(attack.seed)

    def __call__(self, batch: Split, errors: Errors) -> tuple[np.ndarray, np.ndarray]:
        """Return the largest squared errors found at each radius, and which samples broke."""
        x, targets = batch.arrays()
        values = self._bounded(x)
        worst = errors.clean.sum(1)
        by_radius = []
        is_broken = np.zeros(len(x), bool)
        for row, epsilon in enumerate(self._attack.epsilons.values()):
            radii = units.input_radii(np.array(epsilon), batch.stretches)
            spread = Spread.of(self._bounded, x, values, radii)
            for found in self._points(x, radii, targets.reshape(values.shape)):
                squares = scoring.errors_of(self._model, batch, {"": 0.0}, found).clean.sum(1)
                is_false = ~spread.holds(self._bounded(found))
                is_false |= squares > errors.worst_together[:, row]
                is_broken |= is_false & (pushing.distances(found, x) <= radii)
                worst = np.maximum(worst, squares)
            by_radius.append(worst)
        return np.stack(by_radius, 1), is_broken

    def _points(self, x: np.ndarray, radii: np.ndarray, targets: np.ndarray) -> list[np.ndarray]:
        """The first run goes for the error. The others push an output down, and then up."""
        points = [self._away(x, radii, targets)]
        for run in range(1, self._attack.restarts):
            weights = np.zeros(targets.shape).reshape(len(x), -1)
            chosen = self._random.integers(weights.shape[1], size=len(x))
            weights[np.arange(len(x)), chosen] = 1 if run % 2 else -1
            points.append(self._along(x, radii, weights.reshape(targets.shape)))
        return points


def _nearness(outputs: Tensor, targets: Tensor) -> Tensor:
    return -pushing.sum_by_sample(ops.square(ops.cast(outputs, targets.dtype) - targets))
