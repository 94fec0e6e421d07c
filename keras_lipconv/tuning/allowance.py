"""The time that a search may take, and how much of it its trials have used."""

import dataclasses
import math
import time

from keras_lipconv.utils.aliases import Config

# If the winner is trained again for the rest of the time, the trials get this share.
TRIALS_SHARE = 1 / 3
# The share of a long run that its steps take. The rest is tracing and checkpoints.
STEPS_SHARE = 0.95


def now() -> float:
    """Return the seconds on the clock by which a search keeps to its time."""
    return time.monotonic()


@dataclasses.dataclass
class Allowance:
    """It counts up to the end of the last trial, so a search that is resumed decides the same.

    Attributes:
        seconds: What the trials may take together.
        spent: What they have taken, over all calls.
        by_trial: The seconds of each trial that has ended.
    """

    seconds: float = math.inf
    spent: float = 0.0
    by_trial: dict[str, float] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        self._counted_until = now()
        self._starts: dict[str, float] = {}

    def begin(self, trial_id: str) -> None:
        """Note that a trial starts."""
        self._starts[trial_id] = now()

    def end(self, trial_id: str) -> None:
        """Note that it has ended."""
        moment = now()
        self.by_trial[trial_id] = moment - self._starts.pop(trial_id)
        self.spent += moment - self._counted_until
        self._counted_until = moment

    def usual(self, trial_ids: list[str]) -> float:
        """Return the mean seconds of those of these trials that have ended, or 0."""
        known = [self.by_trial[name] for name in trial_ids if name in self.by_trial]
        return sum(known) / max(len(known), 1)

    def has(self, seconds: float) -> bool:
        """Whether so much is left."""
        return self.spent + seconds <= self.seconds

    def state(self) -> Config:
        """Return what is stored of it."""
        return {"spent": self.spent, "by_trial": self.by_trial}
