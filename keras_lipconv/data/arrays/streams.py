"""Arrays in files, read a piece at a time and never unpickled."""

import contextlib
import dataclasses
import gzip
import math
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Literal, TypeAlias

import numpy as np

from keras_lipconv.data.arrays import labels, pixel_arrays, storing
from keras_lipconv.data.dataset import UNSPLIT
from keras_lipconv.data.reading import Reading
from keras_lipconv.data.source import Part, StoredPart
from keras_lipconv.utils.aliases import Shape

_CHUNK_BYTES = 2**23


@dataclasses.dataclass
class Stream:
    """An array whose header has been read."""

    file: IO[bytes] | gzip.GzipFile
    shape: Shape
    dtype: np.dtype
    column_major: bool = False

    def chunks(self) -> Iterator[np.ndarray]:
        """Yield its rows, many at a time."""
        total, *row_shape = self.shape
        row_bytes = math.prod(row_shape) * self.dtype.itemsize
        step = max(_CHUNK_BYTES // max(row_bytes, 1), 1)
        order: Literal["C", "F"] = "C"
        if self.column_major:  # No row is whole before the end of the file.
            step = total
            order = "F"
        for start in range(0, total, step):
            count = min(step, total - start)
            content = self.file.read(count * row_bytes)
            if len(content) < count * row_bytes:
                raise EOFError("it ends early")
            yield np.frombuffer(content, self.dtype).reshape((count, *row_shape), order=order)


# For each split, its `"images"` and its `"labels"`.
BySplit: TypeAlias = dict[str, dict[str, Stream]]


@contextlib.contextmanager
def naming_damage(path: Path) -> Iterator[None]:
    """Turn the errors of a file that is cut short or corrupt into one that names it."""
    try:
        yield
    except (EOFError, zipfile.BadZipFile, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(f"Cannot read {path}, which is damaged: {error}.") from None


def stored(path: Path, by_split: BySplit, reading: Reading) -> dict[str, Part]:
    """Store the samples of each split."""
    parts: dict[str, Part] = {}
    for split, by_role in by_split.items():
        what = str(path) if split == UNSPLIT else f"{path} ({split})"
        parts[split] = _part(by_role["images"], by_role["labels"], what, reading)
    return parts


def _part(x: Stream, y: Stream, what: str, reading: Reading) -> StoredPart:
    if not x.shape or not x.shape[0] or x.shape[:1] != y.shape[:1]:
        raise ValueError(
            f"{what} needs one label per image, and at least one image. "
            f"Received: images of shape {x.shape} and labels of shape {y.shape}"
        )
    if len(x.shape) in (3, 4) and not reading.expects_signals:
        # A header may claim images that do not fit in memory, so check it before reading any.
        pixel_arrays.channel_axis(x.shape, what, pixel_arrays.layout(x.shape, reading))
    found = labels.collector(what, reading)
    for chunk in y.chunks():
        found.add(chunk)
    return found.part(storing.stored(x.chunks(), what, reading))
