"""Give the class, labels, mask or value of unlabelled inputs, each with its certificate."""

import argparse
from pathlib import Path

import keras

import keras_lipconv
from keras_lipconv.certification.methods import METHODS
from keras_lipconv.cli import flags as shared
from keras_lipconv.cli import startup
from keras_lipconv.models import pixels, stored
from keras_lipconv.tasks import columns
from keras_lipconv.tasks.answers import Answers

_SHOWN_WITH_OUT = 20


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
    meaning = "a CSV file for the results, or a folder for masks and images (default: only print)"
    shared.add_output(parser, meaning)
    meaning = "the radius of a regression's intervals, or of the certified pixels"
    shared.add_epsilon(parser, meaning)
    shared.add_norm(parser, "the radii")
    shared.add(parser, "--method", METHODS, "local gives larger radii, but slowly", "global")
    shared.add_box(parser)
    shared.add_decoding(parser)
    shared.add_input_max(parser)
    shared.add_task(parser)
    shared.add_threshold(parser)
    shared.add_device(parser)


def run(flags: argparse.Namespace) -> None:
    """Do what the flags ask."""
    if flags.out and flags.out.exists() and not flags.overwrite:
        raise ValueError(f"{flags.out} exists. Choose another --out, or pass --overwrite.")
    startup.start_backend(flags)
    model = stored.load(flags.model)
    if flags.out:
        _require_fitting(flags.out, model)
    result = keras_lipconv.predict(model, **startup.options(flags, "model", "out", "overwrite"))
    if flags.out:
        result.write(flags.out)
    print(result.table(_SHOWN_WITH_OUT if flags.out else None))
    print(f"\n{result.guarantee()} {_unit(model, result)}")
    if flags.box:
        low, high = flags.box
        print(f"That holds only for changes that keep every value in [{low:g}, {high:g}].")
    if flags.out:
        print(f"Wrote all {len(result):,} to {flags.out}.")


def _require_fitting(out: Path, model: keras.Model) -> None:
    gives_files = len(model.outputs[0].shape) > 2
    is_table = out.suffix.lower() == ".csv"
    if gives_files and (is_table or out.is_file()):
        raise ValueError(f"--out must be a folder, for a file of each answer. Received: {out}")
    if not gives_files and not is_table:
        raise ValueError(f"--out must end in .csv. Received: {out}")


def _unit(model: keras.Model, result: Answers) -> str:
    column_radii = getattr(result, "column_radii", None)
    if column_radii:
        return columns.legend(model, column_radii)
    if pixels.sample_rate(model):
        return "A radius is for the sound's own samples, with full scale as 1."
    if pixels.takes_signals(model):
        return "A radius is in the input's own units."
    return "A radius is for the file's own pixels, with white as 1."
