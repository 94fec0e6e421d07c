"""Train a model, certify it, and write model.keras, metrics.json and report.html."""

import argparse

import keras_lipconv
from keras_lipconv.cli import flags as shared
from keras_lipconv.cli import startup
from keras_lipconv.models import catalogue
from keras_lipconv.training.config import configure


def add_flags(parser: argparse.ArgumentParser) -> None:
    """Add this subcommand's flags."""
    meaning = "the run's folder; an unfinished run in it resumes (default: one under runs/)"
    shared.add_output(parser, meaning)
    shared.add_epsilons(parser)
    epochs = "10; 30 on a few photographs; up to 100 on another small set"
    model, training, hardware = shared.add_training(parser, epochs, None)
    shared.add_options(model, searched=False)
    meaning = "give a stored --model a fresh last layer (default: if the data have other classes)"
    shared.add(model, "--new-head", bool, meaning)
    shared.add(model, "--freeze-body", bool, "train only that new layer")
    meaning = "the radius whose margin the loss asks for (default: the recipe's)"
    shared.add_train_radius(training, shared.radius, "R", meaning)
    shared.add(training, "--learning-rate X", shared.positive, "the peak (default: the recipe's)")
    kinds = ("auto", "none", "mirrored", "multi_worker")
    shared.add(hardware, "--strategy", kinds, "auto follows TF_CONFIG, or mirrors GPUs", "auto")


def run(flags: argparse.Namespace) -> None:
    """Do what the flags ask."""
    options = startup.options(flags, "strategy", "xla")
    for name in catalogue.all_options():
        if isinstance(options[name], list) and len(options[name]) == 1:
            (options[name],) = options[name]
    configure(flags.model, shared.settings(options))  # Mistakes show before the backend loads.
    command = startup.command(flags)
    if run := keras_lipconv.train(**options, _command=command):
        print(f"\n{run}\nWrote model.keras, metrics.json and report.html in {run.folder}.")
