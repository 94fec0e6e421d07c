"""Flags and value types that several subcommands share."""

import argparse
import fractions
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from keras_lipconv.models import catalogue
from keras_lipconv.models.options import Option
from keras_lipconv.training.config import CHOICES, TrainConfig, as_list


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
    lambda text: tuple(map(int, text.lower().split("x") if "x" in text.lower() else [text] * 2)),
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


def type_of(option: Option) -> Callable[[str], Any]:
    """Return the type of one value of a family's option. The catalogue checks its range."""
    if isinstance(option.values, range):
        return count if option.values[0] > 0 else int
    return one_of(tuple(option.words)) if option.words else positive


def add(parser: Any, name: str, kind: Any, help: str, default: Any = None, **more: Any) -> None:
    """Add a flag, as in `--count N`. Its `kind` is `bool`, its choices or its type."""
    name, _, metavar = name.partition(" ")
    if kind is bool:
        more["action"] = "store_true"
    else:
        more["choices" if isinstance(kind, Collection) else "type"] = kind
        more.update(metavar=metavar or None, default=default)
    parser.add_argument(
        *name.split("|"), help=help + f" (default: {default})" * (default is not None), **more
    )


SOURCES = "digits, tfds:NAME, or the path of a folder, a zip or tar file, a table or an .npz file"


def add_data(parser: argparse.ArgumentParser, training: bool) -> None:
    """Add the flags that say which images to read."""
    group = parser.add_argument_group("data")
    add(group, "--data", str, SOURCES, "digits" if training else None, required=not training)
    add_reading(group, training)
    add_input_max(group)


def add_reading(group: Any, training: bool) -> None:
    """Add the flags that settle what a source leaves open."""
    if training:
        meaning = "scale and crop image files to this (default: their usual size, up to 64 or 160)"
        add(group, "--image-size N|HxW", size, meaning)
    add(group, "--label-column NAME", str, "a table's labels; `none` takes a folder's names")
    add(group, "--file-column NAME", str, "a table's file names or ids")
    add(group, "--feature-columns A,B,...", str, "a table's numbers (default: all but the ids)")
    add(group, "--split-column NAME", str, "a table's splits, or `none`")
    add(group, "--image-dir PATH", Path, "the folder of the images that a table names")
    add(group, "--encoding NAME", str, "of a table or of a zip file's names, such as cp1251")
    add(group, "--class-order A,B,...", str, "the classes in order, or `number` or `text`")
    add(group, "--data-format", ("channels_last", "channels_first"), "of arrays")
    add(group, "--dims 0|1|2|3", int, "of a sample: a row, a sequence, an image or a volume")
    add_decoding(group)


def add_decoding(group: Any) -> None:
    """Add the flags for images that cannot be read as they are."""
    meaning = "the value of white in arrays and 16-bit images, such as 4095 for 12 bits"
    add(group, "--pixel-max X", positive, meaning)
    add(group, "--skip-corrupt", bool, "leave out the images that cannot be read")


def add_validation(group: Any, default: float | None) -> None:
    """Add the share to hold out."""
    meaning = "share of the training images to hold out, if the data have no validation split"
    usual = " (default: 0.1 of a few photographs, else 0)" * (default is None)
    add(group, "--validation X", share, meaning + usual, default)


def add_input_max(parser: Any) -> None:
    """Add the flag for a model that does not take pixels in [0, 1]."""
    meaning = "the value that your own model takes for white (default: 1); radii stay in units of 1"
    add(parser, "--input-max X", positive, meaning)


def add_model_file(parser: argparse.ArgumentParser) -> None:
    """Add the model to load."""
    add(
        parser,
        "model MODEL.keras",
        Path,
        "a saved Keras model, or cifar10 for the one in the package",
    )


def add_output(parser: argparse.ArgumentParser, meaning: str, required: bool = False) -> None:
    """Add where to write."""
    add(parser, "--out PATH", Path, meaning, required=required)
    add(parser, "--overwrite", bool, "replace earlier results there")


def add_threshold(parser: argparse.ArgumentParser) -> None:
    """Add the flag for a model whose one output is not a logit."""
    meaning = "for a model of one output that is no logit or sigmoid: the class is 1 above this"
    add(parser, "--threshold X", float, meaning)


def add_device(parser: Any) -> None:
    """Add the choice of device."""
    add(parser, "--device", ("auto", "cpu", "gpu"), "auto uses a GPU if there is one", "auto")


def add_epsilons(parser: argparse.ArgumentParser, default: str = "36/255,72/255,108/255") -> None:
    """Add the radii to report."""
    add(parser, "--epsilons R,R,...", named_radii, f"the radii to report (default: {default})")


def add_train_radius(parser: Any, kind: Any, metavar: str, meaning: str) -> None:
    """Add the radius to train for, also under its first name, which is a margin's in Python."""
    add(parser, f"--train-radius {metavar}", kind, meaning)
    parser.add_argument("--offset", dest="train_radius", type=kind, help=argparse.SUPPRESS)


def add_training(
    parser: argparse.ArgumentParser, default_epochs: str, validation: float | None
) -> tuple[Any, Any, Any]:
    """Add what `train` and `tune` share. Returns the model, training and hardware groups."""
    add_data(parser, training=True)
    model, training, hardware = map(parser.add_argument_group, ("model", "training", "hardware"))
    meaning = f"{catalogue.model_names()}; or in `train` cifar10 or a .keras file to start from"
    add(model, "--model", str, f"{meaning} (default: {catalogue.DEFAULT}, or by the kind of data)")
    add(training, "--epochs N", count, f"default: {default_epochs}")
    meaning = "images per step, over all devices (default: 128, or the recipe's)"
    add(training, "--batch-size|--batch_size N", count, meaning)
    add(training, "--recipe", CHOICES["recipe"], "default: the model's")
    for name in ("loss", "augment"):
        add(training, f"--{name}", CHOICES[name], "default: the recipe's")
    add_validation(training, validation)
    add(training, "--seed N", int, "seed of the weights and the batches", 0)
    add_device(hardware)
    kinds, meaning = ("float16", "bfloat16"), "compute in 16 bits; certificates stay in float32"
    add(hardware, "--mixed-precision", kinds, meaning, nargs="?", const="float16")
    meaning = "compile the training step (default: on one GPU only)"
    hardware.add_argument("--xla", action=argparse.BooleanOptionalAction, help=meaning)
    return model, training, hardware


def add_options(parser: Any, searched: bool) -> None:
    """Add a flag for each option in the catalogue. For a search, each takes a list."""
    for name, option in catalogue.all_options().items():
        kind, shown = (
            type_of(option),
            "|".join(option.words) or ("N" if isinstance(option.values, range) else "X"),
        )
        if searched or option.per_layer:
            is_auto = option.per_layer and name != "rank_ratio"
            kind, shown = listed(kind, "auto" if is_auto else "none"), f"{shown},..."
        meaning = option.help + ": one value, or one per layer" * (
            option.per_layer and not searched
        )
        add(parser, f"--{name.replace('_', '-')} {shown}", kind, meaning)


def settings(options: dict[str, Any]) -> dict[str, Any]:
    """Return those options of `train` or `tune` that go into a `TrainConfig`."""
    names = {
        "train_radius",
        "mixed_precision",
        *TrainConfig.__annotations__,
        *catalogue.all_options(),
    }
    return {name: options[name] for name in options.keys() & names - {"model"}}


def shared_settings(flags: argparse.Namespace) -> dict[str, Any]:
    """Return the fields of `TrainConfig` that `add_training` added."""
    names = ("epochs", "batch_size", "augment", "seed")
    precision = f"mixed_{flags.mixed_precision}" if flags.mixed_precision else "float32"
    own = {"model": flags.model or catalogue.DEFAULT, "precision": precision}
    own |= {name: as_list(getattr(flags, name, None))[0] for name in ("width", "head")}
    return {name: getattr(flags, name) for name in names} | own
