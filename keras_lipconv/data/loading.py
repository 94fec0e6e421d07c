"""From a name or a path to decoded, labelled and split images."""

import dataclasses
import functools
import hashlib
import itertools
import os
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import pandas as pd

from keras_lipconv.data import classes, splitting
from keras_lipconv.data.dataset import UNSPLIT, ImageData, Split
from keras_lipconv.data.images import decoding, image_sets
from keras_lipconv.data.readers import finding
from keras_lipconv.data.readers.finding import is_path as is_path
from keras_lipconv.data.reading import Reading
from keras_lipconv.data.samples import identity
from keras_lipconv.data.samples.store import ImageStore
from keras_lipconv.data.source import Source
from keras_lipconv.models import pixels
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Pair, Shape

MAX_DEFAULT_SIDE = image_sets.MAX_DEFAULT_SIDE
_ORDER = ("train", UNSPLIT, "validation", "test")


def load(
    source: Any = "digits",
    *,
    image_size: int | Pair | None = None,
    validation: float = 0.0,
    pixel_max: float | None = None,
    seed: int = 0,
    channels: int | None = None,
    **reading: Any,
) -> ImageData:
    """Read labelled images for training. Pixels come out in [0, 1].

    Rows of numbers, sequences and volumes keep their own values: see `Reading.dims`.

    Args:
        source: `"digits"`, `"tfds:NAME"`, or the path of a folder, an archive, a table or an `.npz`
            file. Also arrays `(x, y)`, a `tf.data.Dataset` of such pairs, or `(train, test)` or a
            dict by split of those.
        image_size: Size to scale and centre-crop image files to. The default is their usual size,
            with a longer side of at most 160.
        validation: Fraction of the training images to hold out, if the source has no
            validation split.
        pixel_max: The value of white, where 1, 255 and 65,535 are not clearly it.
        seed: Seed of the splits. A source without a test split gives up about a fifth.
        channels: 1 or 3, for image files. The default is 1 if every pixel is grey.
        **reading: The fields of `Reading`, which settle what the source leaves open.

    Returns:
        `ImageData`, with the splits and the class names.

    Raises:
        ValueError: The source is missing, ambiguous or past a limit. The message says what to pass.

    Example:
        >>> {name: len(split) for name, split in load("digits", validation=0.1).splits.items()}
        {'train': 1295, 'validation': 143, 'test': 359}
    """
    data = read(
        source, image_size=image_size, pixel_max=pixel_max, seed=seed, channels=channels, **reading
    )
    return splitting.for_training(data, seed=seed).with_validation(validation, seed)


def read(
    source: Any,
    *,
    image_size: int | Pair | None = None,
    pixel_max: float | None = None,
    seed: int = 0,
    channels: int | None = None,
    sizing: image_sets.Sizing = image_sets.for_loading,
    **reading: Any,
) -> ImageData:
    """Return data to train on, with only the splits that their source gives."""
    size = None if image_size is None else arguments.pair("image_size", image_size)
    options, what = Reading(pixel_max, **reading), source if is_path(source) else "The data set"
    with finding.opened(source, options, size) as listing:
        if not {"train", UNSPLIT} & set(listing.parts):
            raise ValueError(f"{what} has no train split, only: {', '.join(listing.parts)}.")
        names = classes.in_order(classes.find_classes(listing), options)
        if len(names) < 2:
            raise ValueError(
                f"{what} has only the class {names[0]!r}. A classifier needs two or more."
            )
        data = _decode(listing, names, (*(size or (None, None)), channels), options, sizing)
    first, *others = data.splits.values()
    trained = np.unique(first.labels)
    if listing.by_folders and others and not np.isin(others[-1].labels, trained).any():
        raise ValueError(
            f"No class of the test images has a training image: {names[others[-1].labels[0]]!r} "
            f"against {names[trained[0]]!r}. If the test images have no labels, move them away."
        )
    absent = np.setdiff1d(np.arange(len(names)), trained).tolist()
    if absent:
        note = f"{len(absent)} class(es) have no training image, such as {names[absent[0]]!r}."
        data = data.with_note(note)
    return _ready_to_split(data, source, seed)


def load_for_model(
    source: Any, model: keras.Model, *, pixel_max: float | None = None, **reading: Any
) -> ImageData:
    """Read labelled images with the class names, size and channels that a model was trained with.

    Images that their source does not split keep the split that they had in the model's run, and
    new ones are test images. An image that the model was trained on is never a test image.

    Returns:
        `ImageData`, labelled in the model's order of classes.

    Raises:
        ValueError: The source is missing, ambiguous or past a limit. The message says what to pass.

    Example:
        >>> from keras_lipconv.models import LipConvNet
        >>> len(load_for_model("digits", LipConvNet(width=2, input_shape=(8, 8, 1))).test)
        359
    """
    info, shape = pixels.data_info(model), pixels.image_shape(model)
    own: Any = {"_white": pixels.usual_white(model), "_columns": info.columns if info else ()}
    options = Reading(
        pixel_max, **reading, **own, _shape=shape, _takes_pixels=pixels.takes_pixels(model)
    )
    options = dataclasses.replace(options, _classes=info.class_names if info else ())
    with finding.opened(
        source, options, None if None in shape[:2] or len(shape) != 3 else shape[:2]
    ) as listing:
        first = next(iter(listing.parts.values())).images
        if info and options.class_order is not None:
            rule = "left out for a model that carries its class names"
            raise arguments.invalid("class_order", rule, options.class_order)
        outputs = pixels.classes(model, first.shape if isinstance(first, ImageStore) else shape)
        names = info.class_names if info else classes.for_plain_model(listing, outputs, options)
        if not is_path(source) and not any(name.isdecimal() for name in names):
            by_index = {str(index): name for index, name in enumerate(names)}
            for part in listing.parts.values():  # Arrays may hold the indices of named classes.
                part.labels = [by_index.get(label, label) for label in part.labels]
        data = _decode(listing, names, shape, options, image_sets.for_loading)
    if info is None and UNSPLIT in data.splits and is_path(source):
        data = data.with_note("These images have no split, so all of them count as test images.")
    if options.keep_copies and info and info.fingerprint != data.fingerprint:
        info = None  # Being equal to a training sample then says nothing.
    return splitting.for_evaluation(_ready_to_split(data, source, seed=0), info)


def _ready_to_split(data: ImageData, source: Any, seed: int) -> ImageData:
    # The digits never change, and published figures rest on their drawn split.
    is_digits = is_path(source) and os.fspath(source) == "digits"
    drawn = functools.partial(splitting.as_drawn, data, seed)
    return dataclasses.replace(data, _is_drawn=is_digits, _as_drawn=drawn)


def _decode(
    listing: Source, names: Sequence[str], shape: Shape, reading: Reading, sizing: image_sets.Sizing
) -> ImageData:
    """Return the source's own splits in this shape, where `None` is left to the images."""
    if UNSPLIT in listing.parts and len(listing.parts) > 1:
        raise ValueError(
            "Some images are in a named split and some are not. Name the split of all or none."
        )
    parts = {split: listing.parts[split] for split in _ORDER if split in listing.parts}
    labels = {split: classes.class_indices(part.labels, names) for split, part in parts.items()}
    first, notes = next(iter(parts.values())), listing.notes
    if isinstance(first.images, ImageStore) and len(first.images.shape) != 3:
        # A model of (length, channels) could have meant an image of one channel.
        own = first.images.shape
        if len(own) == 1 and None not in shape and len(shape) != 1:
            raise ValueError(f"These are rows of numbers, where samples of {shape} are needed.")
        shape = shape if len(shape) == len(own) else own if None in shape else shape[:-1]
        listing.can_flip = False
    elif len(shape) != 3 or reading.dims not in (None, 2):
        needed = "rows of numbers" if reading.expects_rows else "sequences or volumes"
        raise ValueError(f"These are images, and {needed} are needed, as arrays.")
    size, channels = None if None in shape[:-1] else shape[:-1], shape[-1]
    files, original = None, None
    if not isinstance(first.images, ImageStore):
        size = size or listing.image_size
        if first.names is not None or size is None:
            found = decoding.sizes(first.images(), len(first.labels))
            original = image_sets.usual_size(found)
            size = size or _noted(sizing(found, sum(map(len, labels.values()))), original, notes)
        readers: Any = [part.images for part in parts.values()]
        files = image_sets.ImageSet(size, reading, itertools.chain(*(r() for r in readers)))
    splits, digest = {}, hashlib.sha256()
    for split, part in parts.items():
        store, known = part.images, part.names
        own_keys = None
        if not isinstance(store, ImageStore):
            assert files
            encoded = store
            store = files.store(encoded(), channels)
            if not files.kept.all():
                labels[split] = labels[split][files.kept]
                known = known and list(itertools.compress(known, files.kept))
            if len(parts) == 1:
                own_keys = identity.of_files(itertools.compress(encoded(), files.kept))
        size, channels = size or store.shape[:-1], channels or store.channels
        store.require_shape((*size, channels))
        keys = identity.of_store(store)
        splits[split] = Split(store, np.arange(store.count), labels[split], keys, known, own_keys)
        digest.update(store.digest() + labels[split].tobytes())
    notes += files.finish(must_differ=first.names is not None) if files else []
    for split in (split for split in splits if not len(splits[split])):
        raise ValueError(f"No image of the {split} split can be read.")
    if reading.keep_copies:
        splits = _with_copies_apart(splits)
    white = first.images.scale if isinstance(first.images, ImageStore) else files and files.scale
    about = digest.hexdigest()[:32], listing.can_flip, tuple(notes), float(white or 255)
    return ImageData(splits, tuple(names), *about, original, getattr(first.images, "columns", ()))


def _noted(size: Pair, original: Pair, notes: list[str]) -> Pair:
    if size != original:
        notes.append(
            f"Images are scaled from {original[0]}x{original[1]} to {size[0]}x{size[1]}; "
            "--image-size changes that."
        )
    return size


def _with_copies_apart(splits: dict[str, Split]) -> dict[str, Split]:
    """Give each repeat of a sample a key of its own."""
    keys = np.concatenate([split.keys for split in splits.values()])
    repeats = pd.Series(keys).groupby(keys).cumcount().to_numpy()
    keys = np.where(repeats == 0, keys, identity.salted(keys, repeats.tolist()))
    apart = {}
    for name, split in splits.items():
        apart[name] = dataclasses.replace(split, _keys=keys[: len(split)], _own_keys=None)
        keys = keys[len(split) :]
    return apart
