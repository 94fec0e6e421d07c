"""Train a model, certify it, and write model.keras, metrics.json and report.html."""

import argparse
import contextlib
from pathlib import Path
from typing import Any

from keras_lipconv.cli import flags as shared
from keras_lipconv.cli import startup
from keras_lipconv.models import catalogue
from keras_lipconv.training.config import TrainConfig


def add_flags(parser: argparse.ArgumentParser) -> None:
    """Add this subcommand's flags."""
    meaning = "the run's folder; an unfinished run in it resumes (default: one under runs/)"
    shared.add_output(parser, meaning)
    shared.add_epsilons(parser)
    model, training, hardware = shared.add_training(parser, "10, or up to 100 on a small set", 0)
    shared.add_options(model, searched=False)
    meaning = "the radius whose margin the loss asks for (default: the recipe's)"
    shared.add_train_radius(training, shared.radius, "R", meaning)
    shared.add(training, "--learning-rate X", shared.positive, "the peak (default: the recipe's)")
    kinds = ("auto", "none", "mirrored", "multi_worker")
    shared.add(hardware, "--strategy", kinds, "auto follows TF_CONFIG, or mirrors GPUs", "auto")


def run(flags: argparse.Namespace) -> None:
    """Do what the flags ask."""
    given = {name: getattr(flags, name) for name in ("learning_rate", *catalogue.all_options())}
    given = {name: v[0] if isinstance(v, list) and len(v) == 1 else v for name, v in given.items()}
    config = TrainConfig.of(**shared.shared_settings(flags), **given, offset=flags.train_radius)
    runtime = startup.start_backend(flags)

    from keras_lipconv.reports import page, tables
    from keras_lipconv.training import trainer
    from keras_lipconv.training.evaluation import evaluate
    from keras_lipconv.training.run_folder import RunFolder

    if runtime.workers > 1 and flags.out is None:
        raise ValueError("Several workers need an explicit --out.")
    if flags.out and not flags.overwrite:
        RunFolder(flags.out).refuse_if_finished()
    data = startup.training_data(flags)
    name, settings = startup.data_name(flags.data), trainer.run_settings(config, data)
    folder = (
        RunFolder(flags.out)
        if flags.out
        else RunFolder.under(Path("runs"), f"{name}-{config.model}", settings)
    )
    print(
        f"Training {config.model} for {settings['epochs']} epoch(s) in {folder.path}.", flush=True
    )
    with folder.lock() if runtime.is_chief else contextlib.nullcontext():
        about = {"command": flags.argv, "class_names": data.class_names}
        how: Any = {"overwrite": flags.overwrite, "verbose": 1 if startup.on_terminal() else 2}
        model = trainer.train(config, data, folder, runtime=runtime, about=about, **how)
        if model is None:
            return
        print("Certifying.", flush=True)
        evaluation = evaluate(model, data, flags.epsilons, startup.on_terminal())
        title, history = f"{config.model} on {name}", folder.history()
        page.write_results(folder.path, evaluation, title, history=history, settings=settings)
    print(f"\n{tables.accuracy_table(evaluation)}\n", *tables.bound_remarks(evaluation), sep="\n")
    print(f"Wrote model.keras, metrics.json and report.html in {folder.path}.")
