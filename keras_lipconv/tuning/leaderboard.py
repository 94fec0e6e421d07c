"""A search's trials as plain rows, best first."""

import dataclasses

import keras_tuner
from keras_tuner.engine.trial import Trial

from keras_lipconv.tuning import stepwise
from keras_lipconv.tuning.objectives import PREFIXES, merit
from keras_lipconv.tuning.points import Point

_CERTIFIED = PREFIXES["certified"]


@dataclasses.dataclass(frozen=True)
class TrialResult:
    """One trial. The figures are on the validation split, and `None` if the trial failed.

    Attributes:
        epochs: The last epoch that it was to train.
        score: Its value of the objective.
        weights: Of its model. Only a search over rank or with a budget has this and `latency`.
        latency: The milliseconds in which its inference model predicts 32 samples.
        figure: What `accuracy` and its certified twin hold: for masks `mean_iou`, and for
            regression `r2`.
        objective: The name of the score, if that is neither of those two.
    """

    trial_id: str
    values: Point
    epochs: int
    score: float | None
    accuracy: float | None
    certified_accuracy: float | None
    lipschitz_bound: float | None
    failure: str | None
    weights: int | None = None
    latency: float | None = None
    figure: str = "accuracy"
    objective: str | None = None

    @classmethod
    def of(cls, trial: Trial, objective: keras_tuner.Objective, epochs: int) -> "TrialResult":
        """Read a KerasTuner trial of a search whose full trials have these epochs."""
        given = trial.hyperparameters.values
        values = {hp.name: given[hp.name] for hp in trial.hyperparameters.space if hp.name in given}
        epochs = given.get("tuner/epochs") or given.get(stepwise.SHORT) or epochs
        if trial.status != "COMPLETED":
            message = trial.message or "It did not finish."
            failure = message.strip().splitlines()[-1]
            return cls(trial.trial_id, values, epochs, None, None, None, None, failure)
        certified = next(name for name in trial.metrics.metrics if name.startswith(_CERTIFIED))
        figure = certified.removeprefix(_CERTIFIED)
        is_usual = objective.name in (certified, f"val_{figure}")
        return cls(
            trial.trial_id,
            values,
            epochs,
            score=float(trial.score),
            accuracy=float(trial.metrics.get_last_value(f"val_{figure}")),
            certified_accuracy=float(trial.metrics.get_last_value(certified)),
            lipschitz_bound=float(trial.metrics.get_last_value("lipschitz_bound")),
            failure=None,
            figure=figure,
            objective=None if is_usual else objective.name,
        )


def leaderboard(oracle: keras_tuner.Oracle, epochs: int) -> list[TrialResult]:
    """Return every trial, best first by score and then by clean accuracy, and the failed ones last.

    The longest trials come first, since a short one may lead by luck.
    """

    def standing(result: TrialResult) -> tuple[bool, int, float, float]:
        score = merit(result.score or 0, oracle.objective)
        return not result.failure, result.epochs, score, result.accuracy or 0

    results = [TrialResult.of(trial, oracle.objective, epochs) for trial in oracle.trials.values()]
    return sorted(results, key=standing, reverse=True)


def pareto_front(results: list[TrialResult]) -> list[TrialResult]:
    """Return the trials that no other beats on both clean and certified accuracy."""
    done = [result for result in results if not result.failure]
    front = []
    for result in done:
        if not any(_beats(other, result) for other in done):
            front.append(result)
    return sorted(front, key=_accuracies)


def _accuracies(result: TrialResult) -> tuple[float, float]:
    return result.accuracy or 0, result.certified_accuracy or 0


def _beats(result: TrialResult, other: TrialResult) -> bool:
    own = _accuracies(result)
    theirs = _accuracies(other)
    return own != theirs and own[0] >= theirs[0] and own[1] >= theirs[1]
