"""A whole search in a run folder, in one process or as a chief with workers."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Sequence

import keras
from keras_tuner.engine.trial import Trial

from keras_lipconv import tasks
from keras_lipconv.data import ImageData
from keras_lipconv.ops import devices
from keras_lipconv.training import room
from keras_lipconv.training.config import TrainConfig
from keras_lipconv.training.distribution import ONE_DEVICE, Runtime
from keras_lipconv.training.forecast import Forecast
from keras_lipconv.training.plan import Plan, data_settings, with_defaults_for
from keras_lipconv.training.run_folder import RunFolder
from keras_lipconv.training.teaching.course import Course
from keras_lipconv.tuning import latency, objectives, tuners, workers
from keras_lipconv.tuning.budget import Budget
from keras_lipconv.tuning.family_space import FamilySpace
from keras_lipconv.tuning.leaderboard import TrialResult, leaderboard
from keras_lipconv.tuning.trials import MakeOwn, Trials
from keras_lipconv.utils import arguments, files
from keras_lipconv.utils.aliases import Config

# Takes a trial that has ended, and how many have.
OnResult = Callable[[TrialResult, int], None]


@dataclasses.dataclass(frozen=True)
class Outcome:
    """What a search found.

    Attributes:
        results: Every trial, best first.
        model: The winner, at its best epoch.
        history: The logs of the winner's epochs.
        plan: The winner's plan. A user's model in it is not trained.
    """

    results: list[TrialResult]
    model: keras.Model
    history: list[dict[str, float]]
    plan: Plan


class Search:
    """A search that sees the training and validation splits, and never the test split.

    Args:
        config: The model, and what is the same in every trial.
        data: The splits.
        lists: The user's values to try, by option.
        epsilon: The radius that is scored.
        course: The teacher and the unlabelled samples, if there are any.
        make_own: Makes each trial's model, if `config` names none. The rest is as in `tune`.
    """

    def __init__(
        self,
        config: TrainConfig,
        data: ImageData,
        lists: Config,
        *,
        epsilon: float,
        tuner: str = "random",
        objective: str | None = None,
        k_per: str = "stage",
        rank_per: str = "model",
        max_weights: float | None = None,
        task: tasks.Task | None = None,
        runtime: Runtime = ONE_DEVICE,
        make_own: MakeOwn | None = None,
        course: Course | None = None,
    ):
        if data.validation is None:
            raise ValueError(
                "A search needs a validation split. Give `validation` a share above 0."
            )
        if objective is not None:
            arguments.choice("objective", objective, objectives.PREFIXES)
        if max_weights is not None:
            max_weights = arguments.number("max_weights", max_weights, positive=True)
        self._max_weights = max_weights
        self._config = with_defaults_for(config, data, course)
        self._tuner_name = arguments.choice("tuner", tuner, tuners.TUNERS)
        self._objective_name = objective
        self._runtime = runtime
        task = task or tasks.find(data.task)
        if not task.has_margins:
            lists = {"train_radius": [None], **lists}
        self._space = FamilySpace(self._config, lists, k_per, rank_per)
        self._trials = Trials(self._space, data, task, epsilon, runtime, make_own, course)

    @property
    def first(self) -> Plan:
        """The plan with the first value of each hyperparameter."""
        return self._trials.first

    @functools.cached_property
    def example(self) -> keras.Model:
        """The model of that plan."""
        return self.first.build(self._runtime)

    @functools.cached_property
    def budget(self) -> Budget | None:
        """What `max_weights` allows. Only the process that hands out trials needs it."""
        if self._max_weights is None:
            return None
        return Budget(self._max_weights, self._trials.hyperparameters, self._trials.count_weights)

    @functools.cached_property
    def settings(self) -> Config:
        """What must stay the same for the search to go on in a folder."""
        config = self._config
        first = self.first
        hyperparameters = self._trials.hyperparameters
        space = {"values": self._space.lists, "names": [hp.name for hp in hyperparameters.space]}
        settings = {
            **data_settings(first.data),
            "task": first.task.name,
            "model": _full_name(config),
            "width": config.width,
            "head": config.head,
            "recipe": config.recipe,
            "loss": config.loss,
            "epochs": first.epochs,
            "batch_size": first.batch_size,
            "augment": first.augment,
            "precision": config.precision,
            "seed": config.seed,
            "tuner": self._tuner_name,
            "objective": self._objective_name,
            "epsilon": first.validation_epsilon,
            "space": space,
        }
        if self._max_weights is not None:
            settings["max_weights"] = self._max_weights
        for name, value in (config.options or {}).items():
            if name not in self._space.lists:
                settings[name] = value
        if first.blueprint.own:
            settings.update(first.blueprint.own.settings())
            space["own"] = hyperparameters.get_config()["space"]
        if first.course:
            settings.update(first.course.settings)
        return settings

    def work(self, folder: RunFolder) -> None:
        """Run the trials that a chief hands out."""
        tuner = self._tuner(folder, trials=1)
        workers.keep_in_touch(tuner)
        tuner.oracle.get_space()  # The chief has written the folder by the time it answers.
        if not (folder.path / "config.json").exists():
            raise ValueError(
                f"{folder.path} is not the chief's folder. Workers need a shared `out`."
            )
        folder.check(self.settings, reuse_finished=True)
        self._trials.label(folder.teaching, verbose=False)  # The chief has made them by then too.
        tuner.search(epochs=self.first.epochs)

    def run(
        self,
        folder: RunFolder,
        trials: int,
        *,
        on_result: OnResult = lambda result, done: None,
        local_workers: int = 0,
        worker_command: Sequence[str] = (),
        callbacks: Sequence[keras.callbacks.Callback] = (),
        verbose: bool = False,
    ) -> Outcome:
        """Bring the folder's search up to `trials` trials, and save the winner."""

        def on_trial_end(trial: Trial) -> None:
            ended = sum(other.status != "RUNNING" for other in tuner.oracle.trials.values())
            on_result(TrialResult.of(trial), ended)
            room.require_disk(self.example, folder.path)

        folder.path.mkdir(parents=True, exist_ok=True)
        room.require_disk(self.example, folder.path)
        self._trials.label(folder.teaching, verbose)
        self._trials.callbacks = list(callbacks)
        with contextlib.ExitStack() as stack:
            if local_workers and not tuners.is_chief():
                stack.enter_context(workers.as_local_chief())
            tuner = self._tuner(folder, trials, on_trial_end)
            if verbose:
                self._forecast(trials - len(tuner.oracle.end_order), local_workers)
            if tuners.is_chief():
                workers.serve(tuner, worker_command, local_workers)
            else:
                tuner.search(epochs=self.first.epochs)
        return self._outcome(tuner, folder)

    def _tuner(
        self, folder: RunFolder, trials: int, on_trial_end: Callable[[Trial], None] | None = None
    ) -> tuners.SafeTuner:
        figure = self.first.task.figure
        objective = objectives.chosen(self._config.family, self._objective_name, figure)
        return tuners.make_tuner(
            self._tuner_name,
            self._trials,
            objective,
            folder.path / "trials",
            trials=trials,
            epochs=self.first.epochs,
            seed=self.first.seed,
            budget=None if tuners.is_worker() else self.budget,
            on_trial_end=on_trial_end,
        )

    def _forecast(self, trials_left: int, local_workers: int) -> None:
        """Have it said how long the trials that are left will take."""
        if trials_left <= 0:
            return
        at_once = min(local_workers, devices.gpu_count()) or 1  # On a CPU they share the cores.
        forecast = Forecast(self.first, self.first.epochs, runs=trials_left / at_once)
        # A chief runs no trial that could be timed, and a first step is mostly tracing.
        if tuners.is_chief() or self.first.steps_per_epoch == 1:
            forecast.rehearse(self.example)
        else:
            self._trials.callbacks.append(forecast)

    def _outcome(self, tuner: tuners.SafeTuner, folder: RunFolder) -> Outcome:
        results = leaderboard(tuner.oracle)
        if results[0].failure:
            raise ValueError(f"All {len(results)} trials failed. The first: {results[0].failure}")
        if self.budget or any(_is_about_rank(result) for result in results):
            # Here and not in the trials, which may have shared the machine.
            results = [self._with_cost(result, tuner) for result in results]
        winner = tuner.oracle.trials[results[0].trial_id]
        model = tuner.load_model(winner)
        with files.atomic(folder.model) as partial:
            model.save(partial)
            folder.metrics.unlink(missing_ok=True)  # It must never describe an earlier winner.
        history = tuner.history(winner.trial_id)
        return Outcome(results, model, history, self._trials.plan(winner.hyperparameters))

    def _with_cost(self, result: TrialResult, tuner: tuners.SafeTuner) -> TrialResult:
        if result.failure:
            return result
        model = tuner.load_model(tuner.oracle.trials[result.trial_id])
        milliseconds = latency.measure(model, self.first.data.image_shape)
        return dataclasses.replace(result, weights=model.count_params(), latency=milliseconds)


def _is_about_rank(result: TrialResult) -> bool:
    return any("rank" in name for name in result.values)


def _full_name(config: TrainConfig) -> str | None:
    """Return the one spelling of a model's name, with its depth if it has one."""
    if config.family is None:
        return None
    if config.depth is None:
        return config.family.name
    return f"{config.family.name}-{config.depth}"
