"""Samples without labels, read in the shape and the units of a data set."""

import contextlib
import dataclasses
import itertools
import os
import tempfile
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TypeAlias

import numpy as np

from keras_lipconv.data import preparing
from keras_lipconv.data.arrays import signals, storing, streams
from keras_lipconv.data.dataset import ImageData, Split
from keras_lipconv.data.folders import archives, kinds, walking
from keras_lipconv.data.images import image_sets
from keras_lipconv.data.images.pictures import with_channels
from keras_lipconv.data.readers import memory, npz
from keras_lipconv.data.reading import Reading
from keras_lipconv.data.rows import remarks
from keras_lipconv.data.rows.store import RowStore
from keras_lipconv.data.samples.store import ImageStore
from keras_lipconv.data.sounds import sound_sets
from keras_lipconv.data.sounds.clips import ClipFormat, ClipReader, length_in
from keras_lipconv.data.tables import sheets
from keras_lipconv.utils import progress

# Data sets and DataFrames are among the iterables.
Samples: TypeAlias = str | os.PathLike | np.ndarray | Split | Iterable

_CHUNK = 1024


def stored(
    source: Samples, what: str, data: ImageData, reading: Reading, show_progress: bool = False
) -> tuple[ImageStore, tuple[str, ...]]:
    """Return the samples, and notes on them. `what` is the argument that gave them, for errors."""
    if data.preparation:
        cells, _ = preparing.table_cells(source, data.preparation, what)
        notes = remarks.on_surprises(data.preparation, cells)
        return RowStore(cells, data.preparation, is_fitted=True), tuple(notes)
    paths = preparing.paths_in(source)
    if not paths:
        return _of_arrays(_chunks_in_memory(source, what, data), what, data, reading), ()
    if data.sample_rate and preparing.are_sound_files(paths):
        form = ClipFormat(data.sample_rate, length_in(data.image_shape))
        return _of_sound_files(paths, what, form, reading)
    if data.are_signals or all(path.suffix.lower() in (".npy", ".npz") for path in paths):
        chunks = (chunk for path in paths for chunk in _chunks_in_file(path, what, data))
        return _of_arrays(chunks, what, data, reading), ()
    with contextlib.ExitStack() as stack:
        files = [
            file for path in paths for file in _files(path, what, kinds.IMAGES, reading, stack)
        ]
        return _of_image_files(files, data, reading, show_progress)


def _files(
    path: Path, what: str, kind: kinds.FileKind, reading: Reading, stack: contextlib.ExitStack
) -> list[str]:
    folder = path
    if path.is_file():
        if not path.name.lower().endswith(archives.SUFFIXES):
            return [str(path)]
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        archives.unpack(path, folder, reading.encoding)
    files = walking.matching_files(folder, kind.matches)
    if not files:
        raise ValueError(f"There are no {kind.noun}s in {path}, which {what} names.")
    return files


def _of_sound_files(
    paths: Sequence[Path], what: str, form: ClipFormat, reading: Reading
) -> tuple[ImageStore, tuple[str, ...]]:
    reader = ClipReader(form, reading.skip_corrupt)
    with contextlib.ExitStack() as stack:
        files = [
            file for path in paths for file in _files(path, what, kinds.SOUNDS, reading, stack)
        ]
        store, _ = sound_sets.stored(reader, files)
    return store, tuple(reader.finish())


def _of_image_files(
    files: Sequence[str], data: ImageData, reading: Reading, show_progress: bool
) -> tuple[ImageStore, tuple[str, ...]]:
    """No certificate is about these images, so they may be rounded to 8 bits to save room."""
    height, width, channels = data.image_shape
    if channels not in (1, 3):
        raise ValueError(f"Image files have 1 or 3 channels, but the data have {channels}.")
    white = data.pixel_max if data.pixel_max > 255 else None
    store = ImageStore(data.image_shape, "float32" if white else "uint8")
    store.scale = white or 255.0
    reader = image_sets.FileReader(dataclasses.replace(reading, pixel_max=white), True)
    with progress.bar("Reading", len(files), show_progress, delay=progress.LONG) as bar:
        for file in files:
            picture = reader.read(file)
            if picture is not None:
                stamp = picture.stamp((height, width), channels == 1, white)
                store.append(with_channels(stamp, channels)[None])
            bar.update(1)
    left_out = reader.left_out()
    return store, (left_out,) if left_out else ()


def _chunks_in_file(path: Path, what: str, data: ImageData) -> Iterator[np.ndarray]:
    fits_tables = data.image_shape[1:] in ((), (1,))
    suffix = path.suffix.lower()
    if suffix == ".npy":
        with streams.naming_damage(path), open(path, "rb") as file:
            yield from npz.stream_of(file, str(path)).chunks()
    elif suffix == ".npz":
        with (
            streams.naming_damage(path),
            zipfile.ZipFile(path) as archive,
            archive.open(npz.only_samples(path, archive)) as member,
        ):
            yield from npz.stream_of(member, str(path)).chunks()
    elif suffix in sheets.SUFFIXES and fits_tables:
        yield preparing.in_table(path, data.image_shape, data.columns)[0]
    else:
        forms = "a table, an .npy" if fits_tables else "an .npy"
        raise ValueError(f"For {data.noun}s, {what} must be {forms} or .npz file, not {path}.")


def _chunks_in_memory(source: Samples, what: str, data: ImageData) -> Iterator[np.ndarray]:
    if isinstance(source, Split):
        yield from (x for x, _ in source.batches(_CHUNK))
    elif memory.is_tf_dataset(source):
        for batch in source.as_numpy_iterator():  # type: ignore[union-attr]
            x = batch[0] if isinstance(batch, tuple) else batch
            is_single = x.shape in (data.image_shape, data.image_shape[:-1])
            yield x[None] if is_single else x
    elif hasattr(source, "columns"):
        yield signals.of_frame(source, Reading(_columns=data.columns), what)[0]
    elif hasattr(source, "shape") or isinstance(source, list):
        for start in range(0, len(source), _CHUNK):  # type: ignore[arg-type]
            yield np.asarray(source[start : start + _CHUNK])  # type: ignore[index]
    else:
        raise ValueError(
            f"{what} must be a path, an array, a DataFrame or a tf.data.Dataset, without labels. "
            f"Received: a {type(source).__name__}"
        )


def _of_arrays(
    chunks: Iterator[np.ndarray], what: str, data: ImageData, reading: Reading
) -> ImageStore:
    first = next(chunks, None)
    if first is None or not len(first):
        raise ValueError(f"{what} holds no {data.noun}s.")
    reading = Reading(
        reading.pixel_max,
        data_format=reading.data_format,
        dims=len(data.image_shape) - 1,
        _shape=data.image_shape,
        _white=None if data.are_signals else data.pixel_max,
        _classes=data.class_names,
    )
    store = storing.stored(itertools.chain([first], chunks), what, reading)
    if store.shape != data.image_shape:
        message = (
            f"The {data.noun}s of {what} have shape {store.shape}, and the labelled ones "
            f"{data.image_shape}."
        )
        if not data.are_signals:
            message += " Image files are resized, but arrays are not."
        raise ValueError(message)
    return store
