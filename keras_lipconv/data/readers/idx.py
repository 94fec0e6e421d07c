"""IDX files that are named like MNIST's, compressed or not."""

import contextlib
import gzip
import re
from pathlib import Path

import numpy as np

from keras_lipconv.data.arrays import streams
from keras_lipconv.data.arrays.streams import Stream
from keras_lipconv.data.folders.walking import visible
from keras_lipconv.data.readers.base import Request
from keras_lipconv.data.source import Source

_NAME = re.compile(r"(train|t10k|test)-(images|labels)[-.]idx[13]-ubyte(\.gz)?$")
_SPLITS = {"train": "train", "t10k": "test", "test": "test"}
_DTYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}
_GZIP_MARK = b"\x1f\x8b"


def matches(request: Request) -> bool:
    """Whether the folder holds IDX files."""
    return request.is_folder and any(map(_files_in, request.folder.levels))


def read(request: Request) -> Source:
    """Return the training and the test files' images."""
    folder = next(filter(_files_in, request.folder.levels))
    with streams.naming_damage(folder), contextlib.ExitStack() as stack:
        by_split: streams.BySplit = {}
        for (split, role), path in _files_in(folder).items():
            by_split.setdefault(split, {})[role] = _opened(path, stack)
        for split, by_role in by_split.items():
            if len(by_role) != 2:
                raise ValueError(f"{folder} needs both an images and a labels file for {split}.")
        parts = streams.stored(folder, by_split, request.reading)
    note = "IDX files often hold digits, so by default training does not flip them."
    return Source(parts, can_flip=False, notes=[note])


def _files_in(folder: Path) -> dict[tuple[str, str], Path]:
    """Return a folder's IDX files by (split, role)."""
    found: dict[tuple[str, str], Path] = {}
    for entry in visible(folder):
        match = _NAME.search(entry.name.lower())
        if not match or not entry.is_file():
            continue
        first = found.setdefault((_SPLITS[match[1]], match[2]), Path(entry.path))
        if first.name.removesuffix(".gz") != entry.name.removesuffix(".gz"):
            raise ValueError(
                f"{folder} holds more than one data set: {first.name} and {entry.name}."
            )
    return found


def _opened(path: Path, stack: contextlib.ExitStack) -> Stream:
    plain = stack.enter_context(path.open("rb"))
    file = gzip.GzipFile(fileobj=plain) if plain.peek(2).startswith(_GZIP_MARK) else plain
    magic = file.read(4)
    if len(magic) < 4 or magic[:2] != b"\0\0" or magic[2] not in _DTYPES:
        raise ValueError(f"{path} is not an IDX file.")
    shape = tuple(int.from_bytes(file.read(4)) for _ in range(magic[3]))
    return Stream(file, shape, np.dtype(_DTYPES[magic[2]]))
