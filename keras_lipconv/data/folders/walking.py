"""Listing folders as people have them, in the same order on every system."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path

from keras_lipconv.data.images.decoding import is_image_name
from keras_lipconv.data.source import clean_name

_SYSTEM_NAMES = {
    "$recycle.bin",
    "@eadir",
    "__macosx",
    "__pycache__",
    "desktop.ini",
    "icon\r",
    "lost+found",
    "system volume information",
    "thumbs.db",
}


def visible(folder: Path | str) -> list[os.DirEntry]:
    """List a folder without hidden and system entries."""
    with os.scandir(folder) as entries:
        return sorted(filter(_is_visible, entries), key=_place_in_order)


def _is_visible(entry: os.DirEntry) -> bool:
    return not entry.name.startswith(".") and entry.name.lower() not in _SYSTEM_NAMES


def _place_in_order(entry: os.DirEntry) -> str:
    return f"{clean_name(entry.name).casefold()}\0{entry.name}"


def subfolders(folder: Path) -> list[Path]:
    """Return the folders in a folder."""
    return [Path(entry.path) for entry in visible(folder) if entry.is_dir()]


def files_below(folder: Path | str, prefix: str = "", above: tuple[str, ...] = ()) -> Iterator[str]:
    """Yield the name of each file in a folder and in those below it, after `prefix`."""
    real = os.path.realpath(folder)
    if real in above:  # A link back to a folder that holds it.
        return
    for entry in visible(folder):
        if entry.is_dir():
            yield from files_below(entry.path, f"{prefix}{entry.name}/", (*above, real))
        else:
            yield prefix + entry.name


def prefix_of(folder: Path, root: Path) -> str:
    """Return what stands before the name of a file in `folder`, in its path from `root`."""
    return "".join(f"{name}/" for name in folder.relative_to(root).parts)


def image_files(folder: Path) -> list[str]:
    """Return the paths of the images in a folder and in those below it."""
    return matching_files(folder, is_image_name)


def matching_files(folder: Path, matches: Callable[[str], bool]) -> list[str]:
    """Return the paths of the files with such names, in a folder and in those below it."""
    return list(filter(matches, files_below(folder, f"{folder.as_posix()}/")))


def has_files(folder: Path, matches: Callable[[str], bool]) -> bool:
    """Whether files with such names lie directly in a folder."""
    return any(matches(entry.name) and entry.is_file() for entry in visible(folder))
