"""What `load` is given, and what each reader makes of it."""

import dataclasses
import os
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias, TypeGuard

import numpy as np

from keras_lipconv.data.samples.store import ImageStore
from keras_lipconv.data.targets.jobs import CLASSIFICATION
from keras_lipconv.data.targets.stores import TargetStore
from keras_lipconv.utils.aliases import Config, Pair

# A file's path, or its content.
Encoded: TypeAlias = str | bytes


@dataclasses.dataclass
class StoredPart:
    """One split of arrays or of a table's rows.

    Attributes:
        labels: Each sample's class name.
        store: The samples.
        names: Each sample's name, if it has one.
        soft_labels: Each sample's probabilities, if it has any. Its label is then the likeliest.
        weights: Each sample's weight, if it has one.
        targets: In place of a class, each sample's numbers, row of labels or mask.
    """

    labels: Sequence[str]
    store: ImageStore
    names: Sequence[str] | None = None
    soft_labels: np.ndarray | None = None
    weights: np.ndarray | None = None
    targets: TargetStore | None = None


@dataclasses.dataclass
class FilePart:
    """One split of image files that are not decoded yet.

    Attributes:
        labels: Each image's class name.
        files: Yields the files, each time from the first.
        names: Each image's name, if it has one.
        targets: In place of a class, each image's numbers or row of labels.
        maps: Or else, from an image's position, its mask or target image at the image's own size.
    """

    labels: Sequence[str]
    files: Callable[[], Iterator[Encoded]]
    names: Sequence[str] | None = None
    targets: TargetStore | None = None
    maps: Callable[[int], np.ndarray] | None = None


Part: TypeAlias = StoredPart | FilePart


@dataclasses.dataclass
class Source:
    """A data set before its images are decoded and its labels numbered.

    Attributes:
        parts: By `"train"`, `"validation"` and `"test"`, or one under `UNSPLIT`.
        class_names: The classes in order, if the source defines one.
        image_size: The size that the source prescribes, if it does.
        can_flip: False for sets known to hold digits, which a mirror would change.
        notes: What the user should know about how it was read.
        by_folders: Whether the labels are the names of folders.
        task: The job that the targets were read for.
        legend: For masks in files, what stands there for each class.
    """

    parts: dict[str, Part]
    class_names: Sequence[str] | None = None
    image_size: Pair | None = None
    can_flip: bool = True
    notes: list[str] = dataclasses.field(default_factory=list)
    by_folders: bool = False
    task: str = CLASSIFICATION
    legend: Config | None = None


def is_path(source: object) -> TypeGuard[str | os.PathLike]:
    """Whether this is a name or a path, and not data."""
    return isinstance(source, str | os.PathLike)


def clean_name(name: str) -> str:
    """Return a name as it reads: macOS and Windows store an accent in different ways."""
    return unicodedata.normalize("NFC", name).strip()
