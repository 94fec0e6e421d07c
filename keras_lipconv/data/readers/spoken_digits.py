"""The Free Spoken Digit Dataset, whose files are called `digit_speaker_take.wav`."""

import posixpath
from pathlib import PurePosixPath

from keras_lipconv.data.dataset import UNSPLIT
from keras_lipconv.data.folders import kinds, naming
from keras_lipconv.data.folders.listing import Listing, table_of
from keras_lipconv.data.folders.walking import files_below
from keras_lipconv.data.readers.base import Request
from keras_lipconv.data.source import Source

_TEST_TAKES = range(5)


def matches(request: Request) -> bool:
    """Whether all sounds are named so, and their folders say nothing more of them."""
    if not request.is_folder or request.reading.asks_for_table:
        return False
    if request.folder.kind is not kinds.SOUNDS:
        return False
    files = [PurePosixPath(file) for file in _files(request)]
    if not all(naming.SPOKEN_DIGIT.fullmatch(file.name) for file in files):
        return False
    folders = {file.parent for file in files}
    if any(naming.mentioned_split(name) for folder in folders for name in folder.parts):
        return False
    return len(folders) == 1 or all(file.parent.name == file.name[0] for file in files)


def read(request: Request) -> Source:
    """Return the sounds by digit. Takes 0 to 4 are the set's own test split."""
    files = _files(request)
    labels = []
    splits = []
    for file in files:
        digit, _, take = posixpath.splitext(posixpath.basename(file))[0].split("_")
        labels.append(digit)
        splits.append("test" if int(take) in _TEST_TAKES else "train")
    notes = [f"Labels come from the files' names: {files[0]} is {labels[0]!r}."]
    if request.reading.split_column == "none" or len(set(splits)) == 1:
        splits = [UNSPLIT] * len(files)
    else:
        notes.append('Takes 0 to 4 are the test split; `split_column="none"` ignores the takes.')
    return Listing(request.path, table_of(files, labels, splits), "names", notes).checked()


def _files(request: Request) -> list[str]:
    return list(filter(kinds.SOUNDS.matches, files_below(request.path)))
