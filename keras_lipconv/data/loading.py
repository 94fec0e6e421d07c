"""From a name, a path or arrays to decoded, labelled and split samples."""

import dataclasses
import functools
from collections.abc import Sequence

import keras
import numpy as np

from keras_lipconv.data import classes, readers, splitting
from keras_lipconv.data.assembling import assemble
from keras_lipconv.data.dataset import UNSPLIT, ImageData
from keras_lipconv.data.images import image_sets
from keras_lipconv.data.readers.base import Labelled as Labelled
from keras_lipconv.data.readers.base import Request
from keras_lipconv.data.reading import Option, Reading
from keras_lipconv.data.rows import leaks
from keras_lipconv.data.source import Source, StoredPart
from keras_lipconv.data.source import is_path as is_path
from keras_lipconv.data.targets import outputs
from keras_lipconv.data.targets.jobs import CLASSIFICATION, JOBS, REGRESSION, SEGMENTATION, VOID
from keras_lipconv.layers import DataInfo
from keras_lipconv.models import pixels
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Pair, Shape


def load(
    source: Labelled = "digits",
    *,
    image_size: int | Pair | None = None,
    validation: float = 0.0,
    pixel_max: float | None = None,
    seed: int = 0,
    channels: int | None = None,
    task: str | None = None,
    **reading: Option,
) -> ImageData:
    """Read labelled images for training. Pixels come out in [0, 1].

    Rows of numbers, sequences and volumes keep their own values: see `Reading.dims`. Sound files
    come out at one rate and length, with full scale as 1: see `Reading.sample_rate`. A table with
    categories, dates or missing cells gets a `preparation`, fitted on its training rows.

    Args:
        source: `"digits"`, `"tfds:NAME"`, or the path of a folder, an archive, a table or an `.npz`
            file. Also arrays `(x, y)`, a `tf.data.Dataset` of such pairs, or `(train, test)` or a
            dict by split of those, or a DataFrame that holds its labels.
        image_size: Size to scale and centre-crop image files to. The default is their usual size,
            with a longer side of at most 160.
        validation: Fraction of the training images to hold out, if the source has no
            validation split.
        pixel_max: The value of white, where 1, 255 and 65,535 are not clearly it.
        seed: Seed of the splits. A source without a test split gives up about a fifth.
        channels: 1 or 3, for image files. The default is 1 if every pixel is grey.
        task: As in `train`: the job that the targets are for. By default they show it.
        **reading: The fields of `Reading`, which settle what the source leaves open.

    Returns:
        `ImageData`, with the splits and the class names.

    Raises:
        ValueError: The source is missing, ambiguous or past a limit. The message says what to pass.

    Example:
        >>> {name: len(split) for name, split in load("digits", validation=0.1).splits.items()}
        {'train': 1295, 'validation': 143, 'test': 359}
    """
    reading["_task"] = _job(task)
    data = read(
        source, image_size=image_size, pixel_max=pixel_max, seed=seed, channels=channels, **reading
    )
    return splitting.for_training(data, seed=seed).with_validation(validation, seed)


def read(
    source: Labelled,
    *,
    image_size: int | Pair | None = None,
    pixel_max: float | None = None,
    seed: int = 0,
    channels: int | None = None,
    sizing: image_sets.Sizing = image_sets.for_loading,
    **reading: Option,
) -> ImageData:
    """Return data to train on, with only the splits that their source gives."""
    size = None
    if image_size is not None:
        size = arguments.pair("image_size", image_size)
    height, width = size or (None, None)
    request = Request(source, Reading(pixel_max, **reading), size)
    with readers.opened(request) as found:
        names = _classes_to_learn(found, request)
        data = assemble(found, names, (height, width, channels), request.reading, sizing)
    data = leaks.checked(data, request.reading)
    if not data.has_classes:
        return _ready_to_split(data, request, seed)
    if found.by_folders:
        _require_shared_classes(data)
    return _ready_to_split(_with_note_on_absent_classes(data), request, seed)


def load_for_model(
    source: Labelled,
    model: keras.Model,
    *,
    pixel_max: float | None = None,
    task: str | None = None,
    **reading: Option,
) -> ImageData:
    """Read labelled images with the class names, size and channels that a model was trained with.

    Images that their source does not split keep the split that they had in the model's run, and
    new ones are test images. An image that the model was trained on is never a test image.
    The `task` is the model's own, or classification if it records none.

    Returns:
        `ImageData`, labelled in the model's order of classes.

    Raises:
        ValueError: The source is missing, ambiguous or past a limit. The message says what to pass.

    Example:
        >>> from keras_lipconv.models import LipConvNet
        >>> len(load_for_model("digits", LipConvNet(width=2, input_shape=(8, 8, 1))).test)
        359
    """
    info = pixels.data_info(model)
    shape = pixels.image_shape(model)
    reading["_task"] = _job(task) or (info.task if info else CLASSIFICATION)
    options = _for_model(Reading(pixel_max, **reading), model, info, shape)
    request = Request(source, options, _fixed_size(shape))
    with readers.opened(request) as found:
        if found.task != CLASSIFICATION:
            names: Sequence[str] = outputs.settle(found, options)
        else:
            names = options._classes or _classes_of_plain_model(found, model, shape, options)
        if not is_path(source):
            _name_indices(found, names)
        data = assemble(found, names, shape, options, image_sets.for_loading)
    if info is None and UNSPLIT in data.splits and is_path(source):
        data = data.with_note("These images have no split, so all of them count as test images.")
    if options.keep_copies and info and info.fingerprint != data.fingerprint:
        info = None  # Being equal to a training sample then says nothing.
    return splitting.for_evaluation(_ready_to_split(data, request, seed=0), info)


def _job(task: str | None) -> str | None:
    return task and arguments.choice("task", task, JOBS)


def _classes_to_learn(found: Source, request: Request) -> list[str]:
    what = request.name or "The data set"
    if "train" not in found.parts and UNSPLIT not in found.parts:
        raise ValueError(f"{what} has no train split, only: {', '.join(found.parts)}.")
    if found.task != CLASSIFICATION:
        return _outputs_to_learn(found, request.reading, what)
    names = classes.in_order(classes.find_classes(found), request.reading)
    if len(names) < 2:
        raise ValueError(f"{what} has only the class {names[0]!r}. A classifier needs two or more.")
    return names


def _outputs_to_learn(found: Source, reading: Reading, what: str) -> list[str]:
    names = outputs.settle(found, reading)
    if len(names) < 2 and found.task != REGRESSION:
        message = f"{what} has only {len(names)} class or label. For {found.task}, give two or more"
        if found.task == SEGMENTATION:
            message += f". In an array of masks, {VOID} is a pixel of no class"
        raise ValueError(f"{message}.")
    return names


def _require_shared_classes(data: ImageData) -> None:
    """Refuse test images in a folder like `test/unknown`, whose name is no class."""
    splits = list(data.splits.values())
    trained = splits[0].labels
    tested = splits[-1].labels
    if not np.isin(tested, trained).any():
        raise ValueError(
            f"No class of the test images has a training image: {data.class_names[tested[0]]!r} "
            f"against {data.class_names[trained.min()]!r}. If the test images have no labels, "
            "move them away."
        )


def _with_note_on_absent_classes(data: ImageData) -> ImageData:
    trained = next(iter(data.splits.values())).labels
    absent = np.setdiff1d(np.arange(len(data.class_names)), trained)
    if not len(absent):
        return data
    first = data.class_names[absent[0]]
    return data.with_note(f"{len(absent)} class(es) have no training image, such as {first!r}.")


def _for_model(
    reading: Reading, model: keras.Model, info: DataInfo | None, shape: Shape
) -> Reading:
    """Add what a model knows of its data to the user's options."""
    reading = dataclasses.replace(
        reading,
        _white=pixels.usual_white(model),
        _takes_pixels=pixels.takes_pixels(model),
        _shape=shape,
        _preparation=pixels.preparation_of(model),
    )
    if info is None:
        return reading
    if reading.class_order is not None:
        rule = "left out for a model that carries its class names"
        raise arguments.invalid("class_order", rule, reading.class_order)
    return dataclasses.replace(
        reading,
        _columns=info.columns,
        _classes=info.class_names,
        _legend=info.legend,
        _rate=info.sample_rate,
    )


def _fixed_size(shape: Shape) -> Pair | None:
    """Return the (height, width) of a model that takes images of one size."""
    if len(shape) != 3 or None in shape[:2]:
        return None
    return shape[0], shape[1]


def _classes_of_plain_model(
    found: Source, model: keras.Model, shape: Shape, reading: Reading
) -> list[str]:
    first = next(iter(found.parts.values()))
    if isinstance(first, StoredPart):
        shape = first.store.shape
    return classes.for_plain_model(found, pixels.classes(model, shape), reading)


def _name_indices(found: Source, names: Sequence[str]) -> None:
    """Let the labels of arrays be the indices of classes, unless a class is called by a number."""
    if any(name.isdecimal() for name in names):
        return
    by_index = {str(index): name for index, name in enumerate(names)}
    for part in found.parts.values():
        part.labels = [by_index.get(label, label) for label in part.labels]


def _ready_to_split(data: ImageData, request: Request, seed: int) -> ImageData:
    # The digits never change, and published figures rest on their drawn split.
    is_digits = request.name == "digits"
    drawn = functools.partial(splitting.as_drawn, data, seed)
    return dataclasses.replace(data, _is_drawn=is_digits, _as_drawn=drawn)
