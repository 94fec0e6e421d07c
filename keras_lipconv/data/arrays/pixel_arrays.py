"""Images that come as arrays: their layout, their range and their labels."""

import itertools
import sys
from collections.abc import Iterator

import numpy as np

from keras_lipconv.data.arrays import signals
from keras_lipconv.data.images import units
from keras_lipconv.data.limits import check_input_size
from keras_lipconv.data.reading import Reading
from keras_lipconv.data.samples.store import ImageStore
from keras_lipconv.data.source import Part, Source, clean_name
from keras_lipconv.utils.aliases import Shape


def digits() -> Source:
    """Return the 1,797 handwritten 8x8 digits that ship inside scikit-learn."""
    from sklearn.datasets import load_digits

    bunch = load_digits()
    train = part(iter([bunch.images]), label_names(bunch.target, "digits"), "digits", 16)
    return Source({"train": train}, can_flip=False)


def channel_axis(shape: Shape, what: str, data_format: str | None = None) -> int | None:
    """Return the channel axis of a batch of images, or `None` if it has none."""
    axis = None
    if len(shape) == 4:
        data_format = data_format or _likely_format(shape)
        axis = 1 if data_format == "channels_first" else 3
    if len(shape) not in (3, 4) or 0 in shape or (axis and shape[axis] > 64):
        raise ValueError(
            f"The images of {what} must have shape (count, height, width), with or without "
            f"up to 64 channels; --data-format says where those are. For sequences, give "
            f"--dims 1, and for rows of numbers --dims 0. Received: shape {shape}"
        )
    check_input_size(tuple(size for index, size in enumerate(shape) if index not in (0, axis)))
    return axis


def _likely_format(shape: Shape) -> str:
    _, first, middle, last = shape
    if first in (1, 3) and last not in (1, 3):
        return "channels_first"
    # Else only if it is the shortest axis, and the last could hardly count channels.
    if last > 4 and first < min(middle, last) and (first <= 4 or middle == last):
        return "channels_first"
    return "channels_last"


def layout(shape: Shape, reading: Reading) -> str | None:
    """Return the data format of a batch, if the user or the model's input settles it."""
    if reading.data_format:
        return reading.data_format
    if reading._shape and tuple(shape[1:]) == tuple(reading._shape):
        return "channels_last"
    return None


def read(chunks: Iterator[np.ndarray], labels: list[str], what: str, reading: Reading) -> Part:
    """Store a stream of images as these options say."""
    first = next(chunks)
    chunks = itertools.chain([first], chunks)
    dims = signals.dims_of(first, reading)
    if dims != 2:
        return signals.part(chunks, labels, what, dims, reading)
    white = reading.pixel_max
    if reading._takes_pixels:
        white = units.array_white(first.dtype, reading.pixel_max, reading._white or 255.0)
    return part(chunks, labels, what, white, reading._white, layout(first.shape, reading))


def label_names(labels: np.ndarray, what: str) -> list[str]:
    """Return integer, -1/1, one-hot or text labels as class names."""
    if (
        labels.ndim == 2
        and labels.shape[1] > 1
        and np.isin(labels, (0, 1)).all()
        and (labels.sum(1) == 1).all()
    ):
        labels = labels.argmax(1)
    if labels.size != len(labels):
        raise ValueError(f"The labels of {what} must be one class per image, or one-hot rows.")
    labels = labels.reshape(-1)
    if labels.dtype.kind in "SU":
        texts = np.char.decode(labels, "utf-8") if labels.dtype.kind == "S" else labels
        return [sys.intern(clean_name(text)) for text in texts.tolist()]
    if np.isin(labels, (-1, 1)).all():
        return ["1" if label > 0 else "-1" for label in labels.tolist()]
    wrong = ~(np.isfinite(labels) & (labels >= 0) & (labels == np.round(labels.astype("float64"))))
    if wrong.any():
        raise ValueError(
            f"The labels of {what} must be whole numbers from 0, or all -1 and 1. "
            f"Received: label {labels[wrong][0]}"
        )
    return [sys.intern(str(int(label))) for label in labels.tolist()]


def part(
    chunks: Iterator[np.ndarray],
    labels: list[str],
    what: str,
    pixel_max: float | None,
    usual: float | None = None,
    data_format: str | None = None,
) -> Part:
    """Store a stream of images whose white is `pixel_max`, or else one that all of them show."""
    store = None
    low = np.inf
    peaks = []
    for chunk in channels_last(chunks, what, data_format):
        if store is None:
            store = ImageStore(chunk.shape[1:], "uint8" if chunk.dtype == "uint8" else "float32")
        low = min(low, float(chunk.min()))
        peaks.append(chunk.max((1, 2, 3)))
        store.append(chunk)
    assert store is not None
    all_peaks = np.concatenate(peaks)
    if pixel_max is None:
        store.scale = units.data_set_white(low, all_peaks, all_peaks.dtype, what, usual)
    else:
        units.require_range(low, float(all_peaks.max()), all_peaks.dtype, pixel_max, what)
        store.scale = float(pixel_max)
    return Part(labels, store)


def channels_last(
    chunks: Iterator[np.ndarray], what: str, data_format: str | None
) -> Iterator[np.ndarray]:
    """Yield batches of finite images with their channels last."""
    count = 0
    for chunk in chunks:
        axis = channel_axis(chunk.shape, what, data_format)
        if chunk.dtype.kind not in "biuf":
            raise ValueError(
                f"The images of {what} must hold numbers. Received: dtype={chunk.dtype}"
            )
        finite = np.isfinite(chunk).reshape(len(chunk), -1).all(1)
        if not finite.all():
            number = count + finite.argmin()
            raise ValueError(f"Image {number} of {what} holds NaN or infinite values.")
        count += len(chunk)
        if axis is None:
            yield chunk[..., None]
        else:
            yield np.moveaxis(chunk, axis, -1)
