"""From a table's file names and ids to the images that they mean."""

import collections
import functools
import os
import posixpath
import re
import unicodedata
from pathlib import Path

from keras_lipconv.data.dataset import UNSPLIT
from keras_lipconv.data.folders import naming
from keras_lipconv.data.folders.walking import files_below
from keras_lipconv.data.images.decoding import is_image_name
from keras_lipconv.data.source import clean_name


class Images:
    """The images under a folder. They are listed only if a name is not found as it stands."""

    def __init__(self, root: Path, chosen: bool = False):
        """`chosen` says that the user named the folder, so a table's own folders may differ."""
        self.root = root
        self._chosen = chosen

    def find(self, cell: str, table: Path, split: str = UNSPLIT) -> list[str]:
        """Return the files that a cell could mean, named from the root."""
        cell = cell.replace("\\", "/")
        if is_image_name(cell):
            file = self._as_it_stands(cell, table)
            if file:
                return [file]
        found = self._anywhere(cell)
        # Kaggle numbers its training and its test images from 0.
        if split == UNSPLIT:
            split = "train"
        return [name for name in found if split_above(name) == split] or found

    def _as_it_stands(self, cell: str, table: Path) -> str | None:
        home = self.root if self._chosen else table.parent
        for inside in ("", "images", table.stem):
            for form in ("NFC", "NFD"):
                folder, name = posixpath.split(unicodedata.normalize(form, cell))
                on_disk, from_root = _folder_paths(self.root, home, inside, folder)
                if os.path.isfile(os.path.join(on_disk, name)):
                    return from_root + name
        return None

    def _anywhere(self, cell: str) -> list[str]:
        wanted = _key(cell).removeprefix("./")
        elsewhere = self._chosen or re.match(r"/|\.\./|\w:/|https?://", wanted)
        found = []
        for name in self._by_stem.get(_stem(wanted), ()):
            own = _key(name)
            if not is_image_name(cell):
                own = os.path.splitext(own)[0]
            is_end = f"/{own}".endswith(f"/{wanted}") or wanted == _stem(wanted)
            if is_end or wanted.isdecimal() or (elsewhere and wanted.endswith(f"/{own}")):
                found.append(name)
        return found

    @functools.cached_property
    def _by_stem(self) -> dict[str, list[str]]:
        found = collections.defaultdict(list)
        for name in filter(is_image_name, files_below(self.root)):
            found[_stem(_key(name))].append(name)
        return found


@functools.lru_cache(4096)
def _folder_paths(root: Path, home: Path, inside: str, folder: str) -> tuple[str, str]:
    """Return a folder's path, and what stands before its files' names in a listing."""
    from_root = Path(home.relative_to(root), inside, folder).as_posix()
    prefix = posixpath.join(from_root, "").removeprefix("./")
    return str(Path(home, inside, folder)), prefix


def split_above(name: str) -> str | None:
    """Return the split of the first folder in a file's name that stands for one."""
    return _split_of_folder(name.rpartition("/")[0])


@functools.lru_cache(4096)
def _split_of_folder(folder: str) -> str | None:
    return next(filter(None, map(naming.split_of, folder.split("/"))), None)


def _key(name: str) -> str:
    return clean_name(name).casefold()


def _stem(key: str) -> str:
    stem = key.rpartition("/")[2]
    if is_image_name(stem):
        stem = os.path.splitext(stem)[0]
    if stem.isdecimal():
        return stem.lstrip("0") or "0"  # Spreadsheets drop the zeros.
    return stem
