"""Flags that several subcommands share."""

import argparse
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from keras_lipconv.certification.methods import METHODS
from keras_lipconv.cli import values
from keras_lipconv.data.images import units
from keras_lipconv.models import catalogue
from keras_lipconv.models.options import Option
from keras_lipconv.tasks import TASKS, refining
from keras_lipconv.training.config import CHOICES
from keras_lipconv.training.teaching import options as teaching
from keras_lipconv.utils.messages import flag_for as flag_for

SOURCES = "digits, tfds:NAME, or the path of a folder, a zip or tar file, a table or an .npz file"


class Group(Protocol):
    """A parser, or one of its groups of flags."""

    def add_argument(self, *names: str, **options: Any) -> object: ...


class TrainingGroups(NamedTuple):
    """The groups of flags that `train` and `tune` both add to."""

    model: Group
    training: Group
    hardware: Group


def add(
    group: Group,
    usage: str,
    kind: Callable[[str], object] | Collection[str],
    help: str,
    default: object = None,
    **options: object,
) -> None:
    """Add a flag whose `usage` is like `--count N`. Its `kind` is `bool`, choices or a type."""
    name, _, metavar = usage.partition(" ")
    if default is not None:
        help = f"{help} (default: {default})"
        options["default"] = default
    if metavar:
        options["metavar"] = metavar
    if kind is bool:
        options["action"] = "store_true"
    elif isinstance(kind, Collection):
        options["choices"] = list(kind)
    else:
        options["type"] = kind
    group.add_argument(name, help=help, **options)


def add_data(parser: argparse.ArgumentParser, training: bool) -> None:
    """Add the flags that say which images to read."""
    group = parser.add_argument_group("data")
    if training:
        add(group, "--data", str, SOURCES, default="digits")
    else:
        add(group, "--data", str, SOURCES, required=True)
    add_reading(group, training)
    add_input_max(group)


def add_reading(group: Group, training: bool) -> None:
    """Add the flags that settle what a source leaves open."""
    if training:
        meaning = "scale and crop image files to this (default: their usual size, up to 64 or 160)"
        add(group, "--image-size N|HxW", values.size, meaning)
    meaning = "a table's labels or numbers to predict; `none` takes a folder's names"
    add(group, "--label-column A,B,...", str, meaning)
    add(group, "--file-column NAME", str, "a table's file names or ids")
    meaning = (
        "a table's features, by title, by number or as a span like 2-30 (default: all but ids)"
    )
    add(group, "--feature-columns A,B,...", str, meaning)
    add(group, "--ignore-columns A,B,...", str, "a table's columns that are no features")
    add(group, "--category-columns A,B,...", str, "a table's codes, which look like numbers")
    add(group, "--date-order", ("dmy", "mdy"), "of a table's dates like 01/02/2024")
    add(group, "--standardize", bool, "count radii in deviations for a table of bare numbers too")
    add(group, "--split-column NAME", str, "a table's splits, or `none`")
    add(group, "--image-dir PATH", Path, "the folder of the images that a table names")
    add(group, "--target-dir PATH", Path, "the folder of the masks, or of the images to predict")
    meaning = "each class's value in the masks, like 0,128,255 or sky=#87ceeb,road=#808080"
    add(group, "--mask-values A,B,...", str, meaning)
    add(group, "--void-value V", str, "the value in the masks of a pixel of no class")
    add(group, "--encoding NAME", str, "of a table or of a zip file's names, such as cp1251")
    add(group, "--class-order A,B,...", str, "the classes in order, or `number` or `text`")
    add(group, "--data-format", ("channels_last", "channels_first"), "of arrays")
    add(group, "--dims 0|1|2|3", int, "of a sample: a row, a sequence, an image or a volume")
    meaning = "resample sound files to this (default: their commonest rate, up to 16000)"
    add(group, "--sample-rate HZ", values.count, meaning)
    meaning = (
        "cut or pad sound files to this many seconds (default: enough for 99 in 100, up to 10)"
    )
    add(group, "--duration S", values.positive, meaning)
    add(group, "--keep-copies", bool, "let equal samples be in both training and test")
    add_decoding(group)


def add_decoding(group: Group) -> None:
    """Add the flags for images that cannot be read as they are."""
    meaning = "the value of white in arrays and 16-bit images, such as 4095 for 12 bits"
    add(group, "--pixel-max X", values.positive, meaning)
    add(group, "--skip-corrupt", bool, "leave out the files that cannot be read")


def add_validation(group: Group, default: float | None) -> None:
    """Add the share to hold out."""
    meaning = "share of the training images to hold out, if the data have no validation split"
    if default is None:
        meaning += " (default: 0.1 of a few photographs, else 0)"
    add(group, "--validation X", values.share, meaning, default)


def add_input_max(group: Group) -> None:
    """Add the flag for a model that does not take pixels in [0, 1]."""
    meaning = "the value that your own model takes for white (default: 1, or 255 if it rescales)"
    add(group, "--input-max X", values.positive, meaning)


def add_model_file(group: Group) -> None:
    """Add the model to load."""
    meaning = "a saved Keras model, or cifar10 for the one in the package"
    add(group, "model MODEL.keras", Path, meaning)


def add_output(group: Group, meaning: str, required: bool = False) -> None:
    """Add where to write."""
    add(group, "--out PATH", Path, meaning, required=required)
    add(group, "--overwrite", bool, "replace earlier results there")


def add_task(group: Group, training: bool = False) -> None:
    """Add the choice of the job."""
    usual = "the one that the data show" if training else "the model's own, or classification"
    add(group, "--task", TASKS, f"the job (default: {usual})")


def add_epsilon(group: Group, meaning: str) -> None:
    """Add the one radius of a job whose answers have none of their own."""
    meaning += " (default: the least that the model's run reported)"
    add(group, "--epsilon R", values.radius, meaning)


def add_threshold(group: Group) -> None:
    """Add the flag for a model whose one output is not a logit."""
    meaning = "for a model of one output that is no logit or sigmoid: the class is 1 above this"
    add(group, "--threshold X", float, meaning)


def add_device(group: Group) -> None:
    """Add the choice of device."""
    add(group, "--device", ("auto", "cpu", "gpu"), "auto uses a GPU if there is one", "auto")


def add_epsilons(group: Group, default: str = "by the data, or 36/255,72/255,108/255") -> None:
    """Add the radii to report."""
    meaning = f"the radii to report (default: {default})"
    add(group, "--epsilons R,R,...", values.named_radii, meaning)


def add_norm(group: Group, of: str) -> None:
    """Add the choice of the norm in which some radii are stated."""
    add(group, "--norm", units.NORMS, f"linf states {of} as limits on each value", "l2")


def add_radii(parser: argparse.ArgumentParser) -> None:
    """Add every way to say which radii to report."""
    group = parser.add_argument_group("radii")
    add_epsilons(group)
    add_norm(group, "those radii")
    meaning = "also report the radius of Gaussian noise with this deviation, such as 2/255"
    add(group, "--noise X", values.positive, meaning)
    meaning = "also report the radius that covers the pairs of captures in two folders or files"
    add(group, "--captures PATH", Path, meaning, nargs=2)


def add_refinement(group: Group, after_training: bool = False) -> None:
    """Add the choice of method for labelled data, and its time limit."""
    meaning = "local also refines the undecided test samples (default: local, if the task has it)"
    add(group, "--method", METHODS, meaning)
    limit = f"{refining.DEFAULT_SECONDS:g}"
    if after_training:
        limit = (
            f"{refining.FITTING_SHARE:g} of the training time, at least {refining.FLOOR_SECONDS:g}"
        )
    meaning = f"the time limit for that, or inf (default: {limit})"
    add(group, "--refine-seconds S", values.seconds, meaning)


def add_box(group: Group) -> None:
    """Add the limits that no input can leave."""
    meaning = "let local radii cover only values in this range: 0,1 for images, or as --box=-1,inf"
    add(group, "--box LOW,HIGH", values.box, meaning)


def add_training(
    parser: argparse.ArgumentParser, default_epochs: str, validation: float | None
) -> TrainingGroups:
    """Add what `train` and `tune` share."""
    add_task(parser, training=True)
    add_data(parser, training=True)

    model = parser.add_argument_group("model")
    meaning = (
        f"{catalogue.model_names()}; or in `train` cifar10 or a .keras file to start from "
        "(default: the best for the data)"
    )
    add(model, "--model", str, meaning)

    training = parser.add_argument_group("training")
    add(training, "--epochs N", values.count, f"default: {default_epochs}")
    training.add_argument(
        "--batch-size",
        "--batch_size",
        metavar="N",
        type=values.count,
        help="images per step, over all devices (default: 128, or the recipe's)",
    )
    add(training, "--recipe", CHOICES["recipe"], "default: the model's")
    add(training, "--loss", CHOICES["loss"], "default: the recipe's")
    add(training, "--augment", CHOICES["augment"], "default: the recipe's")
    add_validation(training, validation)
    add(training, "--seed N", int, "seed of the weights and the batches", default=0)

    _add_teaching(parser.add_argument_group("teacher"))

    hardware = parser.add_argument_group("hardware")
    add_device(hardware)
    meaning = "compute in 16 bits; certificates stay in float32"
    add(hardware, "--mixed-precision", ("float16", "bfloat16"), meaning, nargs="?", const="float16")
    hardware.add_argument(
        "--xla",
        action=argparse.BooleanOptionalAction,
        help="compile the training step (default: on one GPU only)",
    )
    return TrainingGroups(model, training, hardware)


def _add_teaching(group: Group) -> None:
    meaning = (
        "labels what the model sees: a .keras file, pretrained, or a --model name to train first "
        "(default: none, or with --unlabeled one that suits the data)"
    )
    add(group, "--teacher MODEL", str, meaning)
    meaning = "more samples for it to label: a folder, an archive, a table, an .npy or .npz file"
    add(group, "--unlabeled PATH", Path, meaning)
    meaning = f"divides its logits (default: {teaching.TEMPERATURE:g})"
    add(group, "--teacher-temperature X", values.positive, meaning)
    meaning = f"its part in the target of a labelled sample (default: {teaching.SHARE:g})"
    add(group, "--teacher-share X", float, meaning)
    meaning = f"the share of views that mix two samples (default: {teaching.MIX:g})"
    add(group, "--teacher-mix X", float, meaning)
    meaning = "how many views of each sample it labels (default: by its speed)"
    add(group, "--teacher-views N", values.count, meaning)
    add(group, "--teacher-epochs N", values.count, "for a teacher that is trained first")


def add_options(group: Group, searched: bool) -> None:
    """Add a flag for each option in the catalogue. For a search, each takes a list."""
    for name, option in catalogue.all_options().items():
        kind = _type_of(option)
        metavar = _metavar_of(option)
        meaning = option.help
        if searched or option.per_layer:
            kind = values.listed(kind, none=word_for_none(name))
            metavar += ",..."
        if option.per_layer and not searched:
            meaning += ": one value, or one per layer"
        add(group, f"{flag_for(name)} {metavar}", kind, meaning)


def word_for_none(name: str) -> str:
    """Return how `None` is written among an option's values: `auto` where a layer then chooses."""
    option = catalogue.all_options().get(name)
    if option and option.per_layer and name != "rank_ratio":
        return "auto"
    return "none"


def _type_of(option: Option) -> Callable[[str], object]:
    """Return the type of one value of an option. The catalogue checks its range."""
    if option.words:
        return values.one_of(option.words)
    if not isinstance(option.values, range):
        return values.positive
    if option.values[0] > 0:
        return values.count
    return int


def _metavar_of(option: Option) -> str:
    if option.words:
        return "|".join(option.words)
    if isinstance(option.values, range):
        return "N"
    return "X"
