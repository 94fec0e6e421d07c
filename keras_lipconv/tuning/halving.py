"""A bracket of Hyperband: many short trials, of which the best third go on, round after round."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any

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
        most = 1 + max(n for n in range(epochs) if FACTOR**n <= epochs)
        rounds = most - number % most
        first = math.ceil(most / rounds * FACTOR ** (rounds - 1))
        while True:
            sizes = [math.ceil(first / FACTOR**index) for index in range(rounds)]
            if rounds > 1 and sizes[-2] == 1:  # A round with nothing to choose from.
                rounds -= 1
            elif sum(sizes) > budget:
                first -= 1
            else:
                ends = [math.ceil(epochs / FACTOR**left) for left in range(rounds)][::-1]
                return cls(sizes, ends, [[] for _ in sizes])

    @property
    def left(self) -> int:
        """How many trials it has yet to start."""
        return sum(self.sizes) - sum(map(len, self.trials))

    def next(
        self, trial_id: str, trials: Mapping[str, Any], draw: Callable[[], Point | None]
    ) -> Point | None:
        """Return the values of its next trial, or `None` if it is done or must wait for a round."""
        for index, started in enumerate(self.trials):
            if len(started) >= self.sizes[index]:
                continue
            before = [trials[name] for name in self.trials[index - 1]] if index else []
            if any(trial.status == "RUNNING" for trial in before):
                return None
            ranked = sorted((t for t in before if t.status == "COMPLETED"), key=lambda t: -t.score)
            best = next(iter(ranked[len(started) :]), None)
            values = best and {**best.hyperparameters.values, "tuner/trial_id": best.trial_id}
            values = values if index else draw()
            if values is None:  # The space is used up, or too many trials have failed.
                self.sizes[index] = len(started)
                continue
            started.append(trial_id)
            first = self.epochs[index - 1] if index else 0
            span = {"tuner/initial_epoch": first, "tuner/epochs": self.epochs[index]}
            return {**values, **span, "tuner/round": index}
        return None
