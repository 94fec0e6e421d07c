"""What a reader is asked, and what it must answer."""

import dataclasses
import functools
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Protocol, TypeAlias

from keras_lipconv.data.dataset import Split
from keras_lipconv.data.folders.folder import Folder
from keras_lipconv.data.masks.pairs import MaskedImages
from keras_lipconv.data.reading import Reading
from keras_lipconv.data.source import Source, is_path
from keras_lipconv.utils.aliases import Pair

# Pairs of arrays, dicts of those and `tf.data` sets are among the iterables.
Labelled: TypeAlias = str | os.PathLike | Split | MaskedImages | Iterable


@dataclasses.dataclass(frozen=True)
class Request:
    """A call of `load`.

    Attributes:
        given: The name, the path or the data.
        reading: The options that settle what they leave open.
        size: The (height, width) that the user or the model asks for, if either does.
    """

    given: Labelled
    reading: Reading
    size: Pair | None

    @property
    def name(self) -> str:
        """The name or the path as it was typed. Empty for data in memory."""
        if is_path(self.given):
            return os.fspath(self.given)
        return ""

    @property
    def path(self) -> Path:
        """`name` as a path."""
        return Path(self.name).expanduser()

    @property
    def is_folder(self) -> bool:
        """Whether `path` is a folder."""
        return bool(self.name) and self.path.is_dir()

    def is_file(self, suffixes: str | tuple[str, ...]) -> bool:
        """Whether `path` is a file that ends so, in any letter case."""
        return self.path.name.lower().endswith(suffixes) and self.path.is_file()

    @functools.cached_property
    def folder(self) -> Folder:
        """The folder at `path`. Readers share it, so that its files are listed once."""
        return Folder(self.path, self.reading, self.size)


class Reader(Protocol):
    """One layout of labelled data. Each is a module with these two functions."""

    def matches(self, request: Request) -> bool:
        """Whether the data have this layout, given that no earlier one in `READERS` matches."""

    def read(self, request: Request) -> Source:
        """Return the data's splits and labels."""
