"""A search's trials as plain rows, best first."""

import dataclasses
from typing import Any


@dataclasses.dataclass(frozen=True)
class TrialResult:
    """One trial. The figures are on the validation split, and `None` if the trial failed.

    Attributes:
        weights: Of its model. Only a search over rank has this and `latency`.
        latency: The milliseconds in which its inference model predicts 32 samples.
    """

    trial_id: str
    values: dict[str, Any]
    epochs: int | None
    score: float | None
    accuracy: float | None
    certified_accuracy: float | None
    lipschitz_bound: float | None
    failure: str | None
    weights: int | None = None
    latency: float | None = None

    @classmethod
    def of(cls, trial: Any) -> "TrialResult":
        """Read a KerasTuner trial."""
        given = trial.hyperparameters.values
        values = {hp.name: given[hp.name] for hp in trial.hyperparameters.space if hp.name in given}
        about = trial.trial_id, values, given.get("tuner/epochs")
        if trial.status != "COMPLETED":
            failure = (trial.message or "It did not finish.").strip().splitlines()[-1]
            return cls(*about, None, None, None, None, failure)
        names = ("val_accuracy", "val_certified_accuracy", "lipschitz_bound")
        accuracy, certified, bound = (float(trial.metrics.get_last_value(name)) for name in names)
        return cls(*about, float(trial.score), accuracy, certified, bound, None)


def leaderboard(oracle: Any) -> list[TrialResult]:
    """Return every trial, by falling score and then clean accuracy, with the failed ones last.

    Hyperband's longest trials come first, since a short one may lead by luck.
    """
    results = [TrialResult.of(trial) for trial in oracle.trials.values()]
    return sorted(
        results,
        key=lambda r: (
            bool(r.failure),
            *(-(value or 0) for value in (r.epochs, r.score, r.accuracy)),
        ),
    )


def pareto_front(results: list[TrialResult]) -> list[TrialResult]:
    """Return the trials that no other beats on both clean and certified accuracy."""
    points = {
        r.trial_id: (r.accuracy or 0, r.certified_accuracy or 0) for r in results if not r.failure
    }

    def beaten(own: tuple[float, float]) -> bool:
        return any(
            other != own and other[0] >= own[0] and other[1] >= own[1] for other in points.values()
        )

    front = [r for r in results if r.trial_id in points and not beaten(points[r.trial_id])]
    return sorted(front, key=lambda result: points[result.trial_id])
