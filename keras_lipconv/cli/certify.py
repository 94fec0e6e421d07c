"""Certify a saved model on labelled data."""

import argparse

import keras_lipconv
from keras_lipconv.cli import flags as shared
from keras_lipconv.cli import startup
from keras_lipconv.tasks.findings import layer_table


def add_flags(parser: argparse.ArgumentParser) -> None:
    """Add this subcommand's flags."""
    shared.add_model_file(parser)
    shared.add_data(parser, training=False)
    shared.add_output(
        parser, "a folder for metrics.json, report.html and radii.csv (default: only print)"
    )
    shared.add_radii(parser)
    shared.add_refinement(parser)
    shared.add_box(parser)
    shared.add_task(parser)
    shared.add_threshold(parser)
    shared.add(parser, "--layers", bool, "also print each layer's bound")
    shared.add_device(parser)


def run(flags: argparse.Namespace) -> None:
    """Do what the flags ask."""
    startup.start_backend(flags)
    result = keras_lipconv.evaluate(**startup.options(flags, "layers"))
    if flags.layers:
        print(f"\n{layer_table(result.evaluation.layer_bounds())}")
    print(f"\n{result}")
    if flags.out:
        print(f"Wrote metrics.json, report.html and radii.csv in {flags.out}.")
