"""A bracket of Hyperband: many short trials, of which the best third go on, round after round."""

import dataclasses
import math
from collections.abc import Callable, Mapping

import keras_tuner
from keras_tuner.engine.trial import Trial

from keras_lipconv.tuning.objectives import merit
from keras_lipconv.tuning.points import Point

FACTOR = 3


@dataclasses.dataclass
class Bracket:
    """By round: how many trials it is to have, their last epoch, and those that it has had."""

    sizes: list[int]
    epochs: list[int]
    trials: list[list[str]]

    @classmethod
    def planned(cls, number: int, budget: int, epochs: int) -> "Bracket":
        """Return Hyperband's bracket of this number, cut down to at most `budget` trials."""
        most_rounds = 1
        while FACTOR**most_rounds <= epochs:
            most_rounds += 1
        rounds = most_rounds - number % most_rounds
        first = math.ceil(most_rounds / rounds * FACTOR ** (rounds - 1))
        while True:
            sizes = [math.ceil(first / FACTOR**index) for index in range(rounds)]
            if rounds > 1 and sizes[-2] == 1:  # A round with nothing to choose from.
                rounds -= 1
            elif sum(sizes) > budget:
                first -= 1
            else:
                ends = [math.ceil(epochs / FACTOR**left) for left in reversed(range(rounds))]
                return cls(sizes, ends, [[] for _ in sizes])

    @property
    def left(self) -> int:
        """How many trials it has yet to start."""
        return sum(self.sizes) - sum(map(len, self.trials))

    def next(
        self,
        trial_id: str,
        trials: Mapping[str, Trial],
        draw: Callable[[], Point | None],
        objective: keras_tuner.Objective,
    ) -> Point | None:
        """Return the values of its next trial, or `None` if it is done or must wait for a round."""
        for index, started in enumerate(self.trials):
            if len(started) >= self.sizes[index]:
                continue
            if index == 0:
                values = draw()
                first_epoch = 0
            else:
                before = [trials[name] for name in self.trials[index - 1]]
                if any(trial.status == "RUNNING" for trial in before):
                    return None
                values = _promotion(before, len(started), objective)
                first_epoch = self.epochs[index - 1]
            if values is None:  # The space is used up, or too many trials have failed.
                self.sizes[index] = len(started)
                continue
            started.append(trial_id)
            return {
                **values,
                "tuner/initial_epoch": first_epoch,
                "tuner/epochs": self.epochs[index],
                "tuner/round": index,
            }
        return None


def _promotion(
    round_before: list[Trial], place: int, objective: keras_tuner.Objective
) -> Point | None:
    """Return the values that go on from the trial in this place, where 0 is the best."""
    completed = [trial for trial in round_before if trial.status == "COMPLETED"]
    if place >= len(completed):
        return None
    trial = sorted(completed, key=lambda trial: -merit(trial.score, objective))[place]
    return {**trial.hyperparameters.values, "tuner/trial_id": trial.trial_id}
