"""One reader for each layout of labelled data."""

import contextlib
import dataclasses
import tempfile
from collections.abc import Iterator
from pathlib import Path

from keras_lipconv.data.folders import archives
from keras_lipconv.data.readers import (
    class_folders,
    digits,
    folder_with_tables,
    idx,
    image_pairs,
    memory,
    named_files,
    npz,
    spoken_digits,
    table,
    tfds,
    tiny_imagenet,
    ucr,
)
from keras_lipconv.data.readers.base import Reader, Request
from keras_lipconv.data.source import Source
from keras_lipconv.data.tables import sheets
from keras_lipconv.data.tables.storing import GapError
from keras_lipconv.data.targets.jobs import CLASSIFICATION, OtherJobError
from keras_lipconv.utils import arguments

# The first that matches reads the data.
READERS: tuple[Reader, ...] = (
    memory,
    digits,
    tfds,
    ucr,
    table,
    idx,
    npz,
    tiny_imagenet,
    spoken_digits,
    image_pairs,
    class_folders,
    folder_with_tables,
    named_files,
)


@contextlib.contextmanager
def opened(request: Request) -> Iterator[Source]:
    """Yield the data's splits, whose files can be read until the block ends.

    An archive is read as the folder that it unpacks to.
    """
    if not request.is_file(archives.SUFFIXES):
        yield _read(request)
        return
    with tempfile.TemporaryDirectory() as folder:
        notes = archives.unpack(request.path, Path(folder), request.reading.encoding)
        try:
            source = _read(dataclasses.replace(request, given=folder))
            source.notes += notes
            yield source
        except ValueError as error:
            raise ValueError(str(error).replace(folder, str(request.path))) from error


def _read(request: Request) -> Source:
    """Read the data for the job that was asked for, or else for the one that they show."""
    try:
        source = _by_first_match(request)
    except OtherJobError as other:
        reading = dataclasses.replace(request.reading, _task=other.job)
        return _read(dataclasses.replace(request, reading=reading))
    except GapError:
        if request.reading.standardize or not request.reading.may_prepare:
            raise
        reading = dataclasses.replace(request.reading, standardize=True)
        return _read(dataclasses.replace(request, reading=reading))
    source.task = request.reading._task or CLASSIFICATION
    for name in ("mask_values", "void_value"):
        if source.legend is None and getattr(request.reading, name) is not None:
            rule = "left out, but for masks in files"
            raise arguments.invalid(name, rule, getattr(request.reading, name))
    return source


def _by_first_match(request: Request) -> Source:
    for reader in READERS:
        if reader.matches(request):
            return reader.read(request)
    if not request.name or not request.path.exists():
        raise ValueError(
            f"There is no file or folder {request.name!r}. The data can be a path, digits or "
            "tfds:NAME."
        )
    raise ValueError(
        f"Cannot read {request.name}. The data must be a folder, a zip or tar file of one, an .npz "
        f"file, or a table ({', '.join(sheets.SUFFIXES)})."
    )
