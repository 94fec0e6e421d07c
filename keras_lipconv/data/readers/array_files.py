"""`.npz` and IDX files, read as streams and never unpickled."""

import contextlib
import dataclasses
import gzip
import math
import re
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

from keras_lipconv.data.arrays import pixel_arrays
from keras_lipconv.data.dataset import UNSPLIT
from keras_lipconv.data.folders import naming
from keras_lipconv.data.folders.listing import unlabelled_note
from keras_lipconv.data.folders.walking import visible
from keras_lipconv.data.reading import AS_FOUND, Reading
from keras_lipconv.data.source import Source
from keras_lipconv.utils.aliases import Shape

_ROLES = {
    **dict.fromkeys(("x", "image", "images", "data"), "images"),
    **dict.fromkeys(("y", "label", "labels", "target", "targets"), "labels"),
}
_IDX_NAME = re.compile(r"(train|t10k|test)-(images|labels)[-.]idx[13]-ubyte(\.gz)?$")
_IDX_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}
_CHUNK_BYTES = 2**23


@dataclasses.dataclass
class _Stream:
    """An array whose header has been read."""

    file: IO[bytes] | gzip.GzipFile
    shape: Shape
    dtype: np.dtype
    column_major: bool = False

    def chunks(self) -> Iterator[np.ndarray]:
        row = math.prod(self.shape[1:]) * self.dtype.itemsize
        step = self.shape[0] if self.column_major else max(_CHUNK_BYTES // max(row, 1), 1)
        for start in range(0, self.shape[0], step):
            count = min(step, self.shape[0] - start)
            content = self.file.read(count * row)
            if len(content) < count * row:
                raise EOFError("it ends early")
            values = np.frombuffer(content, self.dtype)
            yield values.reshape((count, *self.shape[1:]), order="F" if self.column_major else "C")


def read_npz(path: Path, pixel_max: float | None, reading: Reading = AS_FOUND) -> Source:
    """Read arrays named like `x_train` and `y_train`, `test_images`, or just `x` and `y`."""
    with _reading(path), zipfile.ZipFile(path) as archive, contextlib.ExitStack() as stack:
        keys = [name.removesuffix(".npy") for name in archive.namelist()]
        streams: dict[str, dict[str, _Stream]] = {}
        unused, notes = [], []
        for key, member in zip(keys, archive.namelist(), strict=True):
            name = {"arr_0": "x", "arr_1": "y"}.get(key, key) if len(keys) == 2 else key
            split, rest = naming.split_in(name)
            if len(rest) == 1 and rest[0] in _ROLES:
                stream = _npy(stack.enter_context(archive.open(member)), f"{key} in {path}")
                found = streams.setdefault(split or UNSPLIT, {})
                if found.setdefault(_ROLES[rest[0]], stream) is not stream:
                    raise ValueError(
                        f"{path} has two arrays of {_ROLES[rest[0]]}, of which {key} is one. "
                        "Save it with one."
                    )
            else:
                unused.append(key)
        marks = [key for key in unused if {"split", "splits"} & set(naming.words(key))]
        marks += [key for key in unused if naming.split_in(key)[0]]
        if marks and list(streams) == [UNSPLIT] and reading.split_column != "none":
            raise ValueError(
                f"{marks[0]} in {path} seems to give splits. Save those as x_train, y_train, "
                "x_test and y_test, or give --split-column none to ignore it."
            )
        for split in ("validation", "test"):
            if len(streams) > 1 and list(streams.get(split, ())) == ["images"]:
                count = math.prod(streams.pop(split)["images"].shape[:1])
                notes.append(unlabelled_note(count, f"the {split} split"))
        if not streams or any(len(both) != 2 for both in streams.values()):
            raise ValueError(
                f"{path} must hold x_train, y_train, x_test and y_test, or x and y. "
                f"Received: {', '.join(keys[:12])}"
            )
        source = _source(path, streams, dataclasses.replace(reading, pixel_max=pixel_max))
    source.notes += notes + [f"Not used in {path.name}: {', '.join(unused[:8])}."] * bool(unused)
    return source


def idx_files(folder: Path) -> dict[tuple[str, str], Path]:
    """Return a folder's IDX files by (split, role)."""
    found: dict[tuple[str, str], Path] = {}
    for entry in visible(folder):
        if entry.is_file() and (match := _IDX_NAME.search(entry.name.lower())):
            path = Path(entry.path)
            first = found.setdefault(("train" if match[1] == "train" else "test", match[2]), path)
            if first.name.removesuffix(".gz") != path.name.removesuffix(".gz"):
                raise ValueError(
                    f"{folder} holds more than one data set: {first.name} and {path.name}."
                )
    return found


def read_idx(folder: Path, pixel_max: float | None, reading: Reading = AS_FOUND) -> Source:
    """Read files named like MNIST's, compressed or not."""
    files = idx_files(folder)
    with _reading(folder), contextlib.ExitStack() as stack:
        streams: dict[str, dict[str, _Stream]] = {}
        for (split, role), path in files.items():
            file: Any = stack.enter_context(open(path, "rb"))
            if file.peek(2)[:2] == b"\x1f\x8b":
                file = gzip.GzipFile(fileobj=file)
            magic = file.read(4)
            if len(magic) < 4 or magic[:2] != b"\0\0" or magic[2] not in _IDX_TYPES:
                raise ValueError(f"{path} is not an IDX file.")
            shape = tuple(int.from_bytes(file.read(4)) for _ in range(magic[3]))
            streams.setdefault(split, {})[role] = _Stream(
                file, shape, np.dtype(_IDX_TYPES[magic[2]])
            )
        for split, both in streams.items():
            if len(both) != 2:
                raise ValueError(f"{folder} needs both an images and a labels file for {split}.")
        source = _source(folder, streams, dataclasses.replace(reading, pixel_max=pixel_max))
    source.can_flip = False
    source.notes.append("IDX files often hold digits, so only --augment makes training flip them.")
    return source


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (EOFError, zipfile.BadZipFile, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(f"Cannot read {path}, which is damaged: {error}.") from None


def _npy(file: IO[bytes], what: str) -> _Stream:
    formats = np.lib.format
    read = (
        formats.read_array_header_1_0
        if formats.read_magic(file) == (1, 0)
        else formats.read_array_header_2_0
    )
    shape, column_major, dtype = read(file)
    if dtype.hasobject:
        raise ValueError(
            f"{what} holds pickled objects, which could run code and are never loaded. "
            "Save it as an array of numbers or strings."
        )
    return _Stream(file, shape, dtype, column_major)


def _source(path: Path, streams: dict[str, dict[str, _Stream]], reading: Reading) -> Source:
    source = Source({})
    for split, both in streams.items():
        what = str(path) if split == UNSPLIT else f"{path} ({split})"
        images, labels = both["images"], both["labels"]
        if not images.shape or not images.shape[0] or images.shape[:1] != labels.shape[:1]:
            raise ValueError(
                f"{what} needs one label per image, and at least one image. "
                f"Received: images of shape {images.shape} and labels of shape {labels.shape}"
            )
        if len(images.shape) in (3, 4) and not reading.expects_signals:  # Before any reading.
            pixel_arrays.channel_axis(
                images.shape, what, pixel_arrays.layout(images.shape, reading)
            )
        names = [
            name for chunk in labels.chunks() for name in pixel_arrays.label_names(chunk, what)
        ]
        source.parts[split] = pixel_arrays.read(images.chunks(), names, what, reading)
    return source
