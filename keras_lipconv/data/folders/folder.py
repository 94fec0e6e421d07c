"""A folder of data, and what has been found out about it so far."""

import dataclasses
import functools
from pathlib import Path

from keras_lipconv.data.folders import by_folders, by_tables, kinds, naming
from keras_lipconv.data.folders.listing import Listing
from keras_lipconv.data.folders.walking import subfolders, visible
from keras_lipconv.data.reading import Reading
from keras_lipconv.utils.aliases import Pair


@dataclasses.dataclass(frozen=True)
class Folder:
    """A folder, with the options and the image size by which to read it."""

    root: Path
    reading: Reading
    size: Pair | None

    @functools.cached_property
    def kind(self) -> kinds.FileKind:
        """Whether its samples are images or sounds."""
        return kinds.in_folder(self.root, self.reading)

    @functools.cached_property
    def levels(self) -> list[Path]:
        """The root and the lone folders inside it, which unpacking an archive leaves."""
        levels = [self.root]
        inside = subfolders(self.root)
        while len(inside) == 1 and _is_wrapper(inside[0], self.kind):
            levels.append(inside[0])
            inside = subfolders(inside[0])
        return levels

    @property
    def inner(self) -> Path:
        """The last of `levels`, in which the data begin."""
        return self.levels[-1]

    @functools.cached_property
    def tables(self) -> list[Path]:
        """The tables in the `levels`, and in folders like `train` and `annotations`."""
        folders = list(self.levels)
        for folder in subfolders(self.inner):
            if naming.mentioned_split(folder.name) or naming.is_holder(folder.name):
                folders.append(folder)
        return [path for folder in folders for path in by_tables.tables_in(folder)]

    @functools.cached_property
    def class_folders(self) -> Listing | None:
        """The images with their folders' names as labels, if those look like classes."""
        try:
            listing = by_folders.find(self.inner, self.reading, self.kind)
        except ValueError:  # A table may do better.
            return None
        are_shards = all(map(naming.is_holder, listing.rows.label.unique()))
        if listing.origin != "folders" or are_shards:
            return None
        return listing

    @functools.cached_property
    def labelled_by_tables(self) -> by_tables.Found | None:
        """The samples that the `tables` label, if any do."""
        return by_tables.find(self.root, self.tables, self.reading, self.size)


def _is_wrapper(lone: Path, kind: kinds.FileKind) -> bool:
    """Whether a folder without siblings only holds the data, and is no class or split."""
    parent = lone.parent.resolve()
    is_link_back = lone.resolve() in (parent, *parent.parents)
    if is_link_back or naming.split_of(lone.name):
        return False
    names = [entry.name for entry in visible(lone) if kind.matches(entry.name)]
    if not names:
        return True
    # Files like cat.0.jpg and dog.0.jpg say their classes themselves.
    return naming.is_holder(lone.name) and len(set(map(naming.label_in, names)) - {None}) > 1
