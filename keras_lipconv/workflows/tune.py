"""From a family or a `build(hp)` and data to the best model and its run folder."""

import contextlib
import dataclasses
import functools
import math
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeAlias

import keras
import keras_tuner

from keras_lipconv import tasks
from keras_lipconv.data import ImageData
from keras_lipconv.data.captures import Captures
from keras_lipconv.data.reading import take
from keras_lipconv.data.teaching.extra import Samples
from keras_lipconv.reports import page, search_tables
from keras_lipconv.tasks import class_data
from keras_lipconv.tasks.radii import Asked, Epsilons, Radii
from keras_lipconv.tasks.refining import Refinement
from keras_lipconv.training import display, migrations
from keras_lipconv.training.config import TrainConfig, split_space
from keras_lipconv.training.distribution import Runtime, on_its_device, start_runtime
from keras_lipconv.training.plan import Plan
from keras_lipconv.training.run_folder import RunFolder
from keras_lipconv.training.teaching import options as teacher_options
from keras_lipconv.training.teaching import teachers
from keras_lipconv.tuning import allowance, leaderboard, objectives, reuse, tuners
from keras_lipconv.tuning.search import Outcome, Search
from keras_lipconv.tuning.workers import exit_with_local_chief
from keras_lipconv.utils import arguments, progress
from keras_lipconv.utils.aliases import Config, Pair
from keras_lipconv.workflows import default_model, inputs, teaching, worker_commands
from keras_lipconv.workflows.destination import Command, Destination
from keras_lipconv.workflows.run import Run
from keras_lipconv.workflows.train import Training

Build: TypeAlias = Callable[[keras_tuner.HyperParameters], keras.Model]

_TRIALS_SHOWN = 20


@on_its_device
def tune(
    model: str | Build | keras_tuner.HyperModel | None,
    data: inputs.TrainingData,
    *,
    task: str | None = None,
    teacher: teachers.Given | None = None,
    unlabeled: Samples | None = None,
    trials: int = 12,
    minutes: float | None = None,
    out: inputs.PathLike | None = None,
    overwrite: bool = False,
    tuner: str | None = None,
    objective: objectives.Given | None = None,
    direction: str | None = None,
    k_per: str = "stage",
    rank_per: str = "model",
    max_weights: float | None = None,
    retrain: bool | int = False,
    workers: int | None = None,
    validation: float = 0.1,
    epsilons: Epsilons = None,
    norm: str = "l2",
    noise: float | None = None,
    captures: Captures | None = None,
    method: str | None = None,
    refine_seconds: float | None = None,
    image_size: int | Pair | None = None,
    pixel_max: float | None = None,
    input_max: float | None = None,
    device: str = "auto",
    xla: bool | None = None,
    verbose: bool = True,
    _command: Command | None = None,
    **options: object,
) -> Run | None:
    """Search for the best model on a validation split, as `keras-lipconv tune` does.

    Args:
        model: A name in the catalogue, or your own `build(hp)` that returns a `keras.Model`. If it
            compiles the model, trials keep that optimiser and loss, as in `train`.
        data: As in `train`, like `task`.
        teacher: As in `train`, like `unlabeled`. It labels once, for all trials.
        trials: In all. A larger number continues the search in `out`. The first has the values
            of `train`, and the first of each list that you give.
        minutes: Start no trial that would end after this time. With `retrain=True` short trials
            get a third of it, and the winner trains for the rest.
        out: The search's folder. The same call resumes there. `None` keeps nothing.
        tuner: `"stepwise"` by default, or `"random"`, `"hyperband"`, `"bayesian"` or `"grid"`.
        objective: `"certified"` accuracy at the first radius reported, or `"clean"` accuracy. The
            default is the first, but for the families that are not made for certificates. For
            masks the figure is the mean IoU, and for regression R squared. It may also be `"loss"`,
            `"mean_radius"`, or any Keras metric: an object, a function or a name.
        direction: `"max"` or `"min"`, for an objective whose name does not show which is better.
        k_per: One k for each `"stage"`, each `"layer"`, or the whole `"model"`.
        rank_per: One `rank_ratio` for the whole `"model"`, or for each `"layer"`.
        max_weights: Try no model with more weights: a count, or up to 1 a share of the largest
            model that the search could draw.
        retrain: Train the winner again from the start, with the held-out images put back: `True`
            for as long as `train` would, or a number of epochs. That run is in `out/retrained`.
        workers: Run trials in this many processes. `model` and `data` must be fit to pickle.
        epsilons: As in `train`, like `norm`, `noise` and `captures`.
        method: As in `train`, like `refine_seconds`. It is for the winner's test figures alone:
            trials are scored by their global radii.
        **options: Those of `train`. `epochs` is that of a full trial: by default as in `train` for
            the stepwise tuner, and 5 for the others. Each of the family's options, `learning_rate`
            and `train_radius` takes a list to search, or one value.

    Returns:
        The winner's `Run`, or with `retrain` that of its second training. It holds the `trials`.
        On a worker, `None`.

    Raises:
        ValueError: The space or the data are not valid, no model is within `max_weights`, `out`
            holds another search, or every trial failed.

    Example:
        >>> run = tune("widelipnet", "digits", k=[2, 5], trials=2, retrain=True)  # doctest: +SKIP
        >>> run.trials[0].values, run.metrics["test"]["accuracy"]  # doctest: +SKIP
    """
    call = dict(locals())  # Workers repeat it.
    call.update(call.pop("options"))
    reading = take(options) | {"image_size": image_size, "pixel_max": pixel_max}
    named = tasks.named(task)
    of_teacher = teacher_options.take(options)
    config, lists = split_space(model, options)
    build = _users_build(model, config, input_max)
    wanted = Asked(epsilons, norm, noise, captures)
    refinement = Refinement(method, refine_seconds)
    arguments.integer("trials", trials)
    arguments.optional_integer("workers", workers)
    retrain_epochs = None
    if not isinstance(retrain, bool):
        retrain_epochs = arguments.optional_integer("retrain", retrain)
    seconds = math.inf
    if minutes is not None:
        seconds = 60 * arguments.number("minutes", minutes, positive=True)
    fills_the_time = retrain is True and minutes is not None
    runtime = _command.runtime if _command else start_runtime(device, "none", xla)
    exit_with_local_chief()
    # A worker can repeat a command, but not all that a program may have set up before its call.
    if _command and reuse.may_outgrow_process(runtime, trials) and not tuners.is_chief():
        workers = workers or 1
    asked = teaching.Teaching(teacher, unlabeled, of_teacher, config.seed, runtime.asks_for_xla)

    example = _built(build, keras_tuner.HyperParameters()) if build else None
    destination = Destination(out, overwrite, _command, is_search=True)
    named = named or destination.begun_task()
    source = inputs.TrainingSource(data, example, config.family, named, **reading)

    def make_job(whole: ImageData, begun: Config) -> _Tuning:
        task = named or tasks.find(whole.task)
        task.require_method(refinement)
        whole = inputs.with_default_radii(whole, task)
        searched = whole.with_validation(validation)
        radii = wanted.radii(searched, task.default_epsilons(searched), reading)
        whole = whole.prepared(searched.preparation)  # A retraining shares the unlabelled rows.
        course = asked.course(searched, reading, verbose)
        chosen = config
        if model is None:
            chosen = default_model.chosen_for(config, whole, task, course, begun, lists)
        make_own = None
        if build:
            make_own = functools.partial(_model_and_white, build, data, whole, input_max)
        search = Search(
            chosen,
            searched,
            lists,
            epsilon=next(iter(radii.l2.values())),
            tuner=tuner,
            objective=objective,
            direction=direction,
            k_per=k_per,
            rank_per=rank_per,
            max_weights=max_weights,
            task=task,
            runtime=runtime,
            make_own=make_own,
            course=course,
            old=begun if migrations.is_old(begun) else None,
            only_screens=fills_the_time,
        )
        return _Tuning(search, whole, source.name, radii, refinement, verbose)

    asked.refuse_to_lose(destination.given)
    job, kept = destination.choose(source, make_job)
    progress.say(job.search.first.task.describe(job.search.first.data), verbose)
    teaching.describe(job.search.first.course, job.search.first.data, verbose)
    job.search.first.blueprint.require_bound()
    if minutes is not None:
        job.search.require_timed()

    with contextlib.ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        folder = kept or RunFolder(scratch / "search")
        if tuners.is_worker():
            job.search.work(folder.place_for(job.settings, overwrite))
            return None
        job.introduce(trials, kept)
        stack.enter_context(folder.lock())
        place = folder.place_for(job.settings, overwrite)
        command = worker_commands.repeating(call, config, place, scratch) if workers else []
        place.start(job.settings, destination.about, overwrite, reuse_finished=True)
        start = time.monotonic()
        for_trials = seconds * allowance.TRIALS_SHARE if fills_the_time else seconds
        outcome = job.run_trials(place, trials, for_trials, workers or 0, command)
        sources = {"data": data, "teacher": teacher, "unlabeled": unlabeled}
        data_options = {**_as_paths(sources), "task": task, **reading, **of_teacher}
        run = job.winners_run(outcome, time.monotonic() - start, data_options)
        if kept:
            job.write(run, place)
            kept.take_replacement()
            run = dataclasses.replace(run, folder=kept.path)
        if fills_the_time:
            retrain_epochs = job.epochs_within(seconds - outcome.seconds, outcome)
        if retrain:
            return job.retrain(outcome, retrain_epochs, kept, runtime, destination.about)
        return run


def _users_build(model: object, config: TrainConfig, input_max: float | None) -> Build | None:
    """Return the user's function that makes a model, or `None` for a model of the catalogue."""
    if config.family:
        if input_max:
            raise arguments.invalid("input_max", "left out for a model of the catalogue", input_max)
        return None
    build = model.build if isinstance(model, keras_tuner.HyperModel) else model
    if isinstance(build, keras.Model) or not callable(build):
        rule = "a name in the catalogue, or a function `build(hp)`"
        raise arguments.invalid("model", rule, model)
    return build


def _built(build: Build, hp: keras_tuner.HyperParameters) -> keras.Model:
    model = build(hp)
    if not isinstance(model, keras.Model):
        kind = type(model).__name__
        raise ValueError(f"`build(hp)` must return a keras.Model. Received: a {kind}")
    return model


def _model_and_white(
    build: Build,
    source: object,
    data: ImageData,
    input_max: float | None,
    hp: keras_tuner.HyperParameters,
) -> tuple[keras.Model, float]:
    model = _built(build, hp)
    return model, class_data.white_of(model, source, data, input_max)


def _as_paths(sources: Config) -> Config:
    """Return the options with which the command `train` names the same data and teacher."""
    paths = {}
    for name, source in sources.items():
        if source is not None:
            paths[name] = os.fspath(source) if isinstance(source, str | os.PathLike) else "PATH"
    return paths


def _train_command(winner: TrainConfig, data_options: Config) -> str:
    """Return the command that trains a trial's model, for as long as `train` chooses."""
    options = {**data_options, **dataclasses.asdict(winner), **(winner.options or {})}
    if winner.precision != "float32":
        options["mixed_precision"] = winner.precision.removeprefix("mixed_")
    for name in ("options", "precision", "epochs"):
        del options[name]
    given = {name: value for name, value in options.items() if value is not None}
    return search_tables.train_command(given)


@dataclasses.dataclass(frozen=True)
class _Tuning:
    """A search, and how to report on it.

    Attributes:
        search: What to try.
        whole: The data before the search held out its validation split.
        data_name: A short name for them.
        radii: Those to report. Trials are scored at the first.
        refinement: How to refine the radii of the winner's test samples.
        verbose: Whether to show the progress.
    """

    search: Search
    whole: ImageData
    data_name: str
    radii: Radii
    refinement: Refinement
    verbose: bool

    @property
    def settings(self) -> Config:
        return self.search.settings

    @property
    def folder_name(self) -> str:
        return f"{self.data_name}-{self.search.first.model_name}-search"

    def introduce(self, trials: int, folder: RunFolder | None) -> None:
        """Say what is searched. A model that cannot be built fails here, before any trial."""
        example = self.search.example
        self.search.try_objective()
        text = f"Searching {trials} trials of {self.search.first.model_name}"
        if self.search.budget:
            text += f" with at most {self.search.budget.limit:,} weights"
        if folder:
            text += f" in {folder.path}"
        progress.say(f"{text}.", self.verbose)
        if not self.search.budget:  # The example may be beyond it.
            progress.say(display.model_line(example), self.verbose)

    def run_trials(
        self,
        folder: RunFolder,
        trials: int,
        seconds: float,
        workers: int,
        worker_command: list[str],
    ) -> Outcome:
        """Run the trials, under one bar and with a line for each, and show the best."""
        with progress.bar("Searching", trials, self.verbose and progress.is_watched()) as bar:

            def report(result: leaderboard.TrialResult, done: int) -> None:
                bar.update(done - bar.n)
                progress.say(f"[{done}/{trials}] {search_tables.trial_line(result)}", self.verbose)

            def advance(epoch: int, logs: object) -> None:
                left_of_trial = int(bar.n) + 0.99 - bar.n
                bar.update(min(1 / self.search.first.epochs, left_of_trial))

            outcome = self.search.run(
                folder,
                trials,
                seconds=seconds,
                on_result=report,
                local_workers=workers,
                worker_command=worker_command,
                callbacks=[keras.callbacks.LambdaCallback(on_epoch_end=advance)],
                verbose=self.verbose,
            )
        board = search_tables.leaderboard_table(outcome.results[:_TRIALS_SHOWN])
        scored_at = next(iter(self.radii.l2))
        figure = self.search.first.task.figure_title
        progress.say(f"\nValidation {figure}, certified at {scored_at}:\n{board}\n", self.verbose)
        return outcome

    def winners_run(self, outcome: Outcome, seconds: float, data_options: Config) -> Run:
        """Certify the winner of a search that took `seconds`, and say how to train it."""
        plan = outcome.plan
        winner = outcome.results[0]
        summary = {
            "trials": len(outcome.results),
            "winner": winner.trial_id,
            "score": winner.score,
            "values": winner.values,
            "config": dataclasses.asdict(plan.config),
        }
        if winner.objective:
            summary["objective"] = winner.objective
        if self.search.budget:
            summary["max_weights"] = self.search.budget.limit
        if not plan.blueprint.own:
            summary["command"] = _train_command(plan.config, data_options)
            progress.say(f"To train the winner:\n  {summary['command']}\n", self.verbose)
        show_progress = self.verbose and progress.is_watched()
        refinement = self.refinement.after_fitting(seconds)
        evaluation = plan.task.evaluate(
            outcome.model, plan.data, self.radii.l2, refinement, show_progress=show_progress
        )
        taught = self.search.first.taught
        teacher = taught.record if taught else None
        history = outcome.history
        return Run(
            outcome.model, evaluation, None, history, outcome.results, summary, teacher, self.radii
        )

    def write(self, run: Run, folder: RunFolder) -> None:
        """Write the leaderboard, the plots and the winner's report."""
        summary = run.search or {}
        results = list(run.trials)
        front = leaderboard.pareto_front(results)
        section = page.write_search(folder.path, results, front, summary.get("max_weights"))
        section["command"] = summary.get("command")
        title = f"Search over {self.search.first.model_name} on {self.data_name}"
        run = dataclasses.replace(run, folder=folder.path)
        run.write(title, settings=summary["config"], search=section)

    def epochs_within(self, seconds: float, outcome: Outcome) -> int | None:
        """Return for how many epochs the winner can train again, and at least its trial's."""
        if outcome.step_seconds is None:
            return None
        steps = self._plan_again(outcome, 1).steps
        affordable = int(allowance.STEPS_SHARE * seconds / (steps * outcome.step_seconds))
        return max(affordable, outcome.plan.epochs)

    def _plan_again(self, outcome: Outcome, epochs: int | None) -> Plan:
        winner = outcome.plan
        config = dataclasses.replace(winner.config, epochs=epochs)
        return Plan.of(config, self.whole, winner.task, winner.blueprint.own, course=winner.course)

    def retrain(
        self,
        outcome: Outcome,
        epochs: int | None,
        search_folder: RunFolder | None,
        runtime: Runtime,
        about: Config,
    ) -> Run | None:
        """Train the winner from the start, with the held-out samples put back."""
        plan = self._plan_again(outcome, epochs)
        folder = None
        if search_folder:
            parent = search_folder.path
            folder = RunFolder.under(parent, "retrained", plan.settings, reuse_finished=True)
            folder.metrics.unlink(missing_ok=True)  # Its last checkpoint then stands for training.
        plan = dataclasses.replace(plan, validation_epsilon=min(self.radii.l2.values()))
        training = Training(plan, self.data_name, self.radii, self.refinement)
        run = training.run(folder, runtime, overwrite=False, about=about, verbose=self.verbose)
        return run and dataclasses.replace(run, trials=outcome.results)
