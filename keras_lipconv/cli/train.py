"""Train a model, certify it, and write model.keras, metrics.json and report.html."""

import argparse

import keras_lipconv
from keras_lipconv.cli import flags as shared
from keras_lipconv.cli import startup, values
from keras_lipconv.models import catalogue


def add_flags(parser: argparse.ArgumentParser) -> None:
    """Add this subcommand's flags."""
    meaning = "the run's folder; an unfinished run in it resumes (default: one under runs/)"
    shared.add_output(parser, meaning)
    shared.add_radii(parser)
    shared.add_refinement(parser, after_training=True)
    default_epochs = "10; 30 on a few photographs; up to 100 on another small set"
    groups = shared.add_training(parser, default_epochs, validation=None)

    shared.add_options(groups.model, searched=False)
    meaning = "give a stored --model a fresh last layer (default: if the data have other classes)"
    shared.add(groups.model, "--new-head", bool, meaning)
    shared.add(groups.model, "--freeze-body", bool, "train only that new layer")

    meaning = "the radius whose margin the loss asks for (default: the recipe's)"
    shared.add(groups.training, "--train-radius R", values.radius, meaning)
    meaning = "the peak (default: the recipe's)"
    shared.add(groups.training, "--learning-rate X", values.positive, meaning)

    strategies = ("auto", "none", "mirrored", "multi_worker")
    meaning = "auto follows TF_CONFIG, or mirrors GPUs"
    shared.add(groups.hardware, "--strategy", strategies, meaning, default="auto")


def run(flags: argparse.Namespace) -> None:
    """Do what the flags ask."""
    options = startup.options(flags, "strategy", "xla")
    for name in catalogue.all_options():
        given = options[name]
        if isinstance(given, list) and len(given) == 1:  # One value is for every layer.
            options[name] = given[0]
    command = startup.command(flags)
    result = keras_lipconv.train(**options, _command=command)
    if result is None:  # Of several workers, only the first reports.
        return
    print(f"\n{result}")
    print(f"Wrote model.keras, metrics.json and report.html in {result.folder}.")
