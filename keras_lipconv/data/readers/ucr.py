"""A set of the UCR time series archive: `Name_TRAIN` and `Name_TEST`, or their folder."""

from pathlib import Path

from keras_lipconv.data.arrays import series, signals
from keras_lipconv.data.dataset import UNSPLIT
from keras_lipconv.data.folders.walking import visible
from keras_lipconv.data.readers.base import Request
from keras_lipconv.data.source import Part, Source, StoredPart
from keras_lipconv.data.targets.jobs import CLASSIFICATION


def matches(request: Request) -> bool:
    """Whether the files are named and laid out so, and no option says otherwise."""
    reading = request.reading
    if not request.name or reading._task not in (None, CLASSIFICATION):
        return False
    if reading.asks_for_table or reading.expects_images or reading.expects_rows or reading._rows:
        return False
    if reading.dims == 3 or request.size or len(reading._shape or ()) > 2:
        return False
    return bool(_files(request))


def read(request: Request) -> Source:
    """Return the series at one length. A lone file is not split by its name."""
    reading = request.reading
    files = _files(request)
    by_split = {split: series.read(path, reading.encoding) for split, path in files.items()}
    lengths = [len(one.values) for found in by_split.values() for one in found]
    length = (reading._shape and reading._shape[0]) or max(lengths)
    notes = ["As in the UCR archive, each line is read as a label and then a series."]
    if min(lengths) < length:
        notes.append(f"Series of fewer than {length:,} steps are padded with zeros at their end.")
    if "train" in files and not request.is_folder:
        notes.append("To read a _TEST file too, give their folder as the data.")
    parts: dict[str, Part] = {}
    for split, found in by_split.items():
        store = signals.stored([series.padded(found, length)], str(files[split]), 1, reading)
        part = StoredPart([one.label for one in found], store, [one.place for one in found])
        parts[split if request.is_folder else UNSPLIT] = part
    return Source(parts, notes=notes)


def _files(request: Request) -> dict[str, Path]:
    """Return each split's file. The archive has some sets in several formats, which are equal."""
    paths = [request.path]
    if request.is_folder:
        paths = [Path(entry.path) for entry in visible(request.folder.inner)]
    files: dict[str, Path] = {}
    for path in paths:
        split = series.split_of(path, request.reading.encoding)
        if split and files.setdefault(split, path).stem != path.stem:
            raise ValueError(
                f"Both {files[split]} and {path} could be the {split} split. Keep one."
            )
    return files
