"""An `.npz` file with arrays like `x_train` and `y_train`, `test_images`, or just `x` and `y`."""

import contextlib
import math
import zipfile
from pathlib import Path
from typing import IO

import numpy as np

from keras_lipconv.data.arrays import streams
from keras_lipconv.data.arrays.streams import Stream
from keras_lipconv.data.dataset import UNSPLIT
from keras_lipconv.data.folders import naming, walking
from keras_lipconv.data.folders.listing import unlabelled_note
from keras_lipconv.data.readers.base import Request
from keras_lipconv.data.source import Source

_ROLES = {
    **dict.fromkeys(("x", "image", "images", "data"), "images"),
    **dict.fromkeys(("y", "label", "labels", "target", "targets"), "labels"),
}
# What `np.savez(path, x, y)` calls its arrays.
_UNNAMED = {"arr_0": "x", "arr_1": "y"}


def matches(request: Request) -> bool:
    """Whether the data are an `.npz` file, or a folder with one and no other folder."""
    if not request.is_folder:
        return request.is_file(".npz")
    folder = request.folder.inner
    return len(_files_in(folder)) == 1 and not walking.subfolders(folder)


def read(request: Request) -> Source:
    """Return the arrays of each split."""
    path = request.path
    if request.is_folder:
        (path,) = _files_in(request.folder.inner)
    with (
        streams.naming_damage(path),
        zipfile.ZipFile(path) as archive,
        contextlib.ExitStack() as stack,
    ):
        by_split, unused = _opened(path, archive, stack)
        if list(by_split) == [UNSPLIT] and request.reading.split_column != "none":
            _require_no_splits(path, unused)
        notes = _drop_unlabelled(by_split)
        if not by_split or any(len(by_role) != 2 for by_role in by_split.values()):
            keys = [member.removesuffix(".npy") for member in archive.namelist()]
            raise ValueError(
                f"{path} must hold x_train, y_train, x_test and y_test, or x and y. "
                f"Received: {', '.join(keys[:12])}"
            )
        parts = streams.stored(path, by_split, request.reading)
    if unused:
        notes.append(f"Not used in {path.name}: {', '.join(unused[:8])}.")
    return Source(parts, notes=notes)


def only_samples(path: Path, archive: zipfile.ZipFile) -> str:
    """Return the member with the samples: the only one, or the only one that is named so."""
    members = archive.namelist()
    if len(members) == 1:
        return members[0]
    names = [member.removesuffix(".npy") for member in members]
    found = [name for name in names if _ROLES.get(name.lower()) == "images"]
    if len(found) != 1:
        raise ValueError(
            f"{path} must hold one array, or one called x. Received: {', '.join(names[:12])}"
        )
    return members[names.index(found[0])]


def _files_in(folder: Path) -> list[Path]:
    entries = walking.visible(folder)
    return [Path(entry.path) for entry in entries if entry.name.lower().endswith(".npz")]


def _opened(
    path: Path, archive: zipfile.ZipFile, stack: contextlib.ExitStack
) -> tuple[streams.BySplit, list[str]]:
    """Return the arrays of images and of labels, and the names of the others."""
    members = archive.namelist()
    by_split: streams.BySplit = {}
    unused = []
    for member in members:
        key = member.removesuffix(".npy")
        name = _UNNAMED.get(key, key) if len(members) == 2 else key
        split, words = naming.split_in(name)
        role = _ROLES.get(" ".join(words))
        if role is None:
            unused.append(key)
            continue
        stream = stream_of(stack.enter_context(archive.open(member)), f"{key} in {path}")
        by_role = by_split.setdefault(split or UNSPLIT, {})
        if role in by_role:
            raise ValueError(
                f"{path} has two arrays of {role}, of which {key} is one. Save it with one."
            )
        by_role[role] = stream
    return by_split, unused


def stream_of(file: IO[bytes], what: str) -> Stream:
    """Read the header of an `.npy` file."""
    if np.lib.format.read_magic(file) == (1, 0):
        shape, column_major, dtype = np.lib.format.read_array_header_1_0(file)
    else:
        shape, column_major, dtype = np.lib.format.read_array_header_2_0(file)
    if dtype.hasobject:
        raise ValueError(
            f"{what} holds pickled objects, which could run code and are never loaded. "
            "Save it as an array of numbers or strings."
        )
    return Stream(file, shape, dtype, column_major)


def _require_no_splits(path: Path, unused: list[str]) -> None:
    for key in unused:
        if {"split", "splits"} & set(naming.words(key)) or naming.mentioned_split(key):
            raise ValueError(
                f"{key} in {path} seems to give splits. Save those as x_train, y_train, x_test "
                'and y_test, or give `split_column="none"` to ignore it.'
            )


def _drop_unlabelled(by_split: streams.BySplit) -> list[str]:
    """Remove the validation and test images that have no labels. Returns notes on them."""
    notes = []
    for split in ("validation", "test"):
        if len(by_split) > 1 and list(by_split.get(split, ())) == ["images"]:
            images = by_split.pop(split)["images"]
            notes.append(unlabelled_note(math.prod(images.shape[:1]), f"the {split} split"))
    return notes
