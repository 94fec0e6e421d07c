"""Flags and value types that several subcommands share."""

import argparse
import fractions
from collections.abc import Callable
from pathlib import Path
from typing import Any

from keras_lipconv.training.config import CHOICES, MODEL_NAMES


def _type(
    convert: Callable[[str], Any], accept: Callable[[Any], bool], rule: str
) -> Callable[[str], Any]:
    def parse(text: str) -> Any:
        try:
            if accept(value := convert(text)):
                return value
        except (ValueError, ArithmeticError):
            pass
        raise argparse.ArgumentTypeError(f"must be {rule}, not {text!r}")

    return parse


def _fraction(text: str) -> float:
    return float(fractions.Fraction(text))


count = _type(int, lambda value: value > 0, "an integer of at least 1")
radius = _type(_fraction, lambda value: value >= 0, "a number of at least 0, like 0.5 or 36/255")
positive = _type(_fraction, lambda value: value > 0, "a number above 0")
ratio = _type(_fraction, lambda value: 0 < value <= 1, "a fraction above 0 and at most 1")
share = _type(_fraction, lambda value: 0 <= value < 1, "a fraction of at least 0 and below 1")
size = _type(
    lambda text: tuple(
        map(int, (text.lower().split("x") * 2)[: max(text.lower().count("x") + 1, 2)])
    ),
    lambda value: len(value) == 2 and min(value) > 0,
    "a side like 64, or a height and width like 48x64",
)


def one_of(options: tuple[str, ...]) -> Callable[[str], Any]:
    """Return the type of a word from `options`."""
    return _type(str, options.__contains__, "one of " + ", ".join(options))


def listed(item: Callable[[str], Any], none: str | None = None) -> Callable[[str], list[Any]]:
    """Return the type of a list with commas, in which the word `none` stands for `None`."""
    return lambda text: [
        None if word.strip() == none else item(word.strip()) for word in text.split(",")
    ]


def named_radii(text: str) -> dict[str, float]:
    """Parse radii, keeping each one's spelling as its name."""
    return {word.strip(): radius(word) for word in text.split(",")}


def add_data(parser: argparse.ArgumentParser, training: bool) -> None:
    """Add the flags that say which images to read."""
    group = parser.add_argument_group("data")
    group.add_argument(
        "--data",
        default="digits",
        required=not training,
        help="digits, tfds:NAME, or the path of a folder, an .npz file or a CSV file"
        + " (default: digits)" * training,
    )
    group.add_argument(
        "--pixel-max",
        type=positive,
        metavar="X",
        help="the value of white in arrays, if it is not clearly 1 or 255",
    )
    if not training:
        group.add_argument(
            "--input-max",
            type=positive,
            metavar="X",
            help="the value that the model takes for white (default: 1); radii stay in units of 1",
        )
    else:
        group.add_argument(
            "--image-size",
            type=size,
            metavar="N|HxW",
            help="scale and crop image files to this (default: their commonest size, up to 160)",
        )


def add_model_file(parser: argparse.ArgumentParser) -> None:
    """Add the model to load."""
    parser.add_argument("model", type=Path, metavar="MODEL.keras", help="a saved Keras model")


def add_output(parser: argparse.ArgumentParser, meaning: str, required: bool = False) -> None:
    """Add where to write."""
    parser.add_argument("--out", type=Path, metavar="PATH", required=required, help=meaning)
    parser.add_argument("--overwrite", action="store_true", help="replace earlier results there")


def add_threshold(parser: argparse.ArgumentParser) -> None:
    """Add the flag for a model whose one output is not a logit."""
    parser.add_argument(
        "--threshold",
        type=float,
        metavar="X",
        help="for a model of one output that is no logit or sigmoid: the class is 1 above this",
    )


def add_device(parser: Any) -> None:
    """Add the choice of device."""
    parser.add_argument(
        "--device",
        choices=("auto", "cpu", "gpu"),
        default="auto",
        help="auto uses a GPU if there is one",
    )


def add_epsilons(parser: argparse.ArgumentParser, default: str = "36/255,72/255,108/255") -> None:
    """Add the radii to report."""
    parser.add_argument(
        "--epsilons",
        type=named_radii,
        metavar="R,R,...",
        help=f"the radii to report (default: {default})",
    )


def add_training(
    parser: argparse.ArgumentParser, default_epochs: str, validation: float
) -> tuple[Any, Any, Any]:
    """Add what `train` and `tune` share. Returns the model, training and hardware groups."""
    add_data(parser, training=True)
    model, training, hardware = map(parser.add_argument_group, ("model", "training", "hardware"))
    model.add_argument(
        "--model", default="lipconvnet-5", help=f"{MODEL_NAMES} (default: lipconvnet-5)"
    )
    model.add_argument(
        "--width",
        type=count,
        metavar="N",
        help="channels of the first stage (default: 16 for a lipconvnet, else the model's own)",
    )
    model.add_argument(
        "--head",
        choices=CHOICES["head"],
        help="of a 1-Lipschitz model (default: orthogonal in a lipconvnet, else unit_row)",
    )
    training.add_argument("--epochs", type=count, metavar="N", help=f"default: {default_epochs}")
    training.add_argument(
        "--batch-size",
        "--batch_size",
        type=count,
        metavar="N",
        help="images per step, over all devices (default: 128, or the recipe's)",
    )
    training.add_argument("--augment", choices=CHOICES["augment"], help="default: the recipe's")
    training.add_argument(
        "--validation",
        type=share,
        default=validation,
        metavar="X",
        help="share of the training images to hold out, if the data have no validation split "
        f"(default: {validation:g})",
    )
    training.add_argument(
        "--seed",
        type=int,
        default=0,
        metavar="N",
        help="seed of the weights and the batches (default: 0)",
    )
    add_device(hardware)
    hardware.add_argument(
        "--mixed-precision",
        nargs="?",
        const="float16",
        choices=("float16", "bfloat16"),
        help="compute in 16 bits; certificates stay in float32",
    )
    hardware.add_argument(
        "--xla",
        action=argparse.BooleanOptionalAction,
        help="compile the training step (default: on one GPU only)",
    )
    return model, training, hardware


def shared_settings(flags: argparse.Namespace) -> dict[str, Any]:
    """Return the fields of `TrainConfig` that `add_training` added."""
    names = ("model", "width", "head", "epochs", "batch_size", "augment", "seed")
    precision = f"mixed_{flags.mixed_precision}" if flags.mixed_precision else "float32"
    return {**{name: getattr(flags, name) for name in names}, "precision": precision}
