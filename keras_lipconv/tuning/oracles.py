"""KerasTuner oracles that survive a killed process, their own or a worker's."""

import collections
import dataclasses
import functools
import itertools
import math
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeVar

import keras_tuner
from keras_tuner.engine.trial import Trial

from keras_lipconv.training import migrations
from keras_lipconv.tuning import halving, points, stepwise
from keras_lipconv.tuning.allowance import Allowance
from keras_lipconv.tuning.budget import Budget
from keras_lipconv.tuning.objectives import merit
from keras_lipconv.utils import files
from keras_lipconv.utils.aliases import Config

Result = TypeVar("Result")

# A worker shows that it is alive by asking for a trial under this prefix.
HEARTBEAT = "alive:"
LEASE_SECONDS = 60.0
# In a trial's folder, why it failed. A worker cannot send that to the chief.
FAILURE = "failure.json"
# A trial that keeps taking its process down, say by using up the memory, counts as failed.
MAX_INTERRUPTIONS = 3


def _guarded(method: Callable[..., Result]) -> Callable[..., Result]:
    """Like `keras_tuner.synchronized`, which alone would keep its lock after an error."""

    @keras_tuner.synchronized
    def locked(oracle: "Durable", *args: object, **kwargs: object) -> Result | None:
        if oracle.error:
            return None
        try:
            return method(oracle, *args, **kwargs)
        except BaseException as error:
            oracle.error = error
            return None

    @functools.wraps(method)
    def call(oracle: "Durable", *args: object, **kwargs: object) -> Result:
        result = locked(oracle, *args, **kwargs)
        if oracle.error and oracle.is_served:  # Workers wait until the chief has ended them.
            return Trial(oracle.get_space(), status="IDLE")
        oracle.raise_any_error()
        return result

    return call


class Durable(keras_tuner.Oracle):
    """Keeps the whole search in one atomic file, and hands a lost worker's trial to another.

    KerasTuner's own files are written one by one and in place, so a kill can tear them. The first
    trial has the default of every hyperparameter, and trains for all the epochs.

    Attributes:
        error: What ended the search, such as a full disk.
        is_served: Whether calls come from workers, so that only the chief should raise that.
        budget: If there is one, no point beyond it is offered.
        allowance: No trial after the first starts if it is not expected to end within that time.
    """

    error: BaseException | None = None
    is_served = False
    budget: Budget | None = None

    def raise_any_error(self) -> None:
        """Raise what ended the search, if anything has."""
        if self.error:
            raise self.error

    def attach(
        self,
        path: Path,
        on_trial_end: Callable[[Trial], None] | None = None,
        seconds: float = math.inf,
    ) -> None:
        """Store the search at `path`, and go on from what is there."""
        self._path = path
        self._on_trial_end = on_trial_end
        self._last_seen: dict[str, float] = {}
        self._interruptions: collections.Counter[str] = collections.Counter()
        self.verbose = 0
        self.is_exhausted = False
        self._waiting: list[str] = []  # Interrupted trials, to be run again.
        self.allowance = Allowance(seconds)
        if not path.exists():
            return
        stored = migrations.search_state(path)
        self.trials = {state["trial_id"]: Trial.from_state(state) for state in stored["trials"]}
        self.allowance = Allowance(seconds, **stored["time"])
        self._interruptions.update(stored["interruptions"])
        self.set_state({**stored["oracle"], "ongoing_trials": {}, "retry_queue": []})
        self._waiting = list(stored["oracle"]["retry_queue"])
        for trial in self.trials.values():
            if trial.status == "RUNNING" and trial.trial_id not in self._waiting:
                self._interrupt(trial)

    def save(self) -> None:
        trials = [_finite(trial.get_state()) for trial in self.trials.values()]
        oracle = {**self.get_state(), "retry_queue": self._waiting}
        state = {"oracle": oracle, "trials": trials, "interruptions": self._interruptions}
        files.write_json(self._path, {**state, "time": self.allowance.state()})

    def populate_space(self, trial_id: str) -> Config:
        defaults = points.active(self.hyperparameters.space, {})
        if not self.trials and (not self.budget or self.budget.allows(defaults)):
            return {"status": "RUNNING", "values": defaults}
        values = self._next(trial_id) if self._has_time() else None
        return {"status": "STOPPED" if values is None else "RUNNING", "values": values}

    def _next(self, trial_id: str) -> points.Point | None:
        """Return the values of the next trial, or `None` if there is none to start now."""
        raise NotImplementedError

    def _has_time(self) -> bool:
        return self.allowance.has(self.allowance.usual(list(self.trials)))

    @_guarded
    def create_trial(self, tuner_id: str) -> Trial:
        self._last_seen[tuner_id.removeprefix(HEARTBEAT)] = time.monotonic()
        if tuner_id.startswith(HEARTBEAT):
            return Trial(self.get_space(), status="IDLE")
        if self._waiting and tuner_id not in self.ongoing_trials:
            self.tuner_ids.add(tuner_id)
            self.ongoing_trials[tuner_id] = self.trials[self._waiting.pop()]
            self.save()
        trial = super().create_trial(tuner_id)  # It gives a tuner its ongoing trial.
        if trial.status == "RUNNING":
            self.allowance.begin(trial.trial_id)
        if trial.status == "STOPPED" and self.ongoing_trials:
            # Wait in reserve, in case one of the other workers dies.
            self.tuner_ids.add(tuner_id)
            trial.status = "IDLE"
        if trial.status == "STOPPED":
            self.is_exhausted = True
        return trial

    @_guarded
    def update_trial(self, trial_id: str, metrics: dict[str, float], step: int = 0) -> Trial:
        return super().update_trial(trial_id, metrics, step)

    @_guarded
    def end_trial(self, trial: Trial) -> None:
        # A worker that was given up for lost may still report.
        if any(ongoing.trial_id == trial.trial_id for ongoing in self.ongoing_trials.values()):
            reason = Path(self._path.parent, f"trial_{trial.trial_id}", FAILURE)
            if not trial.message and reason.exists():
                trial.message = files.read_json(reason)["message"]
            self.allowance.end(trial.trial_id)
            super().end_trial(trial)
            if self._on_trial_end:
                self._on_trial_end(self.trials[trial.trial_id])

    @_guarded
    def release(self, tuner_id: str) -> None:
        """Give up on a worker, and queue its trial again."""
        self.tuner_ids.discard(tuner_id)
        if tuner_id in self.ongoing_trials:
            self._interrupt(self.ongoing_trials.pop(tuner_id))
            self.save()

    @_guarded
    def release_silent(self) -> None:
        """Release every worker that has not been heard for `LEASE_SECONDS`."""
        for tuner_id in list(self.tuner_ids):
            if time.monotonic() - self._last_seen[tuner_id] > LEASE_SECONDS:
                self.release(tuner_id)

    def _untried(self, near: points.Point | None = None) -> points.Point | None:
        return points.untried(self, near, self.budget)

    def _points(self, trials: Iterable[Trial]) -> list[points.Point]:
        space = self.hyperparameters.space
        return [points.active(space, trial.hyperparameters.values) for trial in trials]

    def _interrupt(self, trial: Trial) -> None:
        trial.metrics = Trial(trial.hyperparameters).metrics
        self._interruptions[trial.trial_id] += 1
        if self._interruptions[trial.trial_id] <= MAX_INTERRUPTIONS:
            self._waiting.append(trial.trial_id)
        else:
            trial.status = "FAILED"
            trial.message = "Its process kept dying, perhaps for lack of memory."


def _finite(state: Config) -> Config:
    """Drop a failed trial's NaN, which JSON cannot hold."""
    values = []
    for metric in state["metrics"]["metrics"].values():
        for observation in metric["observations"]:
            values += observation["value"]
    if all(map(math.isfinite, values)):
        return state
    return {**state, "metrics": {"metrics": {}}, "score": None}


class RandomOracle(Durable, keras_tuner.oracles.RandomSearchOracle):
    """Random search. It goes by the trials' values, not their hashes, to repeat no point."""

    def _next(self, trial_id: str) -> points.Point | None:
        guess = keras_tuner.oracles.RandomSearchOracle.populate_space(self, trial_id)
        return self._untried(guess["values"])


class BayesianOracle(Durable, keras_tuner.oracles.BayesianOptimizationOracle):
    """Bayesian optimisation. Where its best guess has been tried, it takes a point near that."""

    def _next(self, trial_id: str) -> points.Point | None:
        guess = keras_tuner.oracles.BayesianOptimizationOracle.populate_space(self, trial_id)
        return self._untried(guess["values"])


class HyperbandOracle(Durable):
    """Hyperband, with brackets that are cut to fit `max_trials` and each end at `max_epochs`."""

    def __init__(self, max_epochs: int, **options: object):
        super().__init__(**options)
        self.max_epochs = max_epochs
        self._brackets: list[halving.Bracket] = []

    def get_state(self) -> Config:
        return {**super().get_state(), "plan": list(map(dataclasses.asdict, self._brackets))}

    def set_state(self, state: Config) -> None:
        super().set_state(state)
        self._brackets = [halving.Bracket(**bracket) for bracket in state["plan"]]

    def _next(self, trial_id: str) -> points.Point | None:
        for number in itertools.count():
            if number == len(self._brackets):
                promised = sum(bracket.left for bracket in self._brackets)
                left = self.max_trials - len(self.trials) - promised
                if left <= 0 or self._untried() is None:
                    break
                self._brackets.append(halving.Bracket.planned(number, left, self.max_epochs))
            bracket = self._brackets[number]
            values = bracket.next(trial_id, self.trials, self._untried, self.objective)
            if values:
                return {**values, "tuner/bracket": len(bracket.sizes) - 1}
        return None


class GridOracle(Durable):
    """Grid search. It takes the first point that is untried, so unlike KerasTuner's it resumes."""

    def _next(self, trial_id: str) -> points.Point | None:
        tried = self._points(self.trials.values())
        grid = points.grid(self.hyperparameters.space, self.budget)
        return next((point for point in grid if point not in tried), None)


class StepwiseOracle(Durable):
    """Changes one value of the best trial at a time, in short trials, and ends with a full one.

    Without `shortens`, or if short trials would save nothing, all are full.
    """

    def __init__(self, max_epochs: int, shortens: bool, **options: object):
        super().__init__(**options)
        self._short_epochs = stepwise.short_epochs(max_epochs)
        self._can_shorten = shortens and self._short_epochs < max_epochs

    def _has_time(self) -> bool:
        """Once there are short trials, time has been kept for the last, full one."""
        return bool(self._of_length(short=True)) or super()._has_time()

    def _next(self, trial_id: str) -> points.Point | None:
        full = self._of_length(short=False)
        short = self._of_length(short=True)
        left = self.max_trials - len(self.trials)
        if short:
            change = self._change(short) if left > 1 and self._has_time_to_screen() else None
            if change is None:
                return self._finalist()
            return {**change, stepwise.SHORT: self._short_epochs}
        change = self._change(full)
        if change is None or not full or not self._can_shorten:
            return change
        if left < stepwise.FEWEST_TO_SCREEN or not self._has_time_to_screen():
            return change
        # Short trials compare only with each other.
        return {**self._best_first(full)[0], stepwise.SHORT: self._short_epochs}

    def _of_length(self, short: bool) -> list[Trial]:
        return [trial for trial in self.trials.values() if stepwise.is_short(trial) == short]

    def _has_time_to_screen(self) -> bool:
        full = [trial.trial_id for trial in self._of_length(short=False)]
        short = [trial.trial_id for trial in self._of_length(short=True)]
        last = self.allowance.usual(full)
        if short:
            return self.allowance.has(last + self.allowance.usual(short))
        return self.allowance.has(last + stepwise.least_screening(last))

    def _best_first(self, trials: list[Trial]) -> list[points.Point]:
        """Return their points. Trials without a score come last, and a tie goes to the earlier."""

        def standing(trial: Trial) -> float:
            if trial.status != "COMPLETED":
                return -math.inf
            return merit(trial.score, self.objective)

        return self._points(sorted(trials, key=standing, reverse=True))

    def _change(self, rivals: list[Trial]) -> points.Point | None:
        """Return an untried point, as near to the best of these trials as there is one."""
        space = self.hyperparameters.space
        if not rivals:  # The defaults are beyond the budget.
            return self._untried(points.active(space, {}))
        best = self._best_first(rivals)[0]
        for point in stepwise.neighbours(space, best, self._points(self.trials.values())):
            if not self.budget or self.budget.allows(point):
                return point
        return self._untried(best)

    def _finalist(self) -> points.Point | None:
        """Return the best point that has had only a short trial, once all of those have ended."""
        *_, latest = self.trials.values()
        short = self._of_length(short=True)
        if not stepwise.is_short(latest) or any(trial.status == "RUNNING" for trial in short):
            return None
        in_full = self._points(self._of_length(short=False))
        scored = [trial for trial in short if trial.status == "COMPLETED"]
        return next((point for point in self._best_first(scored) if point not in in_full), None)
