"""Tuners over the durable oracles, in which a diverged or oversized trial just fails."""

import importlib
import math
import os
import time
from collections.abc import Callable
from pathlib import Path

import keras
import keras_tuner
import tensorflow as tf
from keras_tuner.engine.trial import Trial

from keras_lipconv.training.fit import DivergedError
from keras_lipconv.tuning import oracles
from keras_lipconv.tuning.budget import Budget
from keras_lipconv.utils import arguments, files

TUNERS = ("random", "hyperband", "bayesian", "grid")


class SafeTuner(keras_tuner.Tuner):
    """Leaves all state to its oracle, and keeps each trial's history."""

    _last_request = 0.0

    def save(self) -> None:
        """Do nothing: the oracle saves itself after every change."""

    def pre_create_trial(self) -> None:
        # KerasTuner would have an idle worker ask the chief without pause.
        time.sleep(max(self._last_request + 0.5 - time.monotonic(), 0))
        self._last_request = time.monotonic()

    def run_trial(
        self, trial: Trial, *args: object, **kwargs: object
    ) -> list[keras.callbacks.History] | dict[str, float]:
        try:
            histories = super().run_trial(trial, *args, **kwargs)
            self._write_history(trial, histories[0].history)
            return histories
        except OSError as error:  # A full disk would fail every trial to come.
            raise keras_tuner.errors.FatalValueError(str(error)) from error
        except _failures() as error:
            if isinstance(error, DivergedError) or type(error).__name__ == "JaxRuntimeError":
                trial.message = str(error).partition("\n")[0]
            else:
                trial.message = "It ran out of memory."
            return {self.oracle.objective.name: math.nan}

    def on_trial_end(self, trial: Trial) -> None:
        if is_worker() and trial.message:
            reason = Path(self.get_trial_dir(trial.trial_id), oracles.FAILURE)
            files.write_json(reason, {"message": trial.message})
        super().on_trial_end(trial)

    def history(self, trial_id: str) -> list[dict[str, float]]:
        """Return the logs of each epoch of a finished trial, and of the trials it goes on from."""
        return list(files.read_json(self._history_file(trial_id))["epochs"])

    def _history_file(self, trial_id: str) -> Path:
        return Path(self.get_trial_dir(trial_id), "history.json")

    def _write_history(self, trial: Trial, logs: dict[str, list[float]]) -> None:
        epochs = []
        promoted_from = trial.hyperparameters.values.get("tuner/trial_id")
        if promoted_from:
            epochs = self.history(promoted_from)
        for figures in zip(*logs.values(), strict=True):
            epochs.append(dict(zip(logs, map(float, figures), strict=True)))
        files.write_json(self._history_file(trial.trial_id), {"epochs": epochs})


class SafeHyperband(keras_tuner.Hyperband, SafeTuner):
    """Hyperband's promotions, with an oracle that is given and not made."""

    def __init__(self, **options: object):
        SafeTuner.__init__(self, **options)


def _failures() -> tuple[type[Exception], ...]:
    """Return the errors for divergence and for lack of memory, which JAX does not set apart."""
    kinds = [DivergedError, MemoryError, tf.errors.ResourceExhaustedError]
    if keras.backend.backend() == "jax":
        kinds.append(importlib.import_module("jax.errors").JaxRuntimeError)
    if keras.backend.backend() == "torch":
        kinds.append(importlib.import_module("torch").OutOfMemoryError)
    return tuple(kinds)


def is_worker() -> bool:
    """Whether KerasTuner's environment variables make this process a worker of some chief."""
    return "KERASTUNER_ORACLE_IP" in os.environ and not is_chief()


def is_chief() -> bool:
    """Whether they make it the chief."""
    tuner_id = os.environ.get("KERASTUNER_TUNER_ID", "")
    return "KERASTUNER_ORACLE_IP" in os.environ and "chief" in tuner_id


def make_tuner(
    name: str,
    hypermodel: keras_tuner.HyperModel,
    objective: keras_tuner.Objective,
    folder: Path,
    *,
    trials: int,
    epochs: int,
    seed: int = 0,
    budget: Budget | None = None,
    on_trial_end: Callable[[Trial], None] | None = None,
) -> SafeTuner:
    """Return a tuner that keeps its search in `folder` and resumes from there."""
    options = {
        "objective": objective,
        "seed": seed + 1,
        "max_consecutive_failed_trials": -1,
    }
    if arguments.choice("tuner", name, TUNERS) == "hyperband":
        oracle = oracles.HyperbandOracle(max_epochs=epochs, **options)
    elif name == "bayesian":
        oracle = oracles.BayesianOracle(num_initial_points=5, **options)
    elif name == "random":
        oracle = oracles.RandomOracle(**options)
    else:
        oracle = oracles.GridOracle(**options)
    oracle.max_trials = trials
    oracle.budget = budget
    kind = SafeHyperband if name == "hyperband" else SafeTuner
    tuner = kind(
        oracle=oracle, hypermodel=hypermodel, directory=folder.parent, project_name=folder.name
    )
    if not is_worker():
        oracle.attach(folder / "search.json", on_trial_end)
    return tuner
