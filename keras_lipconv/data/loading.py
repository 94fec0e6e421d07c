"""From a name or a path to decoded, labelled and split images."""

import hashlib
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_lipconv.data import array_files, arrays, classes, decoding, folders, memory, tables, tfds
from keras_lipconv.data.limits import check_input_size
from keras_lipconv.data.source import Encoded, Source
from keras_lipconv.data.splits import UNSPLIT, ImageData, Split
from keras_lipconv.data.store import ImageStore
from keras_lipconv.models import pixels
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Pair, Shape

TEST_FRACTION = 0.2
# Photographs are scaled down to this longer side unless a size is given.
MAX_DEFAULT_SIDE = 160
_ORDER = ("train", UNSPLIT, "validation", "test")


def load(
    source: Any = "digits",
    *,
    image_size: int | Pair | None = None,
    validation: float = 0.0,
    pixel_max: float | None = None,
    seed: int = 0,
    channels: int | None = None,
) -> ImageData:
    """Read labelled images for training. Pixels come out in [0, 1].

    Args:
        source: `"digits"`, `"tfds:NAME"`, or the path of a folder of class folders, a folder of
            IDX files, an `.npz` file or a CSV of file names and labels. Also arrays `(x, y)`, a
            `tf.data.Dataset` of such pairs, or `(train, test)` or a dict by split of those.
        image_size: Size to scale and centre-crop image files to. The default is their commonest
            size, with a longer side of at most 160.
        validation: Fraction of the training images to hold out, if the source has no
            validation split.
        pixel_max: The value of white in arrays, where 1 and 255 are not clearly it.
        seed: Seed of the stratified splits. A source without a test split gives up a fifth.
        channels: 1 or 3, for image files. The default is 1 if every pixel is grey.

    Example:
        >>> {name: len(split) for name, split in load("digits", validation=0.1).splits.items()}
        {'train': 1295, 'validation': 143, 'test': 359}
    """
    size = None if image_size is None else arguments.pair("image_size", image_size)
    listing, source = _read(source, pixel_max), source if is_path(source) else "The data set"
    if not {"train", UNSPLIT} & set(listing.parts):
        raise ValueError(f"{source} has no train split, only: {', '.join(listing.parts)}.")
    names = classes.find_classes(listing)
    if len(names) < 2:
        raise ValueError(
            f"{source} has only the class {names[0]!r}. A classifier needs two or more."
        )
    splits, fingerprint = _decode(listing, names, size, channels)
    _make_test_split(splits, listing.notes, seed)
    if absent := np.setdiff1d(np.arange(len(names)), splits["train"].labels).tolist():
        listing.notes.append(
            f"{len(absent)} class(es) have no training image, such as {names[absent[0]]!r}."
        )
    return _finish(listing, splits, names, fingerprint).with_validation(validation, seed)


def load_for_model(source: Any, model: keras.Model, *, pixel_max: float | None = None) -> ImageData:
    """Read labelled images with the class names, size and channels that a model was trained with.

    Images that their source does not split are all test images, unless they are the very ones
    that the model was trained on: those are split as they were then.

    Example:
        >>> from keras_lipconv.models import LipConvNet
        >>> len(load_for_model("digits", LipConvNet(width=2, input_shape=(8, 8, 1))).test)
        359
    """
    info, shape = pixels.data_info(model), pixels.image_shape(model)
    listing = _read(source, pixel_max, pixels.usual_white(model))
    first = next(iter(listing.parts.values())).images
    probe = first.shape if isinstance(first, ImageStore) else shape
    names = (
        info.class_names if info else _names_for_plain_model(listing, pixels.classes(model, probe))
    )
    if not is_path(source) and not any(name.isdecimal() for name in names):
        by_index = {str(index): name for index, name in enumerate(names)}
        for part in listing.parts.values():  # Arrays may hold the indices of named classes.
            part.labels = [by_index.get(label, label) for label in part.labels]
    size = None if None in shape[:2] else shape[:2]
    splits, fingerprint = _decode(listing, names, size, shape[2])
    trained_on_these = info is not None and info.fingerprint == fingerprint
    if UNSPLIT in splits and not trained_on_these:
        splits = {"test": splits[UNSPLIT]}
    _make_test_split(splits, listing.notes, 0)
    return _finish(listing, splits, names, fingerprint)


def is_path(source: Any) -> bool:
    """Whether this is a name or a path, and not data."""
    return isinstance(source, str | os.PathLike)


def _read(source: Any, pixel_max: float | None, usual: float | None = None) -> Source:
    if pixel_max is not None:
        arguments.number("pixel_max", pixel_max, positive=True)
    if not is_path(source):
        return memory.read(source, pixel_max, usual)
    if source == "digits":
        return arrays.digits()
    text, path = os.fspath(source), Path(source).expanduser()
    name = text.removeprefix("tfds:")
    spelled = name.lower().replace("-", "_").replace("cifar_", "cifar")
    if text.startswith("tfds:") or (spelled in tfds.PAPER_SETS and not path.exists()):
        return tfds.read(spelled if spelled in tfds.PAPER_SETS else name)
    if not text or not path.exists():
        raise ValueError(
            f"There is no file or folder {text!r}. The data can be a path, digits or tfds:NAME."
        )
    if path.is_dir():
        return (
            array_files.read_idx(path, pixel_max)
            if array_files.idx_files(path)
            else folders.read(path)
        )
    if path.suffix.lower() == ".npz":
        return array_files.read_npz(path, pixel_max)
    if path.suffix.lower() in (".csv", ".tsv", ".txt"):
        return tables.read(path)
    raise ValueError(
        f"Cannot read {text}. The data must be a folder (of class folders or IDX files), an .npz "
        "file or a CSV file. Unpack an archive first."
    )


def _names_for_plain_model(listing: Source, outputs: int) -> Sequence[str]:
    names = classes.find_classes(listing)
    if len(names) == outputs:
        return names
    if all(name.isdecimal() for name in names):
        return [str(index) for index in range(outputs)]
    raise ValueError(
        f"The data have {len(names)} classes and the model has {outputs}. It carries no class "
        "names (a `DataInfo` layer) to match them by."
    )


def _decode(
    listing: Source, names: Sequence[str], size: Shape | None, channels: int | None
) -> tuple[dict[str, Split], str]:
    """Return the splits, and a fingerprint of their pixels and labels."""
    if UNSPLIT in listing.parts and len(listing.parts) > 1:
        raise ValueError(
            "Some images are in a named split and some are not. Name the split of all or none."
        )
    parts = {split: listing.parts[split] for split in _ORDER if split in listing.parts}
    labels = {split: classes.class_indices(part.labels, names) for split, part in parts.items()}
    splits, digest = {}, hashlib.sha256()
    for split, part in parts.items():
        if isinstance(part.images, ImageStore):
            store = part.images
        else:
            size = (
                size
                or listing.image_size
                or _default_size(part.images(), len(part.labels), listing)
            )
            store = _store_files(part.images(), size, channels)
        size, channels = size or store.shape[:2], channels or store.channels
        store.require_shape((*size, channels))
        splits[split] = Split(store, np.arange(store.count), labels[split], part.names)
        digest.update(store.digest() + labels[split].tobytes())
    return splits, digest.hexdigest()[:32]


def _default_size(images: Iterable[Encoded], count: int, listing: Source) -> Pair:
    height, width = decoding.commonest_size(images, count)
    if max(height, width) <= MAX_DEFAULT_SIDE:
        return height, width
    factor = MAX_DEFAULT_SIDE / max(height, width)
    size = max(round(height * factor), 1), max(round(width * factor), 1)
    listing.notes.append(
        f"Images are scaled from {height}x{width} to {size[0]}x{size[1]}; --image-size "
        "changes that."
    )
    return size


def _store_files(images: Iterable[Encoded], size: Shape, channels: int | None) -> ImageStore:
    """Decode files. With `channels` open, they have one channel if every pixel is grey."""
    check_input_size(size)
    # Grey is kept three times too, so that the fingerprint is the same however it was chosen.
    store, all_grey = ImageStore((*size, 3), "uint8"), True
    for encoded in images:
        pixels = decoding.decode(encoded, (size[0], size[1]), grey=channels == 1)
        all_grey = all_grey and bool((pixels == pixels[..., :1]).all())
        store.append(np.broadcast_to(pixels, (1, *size, 3)))
    store.channels = 1 if all_grey and channels in (None, 1) else 3
    return store


def _make_test_split(splits: dict[str, Split], notes: list[str], seed: int) -> None:
    if UNSPLIT in splits:
        splits["train"] = splits.pop(UNSPLIT)
    if "test" in splits:
        return
    if "validation" in splits:
        splits["test"] = splits.pop("validation")
        notes.append("There is no labelled test split, so the validation split serves as one.")
    else:
        splits["train"], splits["test"] = splits["train"].hold_out(TEST_FRACTION, seed)


def _finish(
    listing: Source, splits: dict[str, Split], names: Sequence[str], fingerprint: str
) -> ImageData:
    ordered = {split: splits[split] for split in _ORDER if split in splits}
    first = next(iter(listing.parts.values())).images
    white = first.scale if isinstance(first, ImageStore) else 255.0
    return ImageData(
        ordered, tuple(names), fingerprint, listing.can_flip, tuple(listing.notes), white
    )
