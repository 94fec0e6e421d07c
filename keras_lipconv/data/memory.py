"""Arrays and `tf.data` sets that a program hands over."""

import dataclasses
import hashlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from keras_lipconv.data import arrays, signals
from keras_lipconv.data.reading import Reading
from keras_lipconv.data.source import Part, Source
from keras_lipconv.data.splits import SPLIT_NAMES, UNSPLIT, Split
from keras_lipconv.data.store import ImageStore
from keras_lipconv.utils import arguments

_CHUNK = 1024
_FORMS = "a path, (x, y), a tf.data.Dataset of (x, y), or (train, test) or a dict of those"


def read(source: Any, reading: Reading) -> Source:
    """Store one set of labelled images, or one per split."""
    if _is_one_set(source):
        sets = {UNSPLIT: source}
    elif isinstance(source, Mapping):
        sets = {SPLIT_NAMES[arguments.choice("data", k, SPLIT_NAMES)]: v for k, v in source.items()}
    elif isinstance(source, tuple | list) and len(source) in (2, 3):
        names = ("train", "test") if len(source) == 2 else ("train", "validation", "test")
        sets = dict(zip(names, source, strict=True))
    else:
        sets = {}
    if not sets or not all(map(_is_one_set, sets.values())):
        raise ValueError(f"The data must be {_FORMS}. Received: a {type(source).__name__}")
    listing = Source({})
    for split, one in sets.items():
        titles: tuple[str, ...] = ()
        is_frame = isinstance(one, tuple | list) and hasattr(one[0], "columns")
        if is_frame and (reading.expects_rows or reading._rows or not reading.expects_signals):
            x, titles = signals.of_frame(one[0], reading, "the data")
            one, reading = (x, one[1]), dataclasses.replace(reading, dims=0, _columns=titles)
        listing.parts[split] = part = _part(one, split, reading)
        assert isinstance(part.images, ImageStore)
        part.images.columns = titles
    # Keras's `image_dataset_from_directory` names its classes so.
    if classes := getattr(next(iter(sets.values())), "class_names", None):
        listing.class_names = classes
        for part in listing.parts.values():
            part.labels = [classes[int(label)] for label in part.labels]
    return listing


def chunks(source: Any, of_signals: bool = False) -> Iterator[Any]:
    """Yield a `Split`'s or a `tf.data.Dataset`'s batches. One of single images gets batched."""
    if isinstance(source, Split):
        return source.batches(_CHUNK)
    import tensorflow as tf

    if source.cardinality() == tf.data.INFINITE_CARDINALITY:
        raise ValueError("The data set never ends. Pass it without `repeat`.")
    shape = tf.nest.flatten(source.element_spec)[0].shape
    single = shape.rank == 2 or (shape.rank == 3 and shape[-1] in (1, 3, 4))
    if of_signals:  # A batch of sequences has the rank of one image, but its labels tell.
        single = tf.nest.flatten(source.element_spec)[-1].shape.rank == 0
    return (source.batch(_CHUNK) if single else source).as_numpy_iterator()


def _is_one_set(source: Any) -> bool:
    if isinstance(source, tuple | list):
        first = source[0] if len(source) == 2 else None
        listed = isinstance(first, list) and len(first) != 2
        return listed or hasattr(first, "shape")
    return isinstance(source, Split) or hasattr(source, "element_spec")


def _part(source: Any, split: str, reading: Reading) -> Part:
    what = "the data" if split == UNSPLIT else f"the {split} data"
    labels: list[str] = []
    keys: list[bytes] = []
    streams = hasattr(source, "element_spec")

    def images() -> Iterator[np.ndarray]:
        for batch in (
            [source]
            if isinstance(source, tuple | list)
            else chunks(source, reading.expects_signals)
        ):
            if not isinstance(batch, tuple | list) or len(batch) != 2:
                raise ValueError(
                    "A data set must yield (x, y) pairs. For TFDS, pass `as_supervised=True`."
                )
            x, y = (
                batch[0] if hasattr(batch[0], "shape") else np.asarray(batch[0]),
                np.asarray(batch[1]),
            )
            if y.shape[:1] != tuple(x.shape[:1]):
                raise ValueError(
                    f"There must be one label per image in {what}. "
                    f"Received: x of shape {tuple(x.shape)} and y of shape {y.shape}"
                )
            labels.extend(arrays.label_names(y.astype(str) if y.dtype == object else y, what))
            if streams:
                keys.extend(hashlib.sha256(image.tobytes()).digest()[:16] for image in x)
            yield from (np.asarray(x[i : i + _CHUNK]) for i in range(0, len(y), _CHUNK))
        if not labels:
            raise ValueError(f"There are no images in {what}.")

    part = arrays.read(images(), labels, what, reading)
    if isinstance(source, Split) and isinstance(part.images, ImageStore):
        part.images.inherited = source.stretches
    return _sorted(part, keys) if streams else part


def _sorted(part: Part, keys: list[bytes]) -> Part:
    """Order a data set by content, so that one that shuffles gives the same splits each time."""
    order = np.array(sorted(range(len(keys)), key=lambda row: (keys[row], part.labels[row])))
    assert isinstance(part.images, ImageStore)
    return Part([part.labels[row] for row in order], part.images.reordered(order))
