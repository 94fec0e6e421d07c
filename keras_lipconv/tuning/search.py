"""A whole search in a run folder, in one process or as a chief with workers."""

import contextlib
import dataclasses
import functools
import math
import os
from collections.abc import Callable, Sequence

import keras
from keras_tuner.engine.trial import Trial

from keras_lipconv import tasks
from keras_lipconv.data import ImageData
from keras_lipconv.ops import devices
from keras_lipconv.training import migrations, recipes, room
from keras_lipconv.training.config import TRIAL_EPOCHS, TrainConfig
from keras_lipconv.training.distribution import ONE_DEVICE, Runtime
from keras_lipconv.training.forecast import Forecast
from keras_lipconv.training.plan import Plan, data_settings, with_defaults_for
from keras_lipconv.training.run_folder import EpochLogs, RunFolder
from keras_lipconv.training.teaching.course import Course
from keras_lipconv.tuning import latency, objectives, reuse, stepwise, tuners, workers
from keras_lipconv.tuning.budget import Budget
from keras_lipconv.tuning.family_space import FamilySpace, led_by_defaults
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
        seconds: What the trials have taken, over all calls.
        step_seconds: What a training step of the winner took, if that is known.
    """

    results: list[TrialResult]
    model: keras.Model
    history: list[EpochLogs]
    plan: Plan
    seconds: float
    step_seconds: float | None


class Search:
    """A search that sees the training and validation splits, and never the test split.

    Args:
        config: The model, and what is the same in every trial.
        data: The splits.
        lists: The user's values to try, by option.
        epsilon: The radius that is scored.
        course: The teacher and the unlabelled samples, if there are any.
        old: The `config.json` of a search of version 0.1.0, which keeps the defaults of its day.
        only_screens: Whether most of a limited time is kept for training the winner again. Stepwise
            trials are then all short, unless `config` has epochs.
        make_own: Makes each trial's model, if `config` names none. The rest is as in `tune`.
    """

    def __init__(
        self,
        config: TrainConfig,
        data: ImageData,
        lists: Config,
        *,
        epsilon: float,
        tuner: str | None = None,
        objective: objectives.Given | None = None,
        direction: str | None = None,
        k_per: str = "stage",
        rank_per: str = "model",
        max_weights: float | None = None,
        task: tasks.Task | None = None,
        runtime: Runtime = ONE_DEVICE,
        make_own: MakeOwn | None = None,
        course: Course | None = None,
        old: Config | None = None,
        only_screens: bool = False,
    ):
        if data.validation is None:
            raise ValueError(
                "A search needs a validation split. Give `validation` a share above 0."
            )
        if max_weights is not None:
            max_weights = arguments.number("max_weights", max_weights, positive=True)
        self._max_weights = max_weights
        if tuner is None:
            tuner = migrations.FORMER_TUNER if old else tuners.DEFAULT
        self._tuner_name = arguments.choice("tuner", tuner, tuners.TUNERS)
        task = task or tasks.find(data.task)
        self._shortens = not only_screens or config.epochs is not None
        if tuner != "stepwise":
            config = config.updated({"epochs": config.epochs or TRIAL_EPOCHS})
        elif not self._shortens:
            in_full = Plan.of(config, data, task, course=course).epochs
            config = config.updated({"epochs": stepwise.short_epochs(in_full)})
        self._config = with_defaults_for(config, data, course)
        self._runtime = runtime
        self._goal = objectives.Goal.of(objective, direction, config.family, task)
        usual = self._usual_lists(task, old)
        if not task.has_margins:
            lists = {"train_radius": [None], **lists}
        self._space = FamilySpace(self._config, lists, k_per, rank_per, usual)
        self._trials = Trials(
            self._space, data, task, epsilon, self._goal, runtime, make_own, course
        )

    def _usual_lists(self, task: tasks.Task, old: Config | None) -> Config:
        family = self._config.family
        if family is None:
            return {}
        if old:
            return migrations.former_space(old, family.space)
        lists = led_by_defaults(family, recipes.recipe_for(self._config, task))
        if self._goal.metric == objectives.LOSS:  # The least radius would win by that alone.
            lists.pop("train_radius", None)
        return lists

    @property
    def first(self) -> Plan:
        """The plan with the default of each hyperparameter."""
        return self._trials.first

    @functools.cached_property
    def example(self) -> keras.Model:
        """The model of that plan."""
        return self._trials.models.for_plan(self.first)

    def try_objective(self) -> None:
        """Raise now, and not after a trial's first epoch, if its metric cannot score a model."""
        for scoring in self._trials.scoring():
            try:
                scoring.score(self.example)
            except Exception as error:  # Each backend has errors of its own.
                name = self._goal.objective.name
                shape = self.example.output_shape
                cause = str(error).strip().partition("\n")[0]
                raise ValueError(
                    f"The objective {name} cannot score outputs of shape {shape}: {cause}"
                ) from error

    def require_timed(self) -> None:
        """Raise unless its tuner can keep to a time."""
        if self._tuner_name == "hyperband":
            raise ValueError(
                "Hyperband plans its rounds by `trials`. Leave out `minutes`, or `tuner`."
            )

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
            "objective": self._goal.setting,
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
        if workers.LOCAL in os.environ:
            # Only the end of a process frees what XLA has compiled. The chief starts another.
            models = self._trials.models
            most = models.compiled + reuse.COMPILED_MODELS_KEPT
            tuner.should_retire = lambda: models.compiled >= most
        with reuse.quick_collections(), contextlib.suppress(tuners.RetiredError):
            tuner.search(epochs=self.first.epochs)

    def run(
        self,
        folder: RunFolder,
        trials: int,
        *,
        seconds: float = math.inf,
        on_result: OnResult = lambda result, done: None,
        local_workers: int = 0,
        worker_command: Sequence[str] = (),
        callbacks: Sequence[keras.callbacks.Callback] = (),
        verbose: bool = False,
    ) -> Outcome:
        """Bring the folder's search up to `trials` trials or these seconds, and save the winner."""

        def on_trial_end(trial: Trial) -> None:
            ended = sum(other.status != "RUNNING" for other in tuner.oracle.trials.values())
            on_result(TrialResult.of(trial, self._goal.objective, self.first.epochs), ended)
            room.require_disk(self.example, folder.path)

        folder.path.mkdir(parents=True, exist_ok=True)
        room.require_disk(self.example, folder.path)
        self._trials.label(folder.teaching, verbose)
        self._trials.callbacks = list(callbacks)
        with contextlib.ExitStack() as stack:
            stack.enter_context(reuse.quick_collections())
            stack.callback(self._trials.models.forget)
            if local_workers and not tuners.is_chief():
                stack.enter_context(workers.as_local_chief())
            tuner = self._tuner(folder, trials, seconds, on_trial_end)
            if verbose and seconds == math.inf:
                self._forecast(trials - len(tuner.oracle.end_order), local_workers)
            if tuners.is_chief():
                workers.serve(tuner, worker_command, local_workers)
            else:
                tuner.search(epochs=self.first.epochs)
            return self._outcome(tuner, folder)

    def _tuner(
        self,
        folder: RunFolder,
        trials: int,
        seconds: float = math.inf,
        on_trial_end: Callable[[Trial], None] | None = None,
    ) -> tuners.SafeTuner:
        return tuners.make_tuner(
            self._tuner_name,
            self._trials,
            self._goal.objective,
            folder.path / "trials",
            trials=trials,
            epochs=self.first.epochs,
            seed=self.first.seed,
            budget=None if tuners.is_worker() else self.budget,
            seconds=seconds,
            shortens=self._shortens,
            on_trial_end=on_trial_end,
        )

    def _forecast(self, trials_left: int, local_workers: int) -> None:
        """Have it said how long the trials that are left will take."""
        if trials_left <= 0:
            return
        at_once = min(local_workers, devices.gpu_count()) or 1  # On a CPU they share the cores.
        epochs = self.first.epochs
        if self._tuner_name == "stepwise":
            epochs = stepwise.mean_epochs(epochs, trials_left)
        forecast = Forecast(self.first, epochs, runs=trials_left / at_once)
        # A chief runs no trial that could be timed, and a first step is mostly tracing.
        if tuners.is_chief() or self.first.steps_per_epoch == 1:
            forecast.rehearse(self.example)
        else:
            self._trials.callbacks.append(forecast)

    def _outcome(self, tuner: tuners.SafeTuner, folder: RunFolder) -> Outcome:
        results = leaderboard(tuner.oracle, self.first.epochs)
        if results[0].failure:
            raise ValueError(f"All {len(results)} trials failed. The first: {results[0].failure}")
        if self.budget or any(_is_about_rank(result) for result in results):
            # Here and not in the trials, which may have shared the machine.
            results = [self._with_cost(result, tuner) for result in results]
        winner = tuner.oracle.trials[results[0].trial_id]
        model = self._trained(winner, tuner)
        with files.atomic(folder.model) as partial:
            model.save(partial)
            folder.metrics.unlink(missing_ok=True)  # It must never describe an earlier winner.
        history = tuner.history(winner.trial_id)
        plan = self._trials.plan(winner.hyperparameters)
        seconds = tuner.oracle.allowance.spent
        return Outcome(results, model, history, plan, seconds, tuner.step_seconds(winner.trial_id))

    def _trained(self, trial: Trial, tuner: tuners.SafeTuner) -> keras.Model:
        """Return a trial's model at its best epoch, as one that no other trial shares."""
        reuse.new_session()
        model = self._trials.plan(trial.hyperparameters).build(self._runtime)
        model.load_weights(tuner.weights_file(trial.trial_id))
        return model

    def _with_cost(self, result: TrialResult, tuner: tuners.SafeTuner) -> TrialResult:
        if result.failure:
            return result
        model = self._trained(tuner.oracle.trials[result.trial_id], tuner)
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
