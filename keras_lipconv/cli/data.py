"""Show how a data set is read, and what training on it would take."""

import argparse
from pathlib import Path

from keras_lipconv.cli import flags as shared
from keras_lipconv.cli import startup
from keras_lipconv.workflows.describe import describe


def add_flags(parser: argparse.ArgumentParser) -> None:
    """Add this subcommand's flags."""
    shared.add(parser, "data PATH", str, shared.SOURCES)
    shared.add(parser, "--sheet FILE.png", Path, "draw each class as the model gets it")
    shared.add(parser, "--overwrite", bool, "replace an earlier sheet")
    meaning = "as in `train`, or a .keras file as in `certify` (default: the best for the data)"
    shared.add(parser, "--model", str, meaning)
    shared.add_task(parser, training=True)
    shared.add_validation(parser, None)
    shared.add_reading(parser.add_argument_group("data"), training=True)
    shared.add_device(parser)


def run(flags: argparse.Namespace) -> None:
    """Do what the flags ask."""
    if flags.sheet and flags.sheet.suffix.lower() != ".png":
        raise ValueError(f"--sheet must end in .png. Received: {flags.sheet}")
    if flags.sheet and flags.sheet.exists() and not flags.overwrite:
        raise ValueError(f"{flags.sheet} exists. Choose another --sheet, or pass --overwrite.")
    startup.start_backend(flags)
    describe(**startup.options(flags, "overwrite"))
