"""Search over k, t and rank with KerasTuner, and keep the best model."""

import argparse

import keras_lipconv
from keras_lipconv.cli import flags as shared
from keras_lipconv.cli import startup
from keras_lipconv.training.config import TRIAL_EPOCHS, split_space

DEFAULT_EPOCHS = TRIAL_EPOCHS


def add_flags(parser: argparse.ArgumentParser) -> None:
    """Add this subcommand's flags."""
    meaning = "the search's folder; a search in it goes on (default: one under runs/)"
    shared.add_output(parser, meaning)
    shared.add_epsilons(parser)
    shared.add(parser, "--trials N", shared.count, "in all; a larger number continues a search", 12)
    shared.add(
        parser, "--tuner", ("random", "hyperband", "bayesian", "grid"), "the method", "random"
    )
    meaning = "the accuracy that scores a trial (default: certified, for a 1-Lipschitz model)"
    shared.add(parser, "--objective", ("certified", "clean"), meaning)
    meaning = "train the winner again on all training images, for N epochs or as long as `train`"
    shared.add(parser, "--retrain N", shared.count, meaning, nargs="?", const=True)
    _, _, hardware = shared.add_training(parser, f"{DEFAULT_EPOCHS} a trial; Hyperband's most", 0.1)
    shared.add(hardware, "--workers N", shared.count, "local processes, one per GPU in turn")
    meaning = "Lists with commas; one value fixes it. `keras-lipconv models` shows the defaults."
    space = parser.add_argument_group("search space", meaning)
    shared.add_options(space, searched=True)
    shared.add(space, "--k-per", ("stage", "layer", "model"), "what has a k of its own", "stage")
    shared.add(space, "--rank-per", ("model", "layer"), "what has a rank of its own", "model")
    shared.add_train_radius(space, shared.listed(shared.radius), "R,...", "the radius to train for")
    shared.add(
        space, "--learning-rate X,...", shared.listed(shared.positive), "the schedule's peak"
    )


def run(flags: argparse.Namespace) -> None:
    """Do what the flags ask."""
    options = startup.options(flags, "xla")
    split_space(flags.model, shared.settings(options))  # Mistakes show before the backend loads.
    command = startup.command(flags)
    if run := keras_lipconv.tune(**options, _command=command):
        print(
            f"The winner, trial {run.trials[0].trial_id}{', trained again' * bool(flags.retrain)}:"
        )
        board = "" if flags.retrain else ", leaderboard.csv"
        print(f"{run}\nWrote model.keras, metrics.json{board} and report.html in {run.folder}.")
