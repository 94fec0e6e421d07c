"""Say what unlabelled images are, and give each answer's certified radius."""

import argparse
from pathlib import Path

import keras_lipconv
from keras_lipconv.certification.methods import METHODS
from keras_lipconv.cli import flags as shared
from keras_lipconv.cli import startup
from keras_lipconv.models import pixels, stored
from keras_lipconv.tasks import columns

_SHOWN_WITH_CSV = 20


def add_flags(parser: argparse.ArgumentParser) -> None:
    """Add this subcommand's flags."""
    shared.add_model_file(parser)
    shared.add(
        parser,
        "inputs FILE_OR_FOLDER",
        Path,
        "images, sounds, folders, tables or .npy files",
        nargs="+",
    )
    shared.add_output(parser, "a CSV file for the results (default: only print)")
    shared.add(parser, "--method", METHODS, "local gives larger radii, but slowly", "global")
    shared.add_box(parser)
    shared.add_decoding(parser)
    shared.add_input_max(parser)
    shared.add_task(parser)
    shared.add_threshold(parser)
    shared.add_device(parser)


def run(flags: argparse.Namespace) -> None:
    """Do what the flags ask."""
    if flags.out and flags.out.suffix.lower() != ".csv":
        raise ValueError(f"--out must end in .csv. Received: {flags.out}")
    if flags.out and flags.out.exists() and not flags.overwrite:
        raise ValueError(f"{flags.out} exists. Choose another --out, or pass --overwrite.")
    startup.start_backend(flags)
    model = stored.load(flags.model)
    result = keras_lipconv.predict(model, **startup.options(flags, "model", "out", "overwrite"))
    lines = str(result).split("\n")
    if flags.out:
        result.to_csv(flags.out)
        lines = lines[: _SHOWN_WITH_CSV + 1]
    print(*lines, sep="\n")
    unit = "It is for the file's own pixels, with white as 1."
    if pixels.takes_signals(model):
        unit = "It is in the input's own units."
    if pixels.sample_rate(model):
        unit = "It is for the sound's own samples, with full scale as 1."
    if result.column_radii:
        unit = columns.legend(model, result.column_radii)
    print(f"\nNo change of a smaller L2 norm than the radius alters the class. {unit}")
    if flags.box:
        low, high = flags.box
        print(f"That holds only for changes that keep every value in [{low:g}, {high:g}].")
    if flags.out:
        print(f"Wrote all {len(result.radii):,} to {flags.out}.")
