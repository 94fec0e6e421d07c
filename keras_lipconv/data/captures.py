"""Pairs of captures of one scene, and how far apart a model gets them."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import TypeAlias

import numpy as np

from keras_lipconv.data import alike, preparing
from keras_lipconv.data.dataset import ImageData
from keras_lipconv.data.folders import kinds
from keras_lipconv.data.images import image_sets
from keras_lipconv.data.reading import Reading
from keras_lipconv.data.samples.store import ImageStore, require_shape
from keras_lipconv.data.source import clean_name, is_path

# The first captures and the second: folders whose files pair by name, or else samples in one order.
Captures: TypeAlias = Sequence[alike.Samples]

_WHAT = "`captures`"
_AT_ONCE = 32


def require_pair(captures: object) -> None:
    """Raise unless these are two things."""
    if not isinstance(captures, list | tuple) or len(captures) != 2:
        raise ValueError(f"{_WHAT} must be a pair: two folders, two files or two arrays.")


def distances(captures: Captures, data: ImageData, reading: Reading) -> np.ndarray:
    """Return each pair's L2 distance, once both are prepared as the samples of `data` are."""
    first, second = (_stored(side, data, reading) for side in _in_one_order(captures, data))
    if first.count != second.count:
        raise ValueError(
            f"The two sides of {_WHAT} must have equally many {data.noun}s. They have "
            f"{first.count:,} and {second.count:,}."
        )
    found = []
    for rows in np.split(np.arange(first.count), range(_AT_ONCE, first.count, _AT_ONCE)):
        changes = first.read(rows).astype("float64") - second.read(rows)
        found.append(np.linalg.norm(changes.reshape(len(rows), -1), axis=1))
    return np.concatenate(found)


def _in_one_order(captures: Captures, data: ImageData) -> Captures:
    """Return the files of two folders, paired by their names. Anything else stays as it is."""
    paths = [Path(side).expanduser() for side in captures if is_path(side)]
    for path in paths:
        if not path.exists():
            raise ValueError(f"There is no file or folder {path}, which {_WHAT} names.")
    if len(paths) < 2 or not all(path.is_dir() for path in paths):
        return captures
    kind = kinds.SOUNDS if data.sample_rate else kinds.IMAGES
    first, second = (_by_name(path, kind) for path in paths)
    lone = sorted(first.keys() ^ second.keys())
    if lone:
        raise ValueError(
            f"{(first | second)[lone[0]]} has no file of its name in the other folder of {_WHAT}."
        )
    return [list(first.values()), [second[name] for name in first]]


def _by_name(folder: Path, kind: kinds.FileKind) -> dict[str, str]:
    """Return a folder's files by their names within it, without case or extension."""
    files: dict[str, str] = {}
    for file in preparing.files_at(folder, kind):
        name = clean_name(Path(file).relative_to(folder).with_suffix("").as_posix()).casefold()
        if files.setdefault(name, file) != file:
            raise ValueError(f"{files[name]} and {file} in {_WHAT} have one name. Keep one.")
    return files


def _stored(side: alike.Samples, data: ImageData, reading: Reading) -> ImageStore:
    if data._as_given:
        store = ImageStore(data.image_shape, "float32")
        store.scale = 1.0
        require_shape(np.asarray(side).shape[1:], data.image_shape)
        store.append(np.asarray(side))
        return store
    files = list(map(str, preparing.paths_in(side)))
    if data.are_signals or not files or not all(map(kinds.IMAGES.matches, files)):
        return alike.stored(side, _WHAT, data, reading)[0]
    # Not rounded to 8 bits, since a camera's noise may be less than that once it is scaled down.
    height, width, channels = data.image_shape
    reading = dataclasses.replace(reading, _white=data.pixel_max, _keeps_whole=data.test.has_maps)
    images = image_sets.ImageSet((height, width), reading, files, offers_skipping=False)
    decoded = images.decode(files, channels)
    images.finish()
    return decoded.store
