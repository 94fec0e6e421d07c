"""A data set, its splits, and the seeded way to make them."""

import dataclasses
import hashlib
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np

from keras_lipconv.certification import Certificate
from keras_lipconv.data import units
from keras_lipconv.data.prefetching import as_dataset
from keras_lipconv.data.store import ImageStore
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Pair, Shape

SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}
# The key of images that their source does not split.
UNSPLIT = "all"


@dataclasses.dataclass(frozen=True, eq=False)
class Split:
    """Labelled images, read from disk as they are needed.

    Example:
        >>> from keras_lipconv.data import load
        >>> x, y = load("digits").test.arrays()
        >>> x.shape, float(x.max()), y.shape
        ((359, 8, 8, 1), 1.0, (359,))
    """

    _store: ImageStore
    _rows: np.ndarray
    labels: np.ndarray
    _names: Sequence[str] | None = None

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def image_shape(self) -> Shape:
        """(height, width, channels), or a sequence's or a volume's sizes and channels."""
        return self._store.shape

    @property
    def stretches(self) -> list[units.Stretch]:
        """For each sample, how much reading it can enlarge a change in its file."""
        return self._store.stretches(self._rows)

    def name(self, position: int) -> str:
        """Return an image's file name, or else its index in its source."""
        row = int(self._rows[position])
        return str(row) if self._names is None else self._names[row]

    def images(self, positions: Any) -> np.ndarray:
        """Return the images at these positions, as float32 in [0, 1]."""
        return self._store.read(self._rows[positions])

    def arrays(self) -> tuple[np.ndarray, np.ndarray]:
        """Return all images and labels in memory."""
        return self.images(slice(None)), self.labels

    def batches(self, batch_size: int = 128) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield (images, labels) in order."""
        for start in range(0, len(self), batch_size):
            positions = slice(start, start + batch_size)
            yield self.images(positions), self.labels[positions]

    def dataset(self, batch_size: int = 128) -> Any:
        """Return the batches, in order, as a `tf.data.Dataset`."""

        def batch(index: int) -> tuple[np.ndarray, np.ndarray]:
            positions = slice(index * batch_size, (index + 1) * batch_size)
            return self.images(positions), self.labels[positions]

        return as_dataset(batch, range(-(-len(self) // batch_size)), (None, *self.image_shape))

    def in_source_units(self, certificate: Certificate) -> Certificate:
        """Turn a certificate of these images into one that also holds for their files."""
        return units.in_source_units(certificate, self.stretches)

    def subset(self, positions: Any) -> "Split":
        """Return the images at these positions as a split of their own."""
        return Split(self._store, self._rows[positions], self.labels[positions], self._names)

    def sample(self, count: int, seed: int = 0) -> "Split":
        """Return at most `count` images, drawn at random and kept in order."""
        return self.subset(np.sort(np.random.default_rng(seed).permutation(len(self))[:count]))

    def hashes(self) -> Iterator[str]:
        """Yield a hash of each image's pixels."""
        for start in range(0, len(self), 128):
            images = self._store.stamps(self._rows[start : start + 128])
            for image in (255 * images).round().astype("uint8") if images.ndim == 4 else images:
                yield hashlib.sha256(image.tobytes()).hexdigest()[:12]

    def count_among(self, hashes: Collection[str]) -> int:
        """Return how many of these `hashes` are those of its images."""
        return len({own for own in self.hashes() if own in hashes}) if hashes else 0

    def hold_out(self, fraction: float, seed: int = 0) -> tuple["Split", "Split"]:
        """Return (rest, held out), with the same fraction of each class held out."""
        order = np.random.default_rng(seed).permutation(len(self))
        order = order[np.argsort(self.labels[order], kind="stable")]
        held = np.zeros(len(self), bool)
        for members in np.split(order, np.flatnonzero(np.diff(self.labels[order])) + 1):
            held[members[: min(max(round(fraction * len(members)), 1), len(members) - 1)]] = True
        if not held.any():
            raise ValueError("There are too few images to hold some out: each class has only one.")
        return self.subset(~held), self.subset(held)


@dataclasses.dataclass(frozen=True, eq=False)
class ImageData:
    """What `load` returns.

    Attributes:
        splits: Those of `"train"`, `"validation"` and `"test"` that the data have.
        class_names: The name of each label.
        fingerprint: A hash of the pixels and the labels.
        can_flip: False for sets known to hold digits, which a mirror would change.
        notes: What the user should know about how the data were read.
        pixel_max: The value that white had in the source.
        original_size: The usual (height, width) of image files, before they were resized.
        columns: The titles of a row's numbers, if it has any.

    Example:
        >>> from keras_lipconv.data import load
        >>> data = load("digits")
        >>> data.image_shape, len(data.class_names), list(data.splits)
        ((8, 8, 1), 10, ['train', 'test'])
    """

    splits: dict[str, Split]
    class_names: tuple[str, ...]
    fingerprint: str
    can_flip: bool = True
    notes: tuple[str, ...] = ()
    pixel_max: float = 255.0
    original_size: Pair | None = None
    columns: tuple[str, ...] = ()

    def __str__(self) -> str:
        counts = ", ".join(f"{len(split):,} {name}" for name, split in self.splits.items())
        shape = "x".join(map(str, self.image_shape)) + " numbers" * (self.noun == "row")
        return f"{counts} {self.noun}s of {shape} in {len(self.class_names)} classes"

    @property
    def noun(self) -> str:
        """What a sample is: `"row"`, `"sequence"`, `"image"` or `"volume"`."""
        return ("row", "sequence", "image", "volume")[len(self.image_shape) - 1]

    @property
    def are_signals(self) -> bool:
        """Whether the samples are rows, sequences or volumes, in their own units."""
        return self.noun != "image"

    def with_note(self, note: str) -> "ImageData":
        """Return the data with one more note."""
        return dataclasses.replace(self, notes=(*self.notes, note))

    def with_validation(self, share: float, seed: int = 0) -> "ImageData":
        """Return the data with this share of the training images held out, unless some are."""
        if not 0 <= share < 1:
            raise arguments.invalid("validation", "at least 0 and below 1", share)
        if not share or "validation" in self.splits:
            return self
        train, validation = self.train.hold_out(share, seed)
        splits = {"train": train, "validation": validation, "test": self.test}
        return dataclasses.replace(self, splits=splits)

    @property
    def train(self) -> Split:
        """The training split."""
        return self.splits["train"]

    @property
    def validation(self) -> Split | None:
        """The validation split, if there is one."""
        return self.splits.get("validation")

    @property
    def test(self) -> Split:
        """The test split, or the only one of images that a model was trained on."""
        return self.splits[self.test_name]

    @property
    def test_name(self) -> str:
        """The key of `test`."""
        return "test" if "test" in self.splits else next(iter(self.splits))

    @property
    def image_shape(self) -> Shape:
        """(height, width, channels), or a sequence's or a volume's sizes and channels."""
        return self.test.image_shape
