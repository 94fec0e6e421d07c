"""Images that come as arrays: their layout, their range and their labels."""

import itertools
import sys
from collections.abc import Iterator

import numpy as np

from keras_lipconv.data import signals
from keras_lipconv.data.limits import check_input_size
from keras_lipconv.data.reading import Reading
from keras_lipconv.data.source import Part, Source, clean_name
from keras_lipconv.data.store import ImageStore
from keras_lipconv.utils.aliases import Shape

# Below this peak, values could as well be on a scale of their own, like 0-1 or 0-16.
_LEAST_BYTE_PEAK = 32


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
        _, first, middle, last = shape
        is_first = first in (1, 3) and last not in (1, 3)
        # Else only if it is the shortest axis, and the last could hardly count channels.
        is_first |= last > 4 and first < min(middle, last) and (first <= 4 or middle == last)
        axis = 1 if (data_format == "channels_first" if data_format else is_first) else 3
    if len(shape) not in (3, 4) or 0 in shape or (axis and shape[axis] > 64):
        raise ValueError(
            f"The images of {what} must have shape (count, height, width), with or without "
            f"up to 64 channels; --data-format says where those are. For sequences, give "
            f"--dims 1, and for rows of numbers --dims 0. Received: shape {shape}"
        )
    check_input_size(tuple(size for index, size in enumerate(shape) if index not in (0, axis)))
    return axis


def layout(shape: Shape, reading: Reading) -> str | None:
    """Return the data format of a batch, if the user or the model's input settles it."""
    fits = reading._shape and tuple(shape[1:]) == tuple(reading._shape)
    return reading.data_format or ("channels_last" if fits else None)


def read(chunks: Iterator[np.ndarray], labels: list[str], what: str, reading: Reading) -> Part:
    """Store a stream of images as these options say."""
    first = next(chunks)
    if (dims := signals.dims_of(first, reading)) != 2:
        return signals.part(itertools.chain([first], chunks), labels, what, dims, reading)
    options = reading.pixel_max, reading._white, layout(first.shape, reading)
    return part(itertools.chain([first], chunks), labels, what, *options)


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
    """Store a stream of images, and work out which value is white: `usual`, if that fits."""
    first = next(chunks)
    axis = channel_axis(first.shape, what, data_format)
    if first.dtype.kind not in "biuf":
        raise ValueError(f"The images of {what} must hold numbers. Received: dtype={first.dtype}")

    def channels_last(chunk: np.ndarray) -> np.ndarray:
        return chunk[..., None] if axis is None else np.moveaxis(chunk, axis, -1)

    store = ImageStore(
        channels_last(first).shape[1:], "uint8" if first.dtype == "uint8" else "float32"
    )
    low, high = np.inf, -np.inf
    for chunk in itertools.chain([first], chunks):
        finite = np.isfinite(chunk).reshape(len(chunk), -1).all(1)
        if not finite.all():
            raise ValueError(
                f"Image {store.count + finite.argmin()} of {what} holds NaN or infinite values."
            )
        low, high = min(low, float(chunk.min())), max(high, float(chunk.max()))
        store.append(channels_last(chunk))
    store.scale = _white(low, high, first.dtype, what, pixel_max, usual)
    return Part(labels, store)


def _white(
    low: float,
    high: float,
    dtype: np.dtype,
    what: str,
    pixel_max: float | None,
    usual: float | None,
) -> float:
    found = f"The pixels of {what} run from {low:g} to {high:g}"
    if low < 0:
        raise ValueError(
            f"{found}. Save them from 0 up, without normalising: the model does that. For "
            "sequences or volumes, give --dims 1 or 3."
        )
    peak = high * (1 - 1e-5)  # Resizing in float32 can overshoot a little.
    if pixel_max is not None:
        if peak > pixel_max:
            raise ValueError(f"{found}, which is past the given pixel maximum of {pixel_max:g}.")
        return float(pixel_max)
    if peak <= 1 and dtype.kind in "bf":
        return 1.0
    if usual and high <= usual and (usual != 255 or dtype == "uint8"):
        return float(usual)
    if high >= _LEAST_BYTE_PEAK and peak <= 255:
        return 255.0
    raise ValueError(
        f"{found}, which is not clearly 0-1 or 0-255, and every radius depends on it. "
        "Give the value of white with --pixel-max (`pixel_max`)."
    )
