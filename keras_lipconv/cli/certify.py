"""Certify a saved model on labelled images."""

import argparse

import keras_lipconv
from keras_lipconv.cli import flags as shared
from keras_lipconv.cli import startup


def add_flags(parser: argparse.ArgumentParser) -> None:
    """Add this subcommand's flags."""
    shared.add_model_file(parser)
    shared.add_data(parser, training=False)
    shared.add_output(
        parser, "a folder for metrics.json, report.html and radii.csv (default: only print)"
    )
    shared.add_epsilons(parser)
    shared.add_threshold(parser)
    parser.add_argument("--layers", action="store_true", help="also print each layer's bound")
    shared.add_device(parser)


def run(flags: argparse.Namespace) -> None:
    """Do what the flags ask."""
    startup.require_model_file(flags.model)
    startup.start_backend(flags)

    from keras_lipconv.reports import tables

    run = keras_lipconv.evaluate(**startup.options(flags, "layers"))
    if flags.layers:
        print(f"\n{tables.layer_table(run.evaluation)}")
    print(f"\n{run}")
    if flags.out:
        print(f"Wrote metrics.json, report.html and radii.csv in {flags.out}.")
