"""Make a trained model smaller, and write model.keras, metrics.json and report.html."""

import argparse

import keras_lipconv
from keras_lipconv.cli import flags as shared
from keras_lipconv.cli import startup, values
from keras_lipconv.training import distilling
from keras_lipconv.utils.arguments import AUGMENTATIONS


def add_flags(parser: argparse.ArgumentParser) -> None:
    """Add this subcommand's flags."""
    shared.add_model_file(parser)
    meaning = "the most weights: a count, or below 1 a share of all that the model has"
    shared.add(parser, "--max-weights X", values.positive, meaning, default=0.5)
    meaning = "also make a PSD, a low-rank, a separable and a narrower model, and say which won"
    shared.add(parser, "--compare", bool, meaning)
    meaning = "the run's folder; an unfinished run in it resumes (default: one under runs/)"
    shared.add_output(parser, meaning)

    data = parser.add_argument_group("data")
    meaning = f"{shared.SOURCES}; or without labels, a folder of images or an .npy file"
    shared.add(data, "--data", str, meaning, required=True)
    shared.add_reading(data, training=True)
    shared.add_input_max(data)
    shared.add_task(data, training=True)

    group = parser.add_argument_group("distilling")
    shared.add(group, "--epochs N", int, "0 for none (default: about 2,000 steps, in 2 to 30)")
    shared.add(group, "--batch-size N", values.count, "samples per step", distilling.BATCH_SIZE)
    meaning = "the peak, as a share of each layer's weights"
    shared.add(group, "--learning-rate X", values.positive, meaning, distilling.LEARNING_RATE)
    shared.add(group, "--augment", AUGMENTATIONS, "default: shift for images")
    shared.add(group, "--seed N", int, "seed of the fitted samples and the batches", default=0)
    shared.add_device(group)


def run(flags: argparse.Namespace) -> None:
    """Do what the flags ask."""
    result = keras_lipconv.compress(**startup.options(flags), _command=startup.command(flags))
    print(f"\n{result}")
    print(f"Wrote model.keras, metrics.json and report.html in {result.folder}.")
