"""From a family or a `build(hp)` and data to the best model and its run folder."""

import contextlib
import dataclasses
import functools
import os
import pickle
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import keras_tuner

from keras_lipconv import tasks
from keras_lipconv.data.loading import is_path
from keras_lipconv.data.reading import take
from keras_lipconv.models import catalogue
from keras_lipconv.ops import devices
from keras_lipconv.reports import page, search_tables
from keras_lipconv.tasks import class_data
from keras_lipconv.training import fitting, trainer
from keras_lipconv.training.config import TRIAL_EPOCHS, TrainConfig, split_space
from keras_lipconv.training.distribution import start_runtime
from keras_lipconv.training.run_folder import RunFolder
from keras_lipconv.tuning import leaderboard, tuners
from keras_lipconv.tuning import workers as pool
from keras_lipconv.tuning.hypermodels import OwnHyperModel
from keras_lipconv.tuning.search import Outcome, Search
from keras_lipconv.utils import arguments, progress
from keras_lipconv.workflows import inputs
from keras_lipconv.workflows.run import Run
from keras_lipconv.workflows.train import run_training


def tune(
    model: str | Callable[[Any], keras.Model] | None,
    data: Any,
    *,
    trials: int = 12,
    out: inputs.PathLike | None = None,
    overwrite: bool = False,
    tuner: str = "random",
    objective: str | None = None,
    k_per: str = "stage",
    rank_per: str = "model",
    retrain: bool | int = False,
    workers: int | None = None,
    validation: float = 0.1,
    epsilons: Any = None,
    image_size: Any = None,
    pixel_max: float | None = None,
    input_max: float | None = None,
    device: str = "auto",
    xla: bool | None = None,
    verbose: bool = True,
    _command: inputs.Command | None = None,
    **options: Any,
) -> Any:
    """Search for the best classifier on a validation split, as `keras-lipconv tune` does.

    Args:
        model: A name in the catalogue, or your own `build(hp)` that returns a `keras.Model`. If it
            compiles the model, trials keep that optimiser and loss, as in `train`.
        data: As in `train`.
        trials: In all. A larger number continues the search in `out`.
        out: The search's folder. The same call resumes there. `None` keeps nothing.
        tuner: `"random"`, `"hyperband"`, `"bayesian"` or `"grid"`.
        objective: `"certified"` accuracy at the first of `epsilons`, or `"clean"` accuracy. The
            default is the first, but for the families that are not made for certificates.
        k_per: One k for each `"stage"`, each `"layer"`, or the whole `"model"`.
        rank_per: One `rank_ratio` for the whole `"model"`, or for each `"layer"`.
        retrain: Train the winner again from the start, with the held-out images put back: `True`
            for as long as `train` would, or a number of epochs. That run is in `out/retrained`.
        workers: Run trials in this many processes. `model` and `data` must be fit to pickle.
        **options: Those of `train`. `epochs` is per trial, and 5 by default. Each of the family's
            options, `learning_rate` and `train_radius` takes a list to search, or one value.

    Returns:
        The winner's `Run`, or with `retrain` that of its second training. It holds the `trials`.

    Raises:
        ValueError: The space or the data are not valid, `out` holds another search, or every
            trial failed.

    Example:
        >>> run = tune("widelipnet", "digits", k=[2, 5], trials=2, retrain=True)  # doctest: +SKIP
        >>> run.trials[0].values, run.metrics["test"]["accuracy"]  # doctest: +SKIP
    """
    call = {**locals(), **options}
    reading = take(options) | {"image_size": image_size, "pixel_max": pixel_max}
    build = model.build if isinstance(model, keras_tuner.HyperModel) else model
    config, space = split_space(model, {**options, "epochs": options.get("epochs") or TRIAL_EPOCHS})
    if config.family is catalogue.OWN and (isinstance(model, keras.Model) or not callable(build)):
        raise arguments.invalid(
            "model", "a name in the catalogue, or a function `build(hp)`", model
        )
    if input_max and not callable(build):
        raise arguments.invalid("input_max", "left out for a model of the catalogue", input_max)
    arguments.integer("trials", trials)
    arguments.optional_integer("workers", workers)
    again = None if isinstance(retrain, bool) else arguments.optional_integer("retrain", retrain)
    runtime = _command.runtime if _command else start_runtime(device, "none", xla)
    pool.exit_with_local_chief()
    first = build(keras_tuner.HyperParameters()) if callable(build) else None
    like = first if isinstance(first, keras.Model) else None
    label = like.name if like else config.model
    earlier = inputs.earlier_runs(f"{inputs.data_name(data)}-{config.model}-search", out, _command)
    with contextlib.ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        kept = out is not None or _command is not None
        folder = RunFolder(scratch / "search" if out is None else Path(out).expanduser())
        for whole in inputs.data_to_try(data, like, earlier, config.family, **reading):
            radii = inputs.named_radii(epsilons, tasks.find().default_epsilons(whole))
            scored_at, epsilon = next(iter(radii.items()))
            make = None
            if callable(build):
                white = functools.partial(
                    class_data.white_of, source=data, data=whole, input_max=input_max
                )
                make = functools.partial(OwnHyperModel, build, white)
            images = whole.with_validation(validation)
            if model is None:
                label = catalogue.DEFAULTS[images.noun]
                config, space = split_space(label, {**options, "epochs": config.epochs})
            search = Search(
                config,
                images,
                {**space, "k_per": k_per, "rank_per": rank_per},
                tuner,
                epsilon,
                runtime.xla,
                objective=objective,
                make=make,
            )
            if _command and out is None:
                name = f"{inputs.data_name(data)}-{config.model}-search"
                folder = RunFolder.under(_command.runs, name, search.settings, reuse_finished=True)
            if folder.continues(search.settings, overwrite, reuse_finished=True):
                break
        inputs.announce(images, verbose)
        if model is None:
            inputs.suggest_model(images, verbose)
        title = f"{label} on {inputs.data_name(data)}"
        if tuners.is_worker():
            return search.work(folder.place_for(search.settings, overwrite))
        progress.say(f"Searching {trials} trials of {label}{f' in {folder.path}' * kept}.", verbose)
        stack.enter_context(folder.lock())
        place = folder.place_for(search.settings, overwrite)
        command = _worker_command(call, place, scratch) if workers else []
        about = inputs.about(images, _command)
        place.start(search.settings, about, overwrite, reuse_finished=True)
        if verbose:
            _forecast(search, place, trials, workers or 1)
        outcome = _run(search, place, trials, workers or 0, command, verbose)
        results, winner = outcome.results, outcome.results[0]
        board = search_tables.leaderboard_table(results[:20])
        progress.say(f"\nValidation accuracy, certified at {scored_at}:\n{board}\n", verbose)
        summary = {"trials": len(results), "winner": winner.trial_id, "score": winner.score}
        summary |= {"values": winner.values, "config": outcome.settings}
        if not callable(build):
            source = {"data": os.fspath(data) if is_path(data) else "PATH", **reading}
            summary["command"] = search_tables.train_command(_as_options(outcome.settings, source))
            progress.say(f"To train the winner:\n  {summary['command']}\n", verbose)
        watched = verbose and progress.is_watched()
        found = tasks.find().evaluate(outcome.model, images, radii, show_progress=watched)
        run = Run(
            outcome.model, found, place.path if kept else None, outcome.history, results, summary
        )
        if kept:
            plots = page.write_search(place.path, results, leaderboard.pareto_front(results))
            plots["command"] = summary.get("command")
            run.write(f"Search over {title}", settings=outcome.settings, search=plots)
            folder.take_replacement()
            run = dataclasses.replace(run, folder=folder.path)
        if not retrain:
            return run
        best = TrainConfig(**{**outcome.settings, "epochs": again})
        own = search.own_model(outcome.hyperparameters)
        second = None
        if kept:
            settings = trainer.run_settings(best, whole, own)
            second = RunFolder.under(folder.path, "retrained", settings, reuse_finished=True)
            second.metrics.unlink(missing_ok=True)  # Its last checkpoint then stands for training.
        final = run_training(best, whole, own, second, runtime, radii, title, verbose, about=about)
        return dataclasses.replace(final, trials=results)


def _forecast(search: Search, folder: RunFolder, trials: int, workers: int) -> None:
    """Say what the first trial is, and how long those that are left will take."""
    progress.say(fitting.model_line(search.example))
    if left := max(trials - len(list(folder.path.glob("trials/trial_*"))), 0):
        at_once = min(workers, devices.gpu_count()) or 1  # On a CPU they share the cores.
        fitting.say_time(search.trial_seconds() * left / at_once)


def _as_options(settings: dict[str, Any], source: dict[str, Any]) -> dict[str, Any]:
    """Return a trial's configuration as the options of `train`, which chooses its own length."""
    options = {**source, **settings, **(settings["options"] or {})}
    options["train_radius"] = options["offset"]
    options["mixed_precision"] = options["precision"].partition("_")[2] or None
    left_out = ("options", "offset", "precision", "epochs")
    return {name: v for name, v in options.items() if v is not None and name not in left_out}


def _run(
    search: Search, folder: RunFolder, trials: int, workers: int, command: list[str], verbose: bool
) -> Outcome:
    """Run the trials, under one bar and with a line for each."""
    with progress.bar("Searching", trials, verbose and progress.is_watched()) as bar:

        def report(result: leaderboard.TrialResult, done: int) -> None:
            bar.update(done - bar.n)
            progress.say(f"[{done}/{trials}] {search_tables.trial_line(result)}", verbose)

        def advance(*_: Any) -> None:  # Within a trial, and never past its end.
            bar.update(min(1 / search.settings["epochs"], int(bar.n) + 0.99 - bar.n))

        hooks = [keras.callbacks.LambdaCallback(on_epoch_end=advance)]
        local: Any = {"local_workers": workers, "worker_command": command}
        return search.run(folder, trials, on_result=report, callbacks=hooks, **local)


def _worker_command(call: dict[str, Any], folder: RunFolder, scratch: Path) -> list[str]:
    """Return the command that repeats this call in another process."""
    if command := call["_command"]:
        program = [sys.executable, "-m", "keras_lipconv_command"]
        return [*program, *command.words, "--out", str(folder.path)]
    given = {name: value for name, value in call.items() if name != "options"}
    family = (
        None if callable(call["model"]) else catalogue.find(call["model"] or catalogue.DEFAULT)[0]
    )
    makers = [call["model"], family and family.builder]
    if any(getattr(maker, "__module__", None) == "__main__" for maker in makers):
        raise ValueError("Workers must import your `build(hp)`. Move it out of the main script.")
    try:
        job = pickle.dumps({**given, "out": folder.path, "verbose": False})
    except Exception as error:  # Each kind of object fails in a way of its own.
        raise ValueError(
            "Workers need `data` as a path or as arrays, and `model` as a name or a function at "
            "the top of a module."
        ) from error
    (scratch / "job").write_bytes(job)
    module = family.builder.__module__ if family else "keras_lipconv"
    script = (
        f"import sys, pickle; sys.path[:0] = {list(map(os.fspath, sys.path))!r}; "
        f"import keras_lipconv as klc, {module}; klc.tune(**pickle.load(open(sys.argv[1], 'rb')))"
    )
    return [sys.executable, "-c", script, str(scratch / "job")]
