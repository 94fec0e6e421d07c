"""A data set, its splits, and the seeded way to make them."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
import pandas as pd

from keras_lipconv.certification import Certificate
from keras_lipconv.data.images import units
from keras_lipconv.data.prefetching import Target, as_dataset
from keras_lipconv.data.rows import fitting
from keras_lipconv.data.rows.store import RowStore
from keras_lipconv.data.samples import identity
from keras_lipconv.data.samples.history import History
from keras_lipconv.data.samples.store import ImageStore
from keras_lipconv.data.targets.jobs import CLASSIFICATION, MULTILABEL, SEGMENTATION
from keras_lipconv.data.targets.stores import PackedArrays, TargetStore
from keras_lipconv.models.preparation import Preparation
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Config, Pair, Shape

if TYPE_CHECKING:
    import tensorflow as tf

SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}
# The key of images that their source does not split.
UNSPLIT = "all"
# Indices, a slice or a mask.
Positions: TypeAlias = np.ndarray | Sequence[int] | slice


@dataclasses.dataclass(frozen=True, eq=False)
class Split:
    """Labelled images, read from disk as they are needed.

    Attributes:
        labels: Each sample's class. It is 0 throughout if the `targets` are anything else.

    Example:
        >>> from keras_lipconv.data import load
        >>> x, y = load("digits").test.arrays()
        >>> x.shape, float(x.max()), y.shape
        ((359, 8, 8, 1), 1.0, (359,))
    """

    _store: ImageStore
    _rows: np.ndarray
    labels: np.ndarray
    # By row of the store: each sample's key, name, and key that does not depend on its reading.
    _keys: np.ndarray
    _names: Sequence[str] | None = None
    _own_keys: np.ndarray | None = None
    # By row of the store too, if the user gave any: the classes' probabilities, and the weights.
    _soft_labels: np.ndarray | None = None
    _weights: np.ndarray | None = None
    # By row of the store too: targets that are no classes, and those of files at their own size.
    _targets: TargetStore | None = None
    _own_targets: PackedArrays | None = None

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

    @property
    def keys(self) -> np.ndarray:
        """For each sample, a hash of its content, which its copies share."""
        return self._keys[self._rows]

    @property
    def cells(self) -> pd.DataFrame | None:
        """The rows as their table has them, if a preparation makes their numbers."""
        if isinstance(self._store, RowStore):
            return self._store.cells.iloc[self._rows]
        return None

    def hashes(self) -> Iterator[str]:
        """Yield each sample's key in hexadecimal."""
        return (f"{key:012x}" for key in self.keys.tolist())

    def count_among(self, hashes: Collection[str]) -> int:
        """Return how many of these `hashes` are those of its samples."""
        return len(set(self.hashes()).intersection(hashes))

    def name(self, position: int) -> str:
        """Return an image's file name, or else its index in its source."""
        row = int(self._rows[position])
        return str(row) if self._names is None else self._names[row]

    def images(self, positions: Positions) -> np.ndarray:
        """Return the images at these positions, as float32 in [0, 1]."""
        return self._store.read(self._rows[positions])

    def targets(self, positions: Positions) -> np.ndarray:
        """Return what a model is to give there: classes, numbers, rows of labels or masks."""
        if self._targets is None:
            return self.labels[positions]
        return self._targets.read(self._rows[positions])

    def own_target(self, position: int) -> np.ndarray:
        """Return a sample's mask or target image at the size of its file, before any resizing."""
        if self._own_targets is None:
            return self.targets([position])[0]
        return self._own_targets[int(self._rows[position])]

    @property
    def has_own_targets(self) -> bool:
        """Whether `own_target` has its file's size, and so perhaps not the model's."""
        return self._own_targets is not None

    @property
    def target_shape(self) -> Shape:
        """The shape of one target."""
        return () if self._targets is None else self._targets.shape

    @property
    def target_form(self) -> Target:
        """The dtype and the shape of one target."""
        return self.targets(slice(0)).dtype.name, self.target_shape

    @property
    def has_maps(self) -> bool:
        """Whether there is a target for each pixel or step of a sample."""
        sizes = self.image_shape[:-1]
        dtype, shape = self.target_form
        is_mask = dtype == "uint8" and shape == sizes
        return bool(sizes) and (is_mask or shape[:-1] == sizes)

    def with_targets(self, batches: Iterable[np.ndarray]) -> "Split":
        """Return these samples with other targets, which come in their order and go to disk."""
        given = TargetStore.of(batches)
        if given.count != len(self):
            raise ValueError(f"There are {given.count:,} targets for {len(self):,} samples.")
        by_row = np.zeros(self._store.count, "int64")
        by_row[self._rows] = np.arange(len(self))
        return dataclasses.replace(
            self,
            labels=np.zeros(len(self), "int64"),
            _soft_labels=None,
            _weights=None,
            _targets=given.reordered(by_row),
            _own_targets=None,
        )

    @property
    def is_plain(self) -> bool:
        """Whether each sample has one class and no weight."""
        return self._soft_labels is None and self._weights is None

    def label_rows(self, positions: Positions, classes: int) -> np.ndarray:
        """Return the labels at these positions as probabilities: soft ones, or else one-hot."""
        if self._soft_labels is not None:
            return self._soft_labels[self._rows[positions]]
        return (self.labels[positions, None] == np.arange(classes)).astype("float32")

    def weights(self, positions: Positions) -> np.ndarray:
        """Return the sample weights at these positions. They count in training alone."""
        rows = self._rows[positions]
        if self._weights is None:
            return np.ones(len(rows), "float32")
        return self._weights[rows]

    def arrays(self) -> tuple[np.ndarray, np.ndarray]:
        """Return all images and targets in memory."""
        return self.images(slice(None)), self.targets(slice(None))

    def batches(self, batch_size: int = 128) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield (images, targets) in order."""
        for start in range(0, len(self), batch_size):
            positions = slice(start, start + batch_size)
            yield self.images(positions), self.targets(positions)

    def dataset(self, batch_size: int = 128) -> "tf.data.Dataset":
        """Return the batches, in order, as a `tf.data.Dataset`."""

        def batch(index: int) -> tuple[np.ndarray, np.ndarray]:
            positions = slice(index * batch_size, (index + 1) * batch_size)
            return self.images(positions), self.targets(positions)

        indices = range(math.ceil(len(self) / batch_size))
        shape = (None, *self.image_shape)
        return as_dataset(batch, indices, shape, batch_size, targets=[self.target_form])

    def in_source_units(self, certificate: Certificate) -> Certificate:
        """Turn a certificate of these images into one that also holds for their files."""
        return units.in_source_units(certificate, self.stretches)

    def subset(self, positions: Positions) -> "Split":
        """Return the images at these positions as a split of their own."""
        return dataclasses.replace(self, _rows=self._rows[positions], labels=self.labels[positions])

    def sample(self, count: int, seed: int = 0) -> "Split":
        """Return at most `count` images, drawn at random and kept in order."""
        order = np.random.default_rng(seed).permutation(len(self))
        return self.subset(np.sort(order[:count]))

    def places(self, salt: str) -> np.ndarray:
        """Return a number from 0 to 1 for each sample, which its content and `salt` decide."""
        keys = self.keys if self._own_keys is None else self._own_keys[self._rows]
        places = identity.as_fractions(identity.salted(keys, itertools.repeat(salt)))
        # Two files may differ, and still be copies once they are read.
        return pd.Series(places).groupby(self.keys).transform("min").to_numpy(copy=True)

    def hold_out_below(self, places: np.ndarray, fraction: float) -> tuple["Split", "Split"]:
        """Return (rest, held out), where those are held out whose place is below `fraction`.

        So that a small class is on both sides, it gives up its lowest place unless that is past 1,
        and keeps its highest ones.
        """
        by_class = pd.Series(places).groupby(self.labels)
        rank = by_class.rank(method="dense")
        held = (places < fraction) | ((rank == 1) & (places < 1))
        held &= rank <= by_class.transform("nunique") * (1 + fraction) / 2
        # Copies may have different labels.
        return self._parted(held.groupby(self.keys).transform("all").to_numpy(bool))

    def hold_out(self, fraction: float, seed: int = 0) -> tuple["Split", "Split"]:
        """Return (rest, held out), with the same fraction of each class drawn at random."""
        order = np.random.default_rng(seed).permutation(len(self))
        order = order[np.argsort(self.labels[order], kind="stable")]
        held = np.zeros(len(self), bool)
        class_starts = np.flatnonzero(np.diff(self.labels[order])) + 1
        for members in np.split(order, class_starts):
            count = max(round(fraction * len(members)), 1)
            count = min(count, len(members) - 1)
            held[members[:count]] = True
        return self._parted(held)

    def _parted(self, held: np.ndarray) -> tuple["Split", "Split"]:
        if not held.any():
            raise ValueError(
                "There are too few images to hold some out: no class has two different ones to "
                "spare. Add more. If equal samples are not copies, give `keep_copies=True`."
            )
        return self.subset(~held), self.subset(held)


@dataclasses.dataclass(frozen=True, eq=False)
class ImageData:
    """What `load` returns.

    Attributes:
        splits: Those of `"train"`, `"validation"` and `"test"` that the data have.
        class_names: The name of each class, label or number to predict.
        fingerprint: A hash of the pixels and the labels.
        can_flip: False for sets known to hold digits, which a mirror would change.
        notes: What the user should know about how the data were read.
        pixel_max: The value that white had in the source.
        original_size: The usual (height, width) of image files, before they were resized.
        columns: The titles of a row's numbers, if it has any.
        preparation: For a table with categories, dates or missing cells, how its rows become
            numbers. A radius then counts deviations, and is about the values that are `movable`.
        sample_rate: In hertz, if the samples are sounds.
        task: The job that the targets are for, such as `"classification"`.
        legend: For masks in files, the `values` that stand there for the classes, and the `void`.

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
    task: str = CLASSIFICATION
    legend: Config | None = None
    preparation: Preparation | None = dataclasses.field(default=None, repr=False)
    sample_rate: int | None = None
    # Whether the preparation is a trained model's, and so is never fitted again.
    _keeps_preparation: bool = dataclasses.field(default=False, repr=False)
    # The radii to report by default, once a run or a trained model has settled them.
    _epsilons: Mapping[str, float] | None = dataclasses.field(default=None, repr=False)
    # Whether arrays reach the user's own model unscaled, even if they are images.
    _as_given: bool = dataclasses.field(default=False, repr=False)
    # What the model that training starts from has seen.
    _history: History = dataclasses.field(default_factory=History, repr=False)
    # Whether splits are drawn by position, and how to get these data with such splits.
    _is_drawn: bool = dataclasses.field(default=False, repr=False)
    _as_drawn: Callable[[], "ImageData"] | None = dataclasses.field(default=None, repr=False)

    def __str__(self) -> str:
        counts = ", ".join(f"{len(split):,} {name}" for name, split in self.splits.items())
        shape = "x".join(map(str, self.image_shape))
        if self.noun == "row":
            shape += " numbers"
        if self.sample_rate:
            shape = f"{self.image_shape[0] / self.sample_rate:.3g} s at {self.sample_rate:,} Hz"
        return f"{counts} {self.noun}s of {shape} {self._targets_in_words()}"

    def _targets_in_words(self) -> str:
        count = len(self.class_names)
        if self.task == CLASSIFICATION:
            return f"in {count} classes"
        if self.task == MULTILABEL:
            return f"with {count} labels"
        if self.task == SEGMENTATION:
            return f"with masks of {count} classes"
        return f"with {'x'.join(map(str, self.test.target_shape))} number(s) to predict"

    @property
    def has_classes(self) -> bool:
        """Whether each sample's target is one class."""
        return self.task == CLASSIFICATION

    @property
    def are_pixels(self) -> bool:
        """Whether the samples are images with white as 1."""
        return not self.are_signals and not self._as_given

    @property
    def noun(self) -> str:
        """What a sample is: `"row"`, `"sequence"`, `"sound"`, `"image"` or `"volume"`."""
        if self.sample_rate:
            return "sound"
        return ("row", "sequence", "image", "volume")[min(len(self.image_shape), 4) - 1]

    @property
    def are_signals(self) -> bool:
        """Whether the samples are rows, sequences or volumes, in their own units."""
        return self.noun != "image"

    @property
    def keys(self) -> dict[str, np.ndarray]:
        """The `keys` of each split."""
        return {name: split.keys for name, split in self.splits.items()}

    def with_note(self, note: str) -> "ImageData":
        """Return the data with one more note."""
        return dataclasses.replace(self, notes=(*self.notes, note))

    def prepared(self, preparation: Preparation | None = None) -> "ImageData":
        """Return a table's rows under this preparation, or one fitted on the training rows."""
        stores = {split._store for split in self.splits.values()}
        tables = [store for store in stores if isinstance(store, RowStore)]
        if not tables:
            return self
        fitted = preparation or fitting.fit(tables[0].preparation, self.train.cells)
        new: dict[ImageStore, RowStore] = {store: store.prepared(fitted) for store in tables}
        splits = {
            name: dataclasses.replace(split, _store=new[split._store])
            for name, split in self.splits.items()
        }
        return dataclasses.replace(
            self,
            splits=splits,
            columns=fitted.titles,
            preparation=fitted,
            _keeps_preparation=preparation is not None,
        )

    def with_validation(self, share: float, seed: int = 0) -> "ImageData":
        """Return the data with this share of the training images held out, unless some are."""
        if not 0 <= share < 1:
            raise arguments.invalid("validation", "at least 0 and below 1", share)
        if not share or "validation" in self.splits:
            return self
        if self._is_drawn:
            train, validation = self.train.hold_out(share, seed)
        else:
            places = self.train.places(f"validation {seed}")
            train, validation = self.train.hold_out_below(places, share)
        splits = {"train": train, "validation": validation, "test": self.test}
        data = dataclasses.replace(self, splits=splits)
        if not self._keeps_preparation:
            data = data.prepared()
        drawn = self._as_drawn
        if drawn is None:
            return data
        return dataclasses.replace(data, _as_drawn=lambda: drawn().with_validation(share, seed))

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
