"""Labels that come as an array."""

import sys

import numpy as np

from keras_lipconv.data.reading import Reading
from keras_lipconv.data.samples.store import ImageStore
from keras_lipconv.data.source import StoredPart, clean_name
from keras_lipconv.data.targets import arrays, jobs

# Soft labels that were rounded add up to 1 within this.
_ROUNDING = 0.01


def collector(what: str, reading: Reading) -> "Collector | arrays.Collector":
    """Return what gathers one split's targets for the job. `what` is their name in an error."""
    if reading._task is None or reading._task == jobs.CLASSIFICATION:
        return Collector(what, tells_job=reading._task is None)
    return arrays.Collector(what, reading._task)


class Collector:
    """Gathers the labels and the weights of one split, batch by batch.

    With `tells_job`, labels that are meant for another job raise an `OtherJobError` or a question.

    Attributes:
        names: Each sample's class name. That of a soft label is its likeliest column's number.
    """

    def __init__(self, what: str, tells_job: bool):
        self.names: list[str] = []
        self._what = what
        self._tells_job = tells_job
        self._are_numbers = False
        self._soft: dict[int, np.ndarray] = {}
        self._weights: list[np.ndarray] = []

    def __len__(self) -> int:
        return len(self.names)

    def add(self, labels: np.ndarray, weights: np.ndarray | None = None) -> None:
        """Take the next batch."""
        if _are_soft(labels):
            self._soft[len(self.names)] = labels / labels.sum(1, keepdims=True)
            labels = labels.argmax(1)
        elif self._tells_job and not _are_one_hot(labels):
            jobs.require_classes_in(labels, self._what)
            self._are_numbers = labels.dtype.kind in "iuf"
        self.names += as_names(labels, self._what)
        if weights is not None:
            self._weights.append(_checked_weights(weights, len(labels), self._what))

    def part(self, samples: ImageStore) -> StoredPart:
        """Return the samples with their labels."""
        if self._are_numbers and jobs.may_be_measured(map(int, self.names), True):
            raise jobs.question(
                f"The labels of {self._what} are {len(set(self.names)):,} different whole numbers.",
                regression="if they are amounts",
                classification="if each is a class",
            )
        return StoredPart(self.names, samples, None, self._soft_labels(), self._all_weights())

    def _soft_labels(self) -> np.ndarray | None:
        """Return a row of probabilities for each sample, unless all labels are classes."""
        if not self._soft:
            return None
        classes = next(iter(self._soft.values())).shape[1]
        rows = np.zeros((len(self.names), classes), "float32")
        rows[np.arange(len(rows)), list(map(int, self.names))] = 1
        for start, batch in self._soft.items():
            rows[start : start + len(batch)] = batch
        return rows

    def _all_weights(self) -> np.ndarray | None:
        """Return each sample's weight, if any were given."""
        if not self._weights:
            return None
        weights = np.concatenate(self._weights)
        if not weights.any():
            raise ValueError(f"All sample weights of {self._what} are 0.")
        return weights


def _are_soft(labels: np.ndarray) -> bool:
    if labels.ndim != 2 or labels.shape[1] < 2 or labels.dtype.kind != "f":
        return False
    add_up = np.abs(labels.sum(1) - 1) <= _ROUNDING
    return bool((labels >= 0).all() and add_up.all()) and not _are_one_hot(labels)


def _checked_weights(weights: np.ndarray, count: int, what: str) -> np.ndarray:
    if weights.shape not in ((count,), (count, 1)) or weights.dtype.kind not in "biuf":
        raise ValueError(
            f"There must be one number as the weight of each sample in {what}. "
            f"Received: {weights.dtype} of shape {weights.shape} for {count} samples"
        )
    if not (np.isfinite(weights) & (weights >= 0)).all():
        raise ValueError(f"The sample weights of {what} must be finite, and at least 0.")
    return weights.reshape(-1).astype("float32")


def as_names(labels: np.ndarray, what: str) -> list[str]:
    """Return integer, -1/1, one-hot or text labels as class names."""
    if _are_one_hot(labels):
        labels = labels.argmax(1)
    if labels.size != len(labels):
        raise ValueError(
            f"The labels of {what} must be one class per image, or one-hot rows, or rows of "
            "probabilities that add up to 1. For several labels, masks or numbers, give `task`."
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
            f"The labels of {what} must be whole numbers from 0, or all -1 and 1. For amounts, "
            f'give `task="regression"`. Received: label {labels[is_wrong][0]}'
        )
