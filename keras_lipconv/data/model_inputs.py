"""Inputs for any trained model, with or without labels, stored and split like a data set."""

import dataclasses
import hashlib
import math
import os
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import keras
import numpy as np

from keras_lipconv.certification.samples import Batch, Signature
from keras_lipconv.data import preparing, splitting, unlabelled
from keras_lipconv.data.dataset import SPLIT_NAMES, ImageData, Split
from keras_lipconv.data.folders import walking
from keras_lipconv.data.images.image_sets import ImageSet
from keras_lipconv.data.readers.memory import is_tf_dataset
from keras_lipconv.data.reading import Reading
from keras_lipconv.data.rows.store import RowStore
from keras_lipconv.data.samples import identity
from keras_lipconv.data.samples.history import History
from keras_lipconv.data.samples.store import ImageStore
from keras_lipconv.data.source import is_path
from keras_lipconv.data.tables import sheets
from keras_lipconv.models import pixels
from keras_lipconv.utils.aliases import Nested, Shape

_BATCH = 256
_NO_CLASS = -1
_FEWEST = 8
_ENDLESS = -1  # `tf.data.INFINITE_CARDINALITY`
_OWN_TEST = (
    "A fifth of the samples is held out as the test split. If the original was trained on them, "
    "its accuracy there is too high: give `(train, test)`."
)


@dataclasses.dataclass(frozen=True)
class ModelInputs:
    """Samples for one model.

    Attributes:
        data: Their splits.
        shapes: Those of one sample of each input. Several are stored as in `joining.join`.
        scale: What the stored values are multiplied by for the model.
        has_classes: Whether the labels of the test split are the model's classes.
    """

    data: ImageData
    shapes: Sequence[Shape]
    scale: float = 1.0
    has_classes: bool = False


def class_count(model: keras.Model) -> int:
    """Return how many classes a Functional model could be telling apart, or 0."""
    info = pixels.data_info(model)
    if len(model.outputs) > 1 or len(model.outputs[0].shape) != 2:
        return 0
    if info and info.task != "classification":
        return 0
    return max(model.outputs[0].shape[1] or 0, 2)


def holds_inputs_alone(source: str | os.PathLike) -> bool:
    """Whether it is one array, or a folder of images with no classes, splits or tables."""
    path = Path(source).expanduser()
    suffix = path.suffix.lower()
    if suffix == ".npz" and zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            return len(archive.namelist()) == 1
    if not path.is_dir():
        return suffix == ".npy"
    files = list(walking.files_below(path))
    has_table = any(Path(name).suffix.lower() in sheets.SUFFIXES for name in files)
    folders = {Path(name).parent for name in walking.image_files(path)}
    return len(folders) == 1 and not has_table


def read(
    source: Nested, model: keras.Model, input_max: float | None, reading: Reading
) -> ModelInputs:
    """Read what a Functional model's `fit` or `predict` would take, or a pair or dict of such."""
    reader = _Reader(model, input_max, reading)
    splits = {name: reader.split(part) for name, part in _by_split(source, model).items()}
    if "train" not in splits:
        raise ValueError(f"`data` has no train split, only: {', '.join(splits)}.")
    digest = hashlib.sha256()
    for split in splits.values():
        digest.update(split.keys.tobytes())
    history = splitting.history_of(pixels.data_info(model), ImageData(splits, (), ""))
    data = ImageData(splits, (), digest.hexdigest()[:16], _as_given=True, _history=history)
    data = _with_test(data, history, reading.keep_copies)

    has_classes = bool((data.test.labels != _NO_CLASS).all())
    if reader.met_labels and not has_classes:
        data = data.with_note("The test labels are not the model's classes, so they go unused.")
    return ModelInputs(data, reader.shapes, has_classes=has_classes)


def _by_split(source: Nested, model: keras.Model) -> dict[str, Nested]:
    if isinstance(source, Mapping) and source and set(source) <= set(SPLIT_NAMES):
        return {SPLIT_NAMES[name]: part for name, part in source.items()}
    is_pair = isinstance(source, tuple) and len(source) == 2
    if is_pair and all(_is_one_set(part, model) for part in source):
        return {"train": source[0], "test": source[1]}
    return {"train": source}


def _is_one_set(part: Nested, model: keras.Model) -> bool:
    """Whether this is a whole split, and not just the `x` or the `y` of one."""
    if isinstance(part, tuple):
        return not _are_inputs(part, model)
    is_dataset = isinstance(part, Split | keras.utils.PyDataset) or is_tf_dataset(part)
    return is_dataset or is_path(part)


def _are_inputs(values: tuple[Nested, ...], model: keras.Model) -> bool:
    are_arrays = all(hasattr(value, "shape") for value in values)
    return are_arrays and len(values) == len(model.inputs) > 1


class _Reader:
    """Stores one split after another, in the model's own units.

    Attributes:
        shapes: Those of one sample of each input.
        met_labels: Whether there were any that could have been classes.
    """

    def __init__(self, model: keras.Model, input_max: float | None, reading: Reading):
        self.shapes: Sequence[Shape] = ()
        self.met_labels = False
        self._model = model
        self._input_max = input_max
        self._reading = reading
        self._signature = Signature.of(model)
        self._given: unlabelled.Unlabelled | None = None

    def split(self, source: Nested) -> Split:
        self._given = None
        store = None
        labels = []
        for batch in self._batches(source):
            self._require_one_size(batch.shapes)
            values = batch.inputs.astype("float32").reshape(len(batch.inputs), *self._stored_shape)
            if store is None:
                store = ImageStore(values.shape[1:], "float32")
                store.scale = 1.0
            store.append(values)
            labels.append(self._classes(batch.labels, len(values)))
        assert store, "`Signature.batches` refuses a source without samples."
        rows = np.arange(store.count)
        names = self._given.names if self._given else None
        return Split(store, rows, np.concatenate(labels), self._keys(source, store), names)

    def _keys(self, source: Nested, store: ImageStore) -> np.ndarray:
        """Return those that `train` gives the same samples, by which a model knows its tests."""
        model = self._model
        given = self._given
        if isinstance(source, Split) and pixels.data_info(model):
            return source.keys
        preparation = pixels.preparation_of(model)
        if preparation and given and given.cells is not None:
            return identity.of_store(RowStore(given.cells, preparation))
        if not pixels.takes_pixels(model):  # Its values may have any range, so none is rounded.
            samples = (store.read(np.array([row])) for row in range(store.count))
            return np.array([identity.of_bytes(sample.tobytes()) for sample in samples], "int64")
        if given and given.names:
            return identity.of_store(self._stamped(given.names, store.shape))
        return identity.of_store(store)

    def _stamped(self, files: list[str], shape: Shape) -> ImageStore:
        """A resized file is known by its stamp, which is not the model's input rounded."""
        height, width, channels = shape
        reading = Reading(
            self._reading.pixel_max,
            _white=pixels.usual_white(self._model),
            _keeps_whole=pixels.gives_maps(self._model),
        )
        return ImageSet((height, width), reading, files).decode(files, channels).store

    @property
    def _stored_shape(self) -> Shape:
        if len(self.shapes) == 1 and self.shapes[0]:
            return self.shapes[0]
        return (sum(map(math.prod, self.shapes)),)

    def _require_one_size(self, shapes: Sequence[Shape]) -> None:
        self.shapes = self.shapes or shapes
        if shapes != self.shapes:
            raise ValueError(
                f"The samples must have one size. Received: {self.shapes[0]} and {shapes[0]}"
            )

    def _batches(self, source: Nested) -> Iterator[Batch]:
        if is_tf_dataset(source) or isinstance(source, keras.utils.PyDataset):
            yield from self._of_dataset(source)
            return
        x, y = source, None
        if isinstance(source, Split):
            y = source.labels
        elif isinstance(source, tuple) and not _are_inputs(source, self._model):
            x, y, _ = keras.utils.unpack_x_y_sample_weight(source)
        reading = self._reading
        self._given = unlabelled.find(
            self._model, x, reading.pixel_max, self._input_max, reading.skip_corrupt
        )
        batches = self._signature.batches(self._given.batches(), None, _BATCH)
        if y is None or not class_count(self._model):
            yield from batches
            return
        y = np.asarray(y)
        count = 0
        for batch in batches:
            start = count
            count += len(batch.arrays[0])
            if count <= len(y):
                yield batch._replace(labels=y[start:count])
        if count != len(y):
            raise ValueError(f"There are {len(y):,} labels for {count:,} samples.")

    def _of_dataset(self, dataset: Nested) -> Iterator[Batch]:
        if is_tf_dataset(dataset):
            if int(dataset.cardinality()) == _ENDLESS:
                raise ValueError("The data set never ends. Pass it without `repeat`.")
            if isinstance(dataset.element_spec, tuple) and not class_count(self._model):
                dataset = dataset.map(lambda x, *_: (x,))
        for batch in self._signature.batches(dataset, None, _BATCH):
            if pixels.takes_pixels(self._model):
                images = preparing.prepare(
                    self._model, batch.inputs, pixel_max=self._reading.pixel_max
                )
                batch = batch._replace(arrays=[images])
            yield batch

    def _classes(self, labels: np.ndarray | None, count: int) -> np.ndarray:
        """Return labels as the model's classes, with `_NO_CLASS` for any that is none."""
        classes = class_count(self._model)
        if labels is None or not classes:
            return np.full(count, _NO_CLASS)
        self.met_labels = True
        labels = labels.reshape(count, -1)
        if labels.shape[1] == classes:
            is_one_hot = ((labels == 1).sum(1) == 1) & ((labels == 0).sum(1) == classes - 1)
            return np.where(is_one_hot, labels.argmax(1), _NO_CLASS)
        if labels.shape[1] > 1:
            return np.full(count, _NO_CLASS)
        info = pixels.data_info(self._model)
        by_name = {name: index for index, name in enumerate(info.class_names if info else ())}
        are_numbers_names = any(name.isdecimal() for name in by_name)
        found = []
        for label in labels[:, 0].tolist():
            is_index = label in range(classes) and not are_numbers_names
            found.append(int(label) if is_index else by_name.get(_as_name(label), _NO_CLASS))
        return np.array(found)


def _as_name(label: object) -> str:
    if isinstance(label, float) and label.is_integer():
        return str(int(label))
    return str(label)


def _with_test(data: ImageData, history: History, keep_copies: bool) -> ImageData:
    """Return the data with a test split, and with no test sample left to train on."""
    splits = dict(data.splits)
    whole = splits["train"]
    is_old_test = history.holds(whole.keys, "test")
    if "test" not in splits and "validation" in splits:
        splits["test"] = splits.pop("validation")
    elif "test" not in splits and is_old_test.any():
        splits["test"] = whole.subset(is_old_test)
    elif "test" not in splits:
        splits["test"] = held_out(whole, splitting.TEST_FRACTION, "test")[1]
        data = data.with_note(_OWN_TEST)
        keep_copies = False
    is_copy = np.isin(whole.keys, splits["test"].keys) & (not keep_copies)
    splits["train"] = whole.subset(~is_copy & ~is_old_test)
    if not len(splits["train"]):
        raise ValueError("Every training sample is also a test sample.")
    return dataclasses.replace(data, splits=splits)


def held_out(split: Split, share: float, salt: str) -> tuple[Split, Split]:
    """Return (rest, held out) by the samples' content, whatever their labels."""
    places = split.places(salt)
    different = np.unique(places)
    if len(different) < _FEWEST:
        raise ValueError(f"There are too few different samples to hold some out: {len(different)}.")
    is_held = places < different[math.ceil(share * len(different))]
    return split.subset(~is_held), split.subset(is_held)
