"""Export a saved model to SavedModel, LiteRT or ONNX."""

import argparse

from keras_lipconv.cli import flags as shared
from keras_lipconv.cli import startup, values
from keras_lipconv.export.formats import FORMATS
from keras_lipconv.models import stored
from keras_lipconv.utils.aliases import Pair, Shape
from keras_lipconv.workflows.export import export_model


def add_flags(parser: argparse.ArgumentParser) -> None:
    """Add this subcommand's flags."""
    shared.add_model_file(parser)
    meaning = "a .tflite or .onnx file, or a folder for a SavedModel"
    shared.add_output(parser, meaning, required=True)
    shared.add(parser, "--format", FORMATS, "default: by --out's ending")
    shared.add(parser, "--image-size N|HxW", values.size, "for a model that leaves the size open")
    shared.add(parser, "--radius", bool, "also return each answer's certificate")
    shared.add_epsilon(parser, "for regression, the radius of its intervals")
    shared.add(parser, "--fold-head", bool, "fold the last hidden layer, for a smaller file")
    shared.add_task(parser)
    shared.add_threshold(parser)


def run(flags: argparse.Namespace) -> None:
    """Do what the flags ask."""
    if flags.out.resolve() == flags.model.resolve():
        raise ValueError("--out is the model itself. Choose another path.")
    startup.start_backend(flags)
    model = stored.load(flags.model)
    options = startup.options(flags, "model", "out", "format", "image_size")
    if flags.image_size:
        options["input_shape"] = _sample_shape(flags.image_size, model.inputs[0].shape)
    with startup.silenced(flags):
        difference = export_model(model, flags.out, flags.format, **options)
    print(f"Wrote {flags.out}. In its own runtime its outputs match within {difference:.1e}.")
    print("Certificates hold for it in float32. Quantising it voids them.")


def _sample_shape(size: Pair, declared: Shape) -> Shape:
    """Return the shape of an image, or of a signal or a cube where the model takes those."""
    height, width = size
    axes = len(declared) - 2
    if height == width:
        return (*[height] * axes, declared[-1])
    return (height, width, declared[-1])
