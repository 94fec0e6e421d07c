"""Labels that come as an array."""

import sys

import numpy as np

from keras_lipconv.data.source import clean_name


def as_names(labels: np.ndarray, what: str) -> list[str]:
    """Return integer, -1/1, one-hot or text labels as class names."""
    if _are_one_hot(labels):
        labels = labels.argmax(1)
    if labels.size != len(labels):
        raise ValueError(
            f"The labels of {what} must be one class per image, or one-hot rows. For several "
            "labels, masks or numbers, train with `fit`, and call "
            "`keras_lipconv.evaluate(model, (x, y), task=...)` in Python."
        )
    labels = labels.reshape(-1)
    if labels.dtype.kind == "S":
        labels = np.char.decode(labels, "utf-8")
    # Interned, so that there is one string for each class, however many samples it has.
    if labels.dtype.kind == "U":
        return [sys.intern(clean_name(text)) for text in labels.tolist()]
    if not np.isin(labels, (-1, 1)).all():
        _require_indices(labels, what)
    return [sys.intern(str(int(label))) for label in labels.tolist()]


def _are_one_hot(labels: np.ndarray) -> bool:
    if labels.ndim != 2 or labels.shape[1] < 2:
        return False
    return bool(np.isin(labels, (0, 1)).all() and (labels.sum(1) == 1).all())


def _require_indices(labels: np.ndarray, what: str) -> None:
    is_whole = np.isfinite(labels) & (labels == np.round(labels.astype("float64")))
    is_wrong = ~is_whole | (labels < 0)
    if is_wrong.any():
        raise ValueError(
            f"The labels of {what} must be whole numbers from 0, or all -1 and 1. "
            f"Received: label {labels[is_wrong][0]}"
        )
