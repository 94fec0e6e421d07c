"""What each reader hands to `load`."""

import dataclasses
import unicodedata
from collections.abc import Callable, Iterator, Sequence

from keras_lipconv.data.samples.store import ImageStore
from keras_lipconv.utils.aliases import Pair

# A file's path, or its content.
Encoded = str | bytes


@dataclasses.dataclass
class Part:
    """One split, as its source has it.

    Attributes:
        labels: Each image's class name.
        images: The stored pixels, or a function that yields the files to decode.
        names: Each image's name, if it has one.
    """

    labels: Sequence[str]
    images: ImageStore | Callable[[], Iterator[Encoded]]
    names: Sequence[str] | None = None


@dataclasses.dataclass
class Source:
    """A data set before its images are decoded and its labels numbered.

    Attributes:
        parts: By `"train"`, `"validation"` and `"test"`, or one under `UNSPLIT`.
        class_names: The classes in order, if the source defines one.
        image_size: The size that the source prescribes, if it does.
        by_folders: Whether the labels are the names of folders.
    """

    parts: dict[str, Part]
    class_names: Sequence[str] | None = None
    image_size: Pair | None = None
    can_flip: bool = True
    notes: list[str] = dataclasses.field(default_factory=list)
    by_folders: bool = False


def clean_name(name: str) -> str:
    """Return a name as it reads: macOS and Windows store an accent in different ways."""
    return unicodedata.normalize("NFC", name).strip()
