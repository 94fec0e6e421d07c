"""Search over k, t and rank with KerasTuner, and keep the best model."""

import argparse

import keras_lipconv
from keras_lipconv.cli import flags as shared
from keras_lipconv.cli import startup, values
from keras_lipconv.training.config import TRIAL_EPOCHS


def add_flags(parser: argparse.ArgumentParser) -> None:
    """Add this subcommand's flags."""
    meaning = "the search's folder; a search in it goes on (default: one under runs/)"
    shared.add_output(parser, meaning)
    shared.add_radii(parser)
    shared.add_refinement(parser, after_training=True)
    meaning = "in all; a larger number continues a search"
    shared.add(parser, "--trials N", values.count, meaning, default=12)
    meaning = "end the trials in time; with --retrain they get a third, and the winner the rest"
    shared.add(parser, "--minutes N", values.positive, meaning)
    tuners = ("stepwise", "random", "hyperband", "bayesian", "grid")
    shared.add(parser, "--tuner", tuners, "the method (default: stepwise)")
    meaning = "what scores a trial: certified, clean, loss, mean_radius or a Keras metric's name "
    meaning += "(default: certified, for a 1-Lipschitz model)"
    shared.add(parser, "--objective NAME", str, meaning)
    meaning = "which way is better, if the objective's name does not show it"
    shared.add(parser, "--direction", ("max", "min"), meaning)
    meaning = "train the winner again on all training images, for N epochs or as long as `train`"
    shared.add(parser, "--retrain N", values.count, meaning, nargs="?", const=True)

    default_epochs = f"of a full trial: as in `train` if stepwise, else {TRIAL_EPOCHS}"
    groups = shared.add_training(parser, default_epochs, validation=0.1)
    shared.add(groups.hardware, "--workers N", values.count, "local processes, one per GPU in turn")

    meaning = "Lists with commas; one value fixes it. `keras-lipconv models` shows the defaults."
    space = parser.add_argument_group("search space", meaning)
    shared.add_options(space, searched=True)
    shared.add(space, "--k-per", ("stage", "layer", "model"), "what has a k of its own", "stage")
    shared.add(space, "--rank-per", ("model", "layer"), "what has a rank of its own", "model")
    meaning = "try no larger model: a count, or up to 1 a share of the largest"
    shared.add(space, "--max-weights N", values.positive, meaning)
    radii = values.listed(values.radius)
    shared.add(space, "--train-radius R,...", radii, "the radius to train for")
    rates = values.listed(values.positive)
    shared.add(space, "--learning-rate X,...", rates, "the schedule's peak")


def run(flags: argparse.Namespace) -> None:
    """Do what the flags ask."""
    command = startup.command(flags)
    result = keras_lipconv.tune(**startup.options(flags, "xla"), _command=command)
    if result is None:  # A worker leaves the report to its chief.
        return
    winner = f"The winner, trial {result.trials[0].trial_id}"
    if flags.retrain:
        winner += ", trained again"
        written = "model.keras, metrics.json and report.html"
    else:
        written = "model.keras, metrics.json, leaderboard.csv and report.html"
    print(f"{winner}:\n{result}")
    print(f"Wrote {written} in {result.folder}.")
