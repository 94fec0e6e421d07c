"""KerasTuner oracles that survive a killed process, their own or a worker's."""

import collections
import itertools
import math
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import keras_tuner
from keras_tuner.engine.trial import Trial

from keras_lipconv.utils import files

# A worker shows that it is alive by asking for a trial under this prefix.
HEARTBEAT = "alive:"
LEASE_SECONDS = 60.0
# A trial that keeps taking its process down, say by using up the memory, counts as failed.
MAX_INTERRUPTIONS = 3


class Durable(keras_tuner.Oracle):
    """Keeps the whole search in one atomic file, and hands a lost worker's trial to another.

    KerasTuner's own files are written one by one and in place, so a kill can tear them.
    """

    def attach(self, path: Path, on_trial_end: Callable[[Trial], None] | None = None) -> None:
        """Store the search at `path`, and go on from what is there."""
        self._path, self._on_trial_end = path, on_trial_end
        self._last_seen: dict[str, float] = {}
        self._interruptions: collections.Counter[str] = collections.Counter()
        self.verbose, self.is_exhausted = 0, False
        self._waiting: list[str] = []  # Interrupted trials, to be run again.
        if not path.exists():
            return
        stored = files.read_json(path)
        self.trials = {state["trial_id"]: Trial.from_state(state) for state in stored["trials"]}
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
        files.write_json(self._path, state)

    @keras_tuner.synchronized
    def create_trial(self, tuner_id: str) -> Trial:
        self._last_seen[tuner_id.removeprefix(HEARTBEAT)] = time.monotonic()
        if tuner_id.startswith(HEARTBEAT):
            return Trial(self.get_space(), status="IDLE")
        if self._waiting and tuner_id not in self.ongoing_trials:
            self.tuner_ids.add(tuner_id)
            self.ongoing_trials[tuner_id] = self.trials[self._waiting.pop()]
            self.save()
        trial = super().create_trial(tuner_id)  # It gives a tuner its ongoing trial.
        if trial.status == "STOPPED" and self.ongoing_trials:
            # Wait in reserve, in case one of the other workers dies.
            self.tuner_ids.add(tuner_id)
            trial.status = "IDLE"
        self.is_exhausted |= trial.status == "STOPPED"
        return trial

    @keras_tuner.synchronized
    def end_trial(self, trial: Trial) -> None:
        # A worker that was given up for lost may still report.
        if any(ongoing.trial_id == trial.trial_id for ongoing in self.ongoing_trials.values()):
            super().end_trial(trial)
            if self._on_trial_end:
                self._on_trial_end(self.trials[trial.trial_id])

    @keras_tuner.synchronized
    def release(self, tuner_id: str) -> None:
        """Give up on a worker, and queue its trial again."""
        self.tuner_ids.discard(tuner_id)
        if trial := self.ongoing_trials.pop(tuner_id, None):
            self._interrupt(trial)
            self.save()

    @keras_tuner.synchronized
    def release_silent(self) -> None:
        """Release every worker that has not been heard for `LEASE_SECONDS`."""
        for tuner_id in list(self.tuner_ids):
            if time.monotonic() - self._last_seen[tuner_id] > LEASE_SECONDS:
                self.release(tuner_id)

    def _interrupt(self, trial: Trial) -> None:
        trial.metrics = Trial(trial.hyperparameters).metrics
        self._interruptions[trial.trial_id] += 1
        if self._interruptions[trial.trial_id] <= MAX_INTERRUPTIONS:
            self._waiting.append(trial.trial_id)
        else:
            trial.status, trial.message = (
                "FAILED",
                "Its process kept dying, perhaps for lack of memory.",
            )


def _finite(state: dict[str, Any]) -> dict[str, Any]:
    """Drop a failed trial's NaN, which JSON cannot hold."""
    values = [
        v
        for m in state["metrics"]["metrics"].values()
        for o in m["observations"]
        for v in o["value"]
    ]
    if all(map(math.isfinite, values)):
        return state
    return {**state, "metrics": {"metrics": {}}, "score": None}


class RandomOracle(Durable, keras_tuner.oracles.RandomSearchOracle):
    """Random search."""


class BayesianOracle(Durable, keras_tuner.oracles.BayesianOptimizationOracle):
    """Bayesian optimisation."""


class HyperbandOracle(Durable, keras_tuner.oracles.HyperbandOracle):
    """Hyperband."""


class GridOracle(Durable):
    """Grid search. Trial n is the n-th point, so unlike KerasTuner's own it can resume."""

    def populate_space(self, trial_id: str) -> dict[str, Any]:
        points = self._points(self.hyperparameters.space, {})
        values = next(itertools.islice(points, len(self.trials), None), None)
        return {"status": "STOPPED" if values is None else "RUNNING", "values": values}

    def _points(self, space: list[Any], chosen: dict[str, Any]) -> Iterator[dict[str, Any]]:
        if not space:
            yield chosen
        elif not all(condition.is_active(chosen) for condition in space[0].conditions):
            yield from self._points(space[1:], chosen)
        else:
            for value in space[0].values:
                yield from self._points(space[1:], {**chosen, space[0].name: value})
