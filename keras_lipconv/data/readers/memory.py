"""Arrays and `tf.data` sets that a program hands over."""

import dataclasses
import hashlib
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd

from keras_lipconv.data.arrays import labels, signals, storing
from keras_lipconv.data.dataset import SPLIT_NAMES, UNSPLIT, Split
from keras_lipconv.data.masks import options
from keras_lipconv.data.masks.pairs import MaskedImages
from keras_lipconv.data.readers.base import Request
from keras_lipconv.data.reading import Reading
from keras_lipconv.data.samples.store import ImageStore
from keras_lipconv.data.source import Source, StoredPart, is_path
from keras_lipconv.data.tables import frames
from keras_lipconv.data.tables.storing import for_next_table
from keras_lipconv.data.targets.jobs import (
    CLASSIFICATION,
    MULTILABEL,
    REGRESSION,
    SEGMENTATION,
    OtherJobError,
)
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Nested

_CHUNK = 1024
_FORMS = "a path, (x, y), a tf.data.Dataset of (x, y), or (train, test) or a dict of those"


def matches(request: Request) -> bool:
    """Whether the data are no name or path, and no lone DataFrame, which is a table."""
    return not is_path(request.given) and not isinstance(request.given, pd.DataFrame)


def read(request: Request) -> Source:
    """Store one set of labelled samples, or one for each split."""
    if isinstance(request.given, MaskedImages):
        return _with_masks(request.given, request.reading)
    sets = _by_split(request.given)
    if not sets or not all(map(_is_one_set, sets.values())):
        raise ValueError(f"The data must be {_FORMS}. Received: a {type(request.given).__name__}")
    reading = request.reading
    source = Source({})
    are_tables = any(_needs_preparing(one_set, reading) for one_set in sets.values())
    for split, one_set in sets.items():
        titles: tuple[str, ...] = ()
        table: ImageStore | None = None
        if isinstance(one_set, Split) and one_set.cells is not None:
            table = one_set._store.reordered(one_set._rows)
            one_set = (np.zeros((len(one_set), 1)), one_set.targets(slice(None)))
        elif are_tables and _holds_rows_in_a_frame(one_set, reading):
            table, notes = frames.stored(one_set[0], _name_of(split), reading)
            source.notes += notes
            one_set = (np.zeros((table.count, 1)), *one_set[1:])
        elif _holds_rows_in_a_frame(one_set, reading):
            rows, titles = signals.of_frame(one_set[0], reading, "the data")
            one_set = (rows, *one_set[1:])
            reading = dataclasses.replace(reading, dims=0, _columns=titles)
        if reading._task in (MULTILABEL, REGRESSION) and isinstance(one_set, tuple | list):
            y, source.class_names = _by_titles(one_set[1], source.class_names or reading._classes)
            one_set = (one_set[0], y, *one_set[2:])
        if table:  # Zeros stand in for its rows while the targets are read.
            reading = dataclasses.replace(for_next_table(reading, table), dims=0)
            part = dataclasses.replace(_part(one_set, split, reading), store=table)
        else:
            part = _part(one_set, split, reading)
            part.store.columns = titles
        source.parts[split] = part
        reading = reading.settled()
    # Keras's `image_dataset_from_directory` names its classes so.
    class_names = getattr(next(iter(sets.values())), "class_names", None)
    if class_names and reading._task == CLASSIFICATION:
        source.class_names = class_names
        for labelled in source.parts.values():
            labelled.labels = [class_names[int(label)] for label in labelled.labels]
    return source


def _with_masks(given: MaskedImages, reading: Reading) -> Source:
    """Store what `load_masks` returned."""
    if reading._task is None:
        raise OtherJobError(SEGMENTATION)
    if reading._task != SEGMENTATION:
        raise ValueError('These are images with masks. Pass `task="segmentation"`.')
    values = list(given.values)
    known = reading._legend and [
        options.value_of("values", each) for each in reading._legend["values"]
    ]
    if known and known != values:
        raise ValueError(
            f"The model's classes are {known}. Give those to `load_masks` as `values`."
        )
    part = _part((given.images, given.masks), UNSPLIT, reading)
    part.names = given.files
    names = list(map(options.name_of, values))
    return Source({UNSPLIT: part}, names, legend={"values": values, "void": None})


def is_tf_dataset(source: object) -> bool:
    """Whether this is a `tf.data.Dataset`, which can be told without importing TensorFlow."""
    return hasattr(source, "element_spec")


def chunks(source: Nested, of_signals: bool = False) -> Iterator[Nested]:
    """Yield a `Split`'s or a `tf.data.Dataset`'s batches. One of single images gets batched."""
    if isinstance(source, Split):
        return source.batches(_CHUNK)
    import tensorflow as tf

    if source.cardinality() == tf.data.INFINITE_CARDINALITY:
        raise ValueError("The data set never ends. Pass it without `repeat`.")
    shapes = [spec.shape for spec in tf.nest.flatten(source.element_spec)]
    if of_signals:  # A batch of sequences has the rank of one image, but its labels tell.
        is_single = shapes[-1].rank == 0
    else:
        is_single = shapes[0].rank == 2 or (shapes[0].rank == 3 and shapes[0][-1] in (1, 3, 4))
    if is_single:
        source = source.batch(_CHUNK)
    return source.as_numpy_iterator()


def _by_split(source: Nested) -> dict[str, Nested]:
    if _is_one_set(source):
        return {UNSPLIT: source}
    if isinstance(source, Mapping):
        names = [SPLIT_NAMES[arguments.choice("data", key, SPLIT_NAMES)] for key in source]
        if len(set(names)) < len(names):
            raise arguments.invalid("data", "a dict that names each split once", list(source))
        return dict(zip(names, source.values(), strict=True))
    if isinstance(source, tuple | list) and len(source) == 2:
        return {"train": source[0], "test": source[1]}
    if isinstance(source, tuple | list) and len(source) == 3:
        return {"train": source[0], "validation": source[1], "test": source[2]}
    return {}


def _is_one_set(source: Nested) -> bool:
    if not isinstance(source, tuple | list):
        return isinstance(source, Split) or is_tf_dataset(source)
    if len(source) == 3:  # The third holds sample weights.
        return hasattr(source[0], "shape")
    if len(source) != 2:
        return False
    is_list_of_samples = isinstance(source[0], list) and len(source[0]) != 2
    return is_list_of_samples or hasattr(source[0], "shape")


def _holds_rows_in_a_frame(one_set: Nested, reading: Reading) -> bool:
    if not isinstance(one_set, tuple | list) or not hasattr(one_set[0], "columns"):
        return False
    return reading.expects_rows or reading._rows or not reading.expects_signals


def _needs_preparing(one_set: Nested, reading: Reading) -> bool:
    return _holds_rows_in_a_frame(one_set, reading) and not frames.is_plain(one_set[0], reading)


def _name_of(split: str) -> str:
    return "the data" if split == UNSPLIT else f"the {split} data"


def _by_titles(y: Nested, wanted: Sequence[str]) -> tuple[Nested, Sequence[str]]:
    """Return targets and their titles. A DataFrame's columns are found by the `wanted` names."""
    if isinstance(y, pd.Series) and y.name is not None and not wanted:
        return y, [str(y.name)]
    if not isinstance(y, pd.DataFrame):
        return y, wanted
    y = y.rename(columns=str)
    titles = list(wanted or y.columns)
    if set(titles) <= set(y.columns):
        return y[titles].to_numpy("float64", na_value=np.nan), titles
    if all(map(str.isdecimal, titles)):  # The model was trained on an array.
        return y, titles
    raise ValueError(f"The targets must have the columns {titles}. Received: {list(y.columns)}")


def _part(source: Nested, split: str, reading: Reading) -> StoredPart:
    what = _name_of(split)
    found = labels.collector(what, reading)
    hashes: list[bytes] = []

    def samples() -> Iterator[np.ndarray]:
        for x, y, weights in _batches(source, reading, what):
            found.add(y, weights)
            if is_tf_dataset(source):
                hashes.extend(hashlib.sha256(sample.tobytes()).digest()[:16] for sample in x)
            for start in range(0, len(y), _CHUNK):
                yield np.asarray(x[start : start + _CHUNK])
        if not len(found):
            raise ValueError(f"There are no images in {what}.")

    store = storing.stored(samples(), what, reading)
    if isinstance(source, Split):
        store.inherited = source.stretches
    part = found.part(store)
    if is_tf_dataset(source):
        return _sorted(part, hashes)
    return part


def _batches(
    source: Nested, reading: Reading, what: str
) -> Iterator[tuple[Nested, np.ndarray, np.ndarray | None]]:
    """Yield batches of samples, labels and any weights. Samples that lie on a disk stay there."""
    if isinstance(source, tuple | list):
        batches = iter([source])
    else:
        batches = chunks(source, reading.expects_signals)
    for batch in batches:
        if not isinstance(batch, tuple | list) or len(batch) not in (2, 3):
            raise ValueError(
                "A data set must yield (x, y) pairs. For TFDS, pass `as_supervised=True`."
            )
        x = batch[0]
        if not hasattr(x, "shape"):
            x = np.asarray(x)
        y = np.asarray(batch[1])
        if y.shape[:1] != tuple(x.shape[:1]):
            raise ValueError(
                f"There must be one label per image in {what}. "
                f"Received: x of shape {tuple(x.shape)} and y of shape {y.shape}"
            )
        if y.dtype == object:
            y = y.astype(str)
        yield x, y, np.asarray(batch[2]) if len(batch) == 3 else None


def _sorted(part: StoredPart, hashes: list[bytes]) -> StoredPart:
    """Order a data set by content, so that one that shuffles gives the same splits each time."""
    order = sorted(range(len(hashes)), key=lambda row: (hashes[row], part.labels[row]))
    return StoredPart(
        [part.labels[row] for row in order],
        part.store.reordered(np.array(order)),
        soft_labels=None if part.soft_labels is None else part.soft_labels[order],
        weights=None if part.weights is None else part.weights[order],
        targets=part.targets and part.targets.reordered(np.array(order)),
    )
