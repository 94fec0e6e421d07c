"""Tuners over the durable oracles, in which a diverged or oversized trial just fails."""

import math
import os
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import keras
import keras_tuner
from keras_tuner.engine.trial import Trial

from keras_lipconv.ops import devices
from keras_lipconv.training.fit import DivergedError
from keras_lipconv.training.run_folder import EpochLogs
from keras_lipconv.tuning import allowance, oracles, stepwise
from keras_lipconv.tuning.budget import Budget
from keras_lipconv.utils import arguments, errors, files
from keras_lipconv.utils.aliases import Logs

TUNERS = ("stepwise", "random", "hyperband", "bayesian", "grid")
DEFAULT = "stepwise"
_IDLE_SECONDS = 0.5


class RetiredError(Exception):
    """A worker takes no further trial, so that a new process takes its place."""


class SafeTuner(keras_tuner.Tuner):
    """Leaves all state to its oracle, and keeps each trial's history and best weights.

    Attributes:
        should_retire: Asked before each trial. If it says so, `search` raises `RetiredError`.
    """

    should_retire: Callable[[], bool] | None = None
    _was_idle = False

    def save(self) -> None:
        """Do nothing: the oracle saves itself after every change."""

    def pre_create_trial(self) -> None:
        if self.should_retire and self.should_retire():
            raise RetiredError
        if self._was_idle:  # KerasTuner would have an idle worker ask the chief without pause.
            time.sleep(_IDLE_SECONDS)
        self._was_idle = True

    def run_trial(self, trial: Trial, epochs: int = 1) -> dict[str, float]:
        """Train a trial of a search with this many epochs, and return its best epoch's logs."""
        self._was_idle = False
        failed = {self.oracle.objective.name: math.nan}
        try:
            record = self._train(trial, epochs)
        except OSError as error:  # A full disk would fail every trial to come.
            raise keras_tuner.errors.FatalValueError(str(error)) from error
        except Exception as error:
            reason = _reason(error)
            if reason is None:
                raise
            trial.message = reason
            return failed
        if record.best is None:
            trial.message = f"Its {self.oracle.objective.name} was not a finite number."
            return failed
        return record.best

    def _train(self, trial: Trial, epochs: int) -> "_Record":
        hp = trial.hyperparameters
        model = self.hypermodel.build(hp)
        earlier = []
        promoted_from = hp.values.get("tuner/trial_id")
        if promoted_from:
            model.load_weights(self.weights_file(promoted_from))
            earlier = self.history(promoted_from)
        record = _Record(self.oracle.objective, self.weights_file(trial.trial_id))
        self.hypermodel.fit(
            hp,
            model,
            callbacks=[record],
            epochs=hp.values.get("tuner/epochs") or hp.values.get(stepwise.SHORT) or epochs,
            initial_epoch=hp.values.get("tuner/initial_epoch", 0),
        )
        if record.best is not None:
            blank = dict.fromkeys(record.best)  # For the epochs that were not validated.
            logs = [blank | figures for figures in record.epochs]
            content = {"epochs": [*earlier, *logs], "step_seconds": record.step_seconds()}
            files.write_json(self._history_file(trial.trial_id), content)
        return record

    def on_trial_end(self, trial: Trial) -> None:
        if is_worker() and trial.message:
            reason = Path(self.get_trial_dir(trial.trial_id), oracles.FAILURE)
            files.write_json(reason, {"message": trial.message})
        super().on_trial_end(trial)

    def history(self, trial_id: str) -> list[EpochLogs]:
        """Return the logs of each epoch of a finished trial, and of the trials it goes on from."""
        return list(files.read_json(self._history_file(trial_id))["epochs"])

    def step_seconds(self, trial_id: str) -> float | None:
        """Return how long a step of a finished trial took, if that is known."""
        return files.read_json(self._history_file(trial_id)).get("step_seconds")

    def weights_file(self, trial_id: str) -> Path:
        """Return where the weights of a trial's best epoch are, with its optimiser's state."""
        return Path(self.get_trial_dir(trial_id), "checkpoint.weights.h5")

    def _history_file(self, trial_id: str) -> Path:
        return Path(self.get_trial_dir(trial_id), "history.json")


class _Record(keras.callbacks.Callback):
    """Keeps a trial's logs, times its steps, and saves the weights of its best epoch."""

    def __init__(self, objective: keras_tuner.Objective, weights_file: Path):
        super().__init__()
        self._objective = objective
        self._weights_file = weights_file
        self._steps: list[float] = []
        self.epochs: list[EpochLogs] = []
        self.best: dict[str, float] | None = None

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        self._last = allowance.now()

    def on_train_batch_end(self, batch: int, logs: Logs = None) -> None:
        before = self._last
        self._last = allowance.now()
        self._steps.append(self._last - before)

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        figures = {name: float(value) for name, value in (logs or {}).items()}
        finite = {name: value for name, value in figures.items() if math.isfinite(value)}
        self.epochs.append({name: finite.get(name) for name in figures})
        name = self._objective.name
        if name not in finite:
            return
        if self.best is None or self._objective.better_than(finite[name], self.best[name]):
            self.best = figures
            self.model.save_weights(self._weights_file)

    def step_seconds(self) -> float | None:
        """Return the mean step. The first includes tracing, so it counts only if it is alone."""
        if not self._steps:
            return None
        return statistics.mean(self._steps[1:] or self._steps)


def _reason(error: Exception) -> str | None:
    """Say why a trial failed, or return `None` for an error that is not the trial's own."""
    if errors.is_out_of_memory(error):
        return "It ran out of memory."
    if devices.is_gpu_failure(error):
        return "The GPU failed, most likely for lack of memory. `train --debug` shows the error."
    # JAX does not always set a lack of memory apart.
    if isinstance(error, DivergedError) or type(error).__name__ == "JaxRuntimeError":
        return str(error).partition("\n")[0]
    return None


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
    seconds: float = math.inf,
    shortens: bool = True,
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
    elif name == "stepwise":
        oracle = oracles.StepwiseOracle(max_epochs=epochs, shortens=shortens, **options)
    elif name == "bayesian":
        oracle = oracles.BayesianOracle(num_initial_points=5, **options)
    elif name == "random":
        oracle = oracles.RandomOracle(**options)
    else:
        oracle = oracles.GridOracle(**options)
    oracle.max_trials = trials
    oracle.budget = budget
    tuner = SafeTuner(
        oracle=oracle, hypermodel=hypermodel, directory=folder.parent, project_name=folder.name
    )
    if not is_worker():
        oracle.attach(folder / "search.json", on_trial_end, seconds)
    return tuner
