"""From a name, a path or arrays to the reader for them."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from keras_lipconv.data.arrays import pixel_arrays
from keras_lipconv.data.folders import class_folders, layouts
from keras_lipconv.data.folders.walking import subfolders, visible
from keras_lipconv.data.readers import archives, array_files, memory, tfds
from keras_lipconv.data.reading import Reading
from keras_lipconv.data.source import Source
from keras_lipconv.data.tables import sheets
from keras_lipconv.utils.aliases import Pair


def is_path(source: Any) -> bool:
    """Whether this is a name or a path, and not data."""
    return isinstance(source, str | os.PathLike)


@contextlib.contextmanager
def opened(source: Any, reading: Reading, size: Pair | None) -> Iterator[Source]:
    """Yield a source's splits, whose files can be read until the block ends."""
    path = Path(source).expanduser() if is_path(source) else None
    if path is None:
        yield memory.read(source, reading)
    elif path.name.lower().endswith(archives.SUFFIXES) and path.is_file():
        with tempfile.TemporaryDirectory() as folder:
            notes = archives.unpack(path, Path(folder), reading.encoding)
            try:
                found = _folder(Path(folder), reading, size)
                found.notes += notes
                yield found
            except ValueError as error:
                raise ValueError(str(error).replace(folder, str(path))) from error
    else:
        yield _named(os.fspath(source), path, reading, size)


def _named(text: str, path: Path, reading: Reading, size: Pair | None) -> Source:
    if text == "digits":
        return pixel_arrays.digits()
    name = text.removeprefix("tfds:")
    spelled = name.lower().replace("-", "_").replace("cifar_", "cifar")
    if text.startswith("tfds:") or (spelled in tfds.PAPER_SETS and not path.exists()):
        return tfds.read(spelled if spelled in tfds.PAPER_SETS else name)
    if not text or not path.exists():
        raise ValueError(
            f"There is no file or folder {text!r}. The data can be a path, digits or tfds:NAME."
        )
    if path.is_dir():
        return _folder(path, reading, size)
    if path.suffix.lower() == ".npz":
        return array_files.read_npz(path, reading.pixel_max, reading)
    if path.suffix.lower() in sheets.SUFFIXES:
        return layouts.of_table(path, reading, size).checked()
    raise ValueError(
        f"Cannot read {text}. The data must be a folder, a zip or tar file of one, an .npz file, "
        f"or a table ({', '.join(sheets.SUFFIXES)})."
    )


def _folder(root: Path, reading: Reading, size: Pair | None) -> Source:
    levels = class_folders.levels(root)
    for folder in filter(array_files.idx_files, levels):
        return array_files.read_idx(folder, reading.pixel_max, reading)
    packed = [Path(e.path) for e in visible(levels[-1]) if e.name.lower().endswith(".npz")]
    if len(packed) == 1 and not subfolders(levels[-1]):
        return array_files.read_npz(packed[0], reading.pixel_max, reading)
    return layouts.of_folder(root, reading, size).checked()
