"""Targets that come as arrays."""

import numpy as np

from keras_lipconv.data.samples.store import ImageStore
from keras_lipconv.data.source import StoredPart
from keras_lipconv.data.targets.jobs import MULTILABEL, SEGMENTATION, VOID
from keras_lipconv.data.targets.stores import TargetStore
from keras_lipconv.utils.aliases import Shape


class Collector:
    """Gathers the targets of one split, batch by batch. Their axes are read once all are there."""

    def __init__(self, what: str, job: str):
        self._what = what
        self._job = job
        self._given: TargetStore | None = None

    def __len__(self) -> int:
        return self._given.count if self._given else 0

    def add(self, y: np.ndarray, weights: np.ndarray | None = None) -> None:
        """Take the next batch."""
        if weights is not None:
            raise ValueError(f"Sample weights are for classification, and not for {self._job}.")
        if y.dtype.kind not in "biuf":
            raise ValueError(f"The targets of {self._what} must be numbers. Received: {y.dtype}")
        if y.ndim == 1:
            y = y[:, None]
        self._given = self._given or TargetStore(y.shape[1:], y.dtype.name)
        if y.shape[1:] != self._given.shape:
            raise ValueError(f"The targets of {self._what} differ in shape.")
        for target in np.array_split(y, y.size // 2**22 + 1):
            self._require_float32(target)
            self._given.append(target)

    def part(self, samples: ImageStore) -> StoredPart:
        """Return the samples with their targets, in the form that the job's loss takes."""
        assert self._given is not None, "There is at least one sample."
        chunks = (self._converted(y, samples.shape[:-1]) for y in self._given.chunks())
        return StoredPart([""] * samples.count, samples, targets=TargetStore.of(chunks))

    def _require_float32(self, y: np.ndarray) -> None:
        fits = np.abs(y.astype("float64")) <= np.finfo("float32").max
        if not fits.all():
            index = len(self) + np.argwhere(~fits)[0, 0]
            raise ValueError(f"Target {index} of {self._what} holds NaN or infinite values.")

    def _converted(self, y: np.ndarray, sizes: Shape) -> np.ndarray:
        if self._job == SEGMENTATION:
            return self._masks(y, sizes)
        if self._job == MULTILABEL:
            return self._label_rows(y)
        if y.shape[1:] == sizes:
            y = y[..., None]
        if y.ndim > 2 and y.shape[1:-1] != sizes:
            raise ValueError(
                f"A target of {self._what} must be a number, a row of numbers, or of the samples' "
                f"size {sizes}. Received: shape {y.shape[1:]}"
            )
        return y.astype("float32")

    def _label_rows(self, y: np.ndarray) -> np.ndarray:
        if y.ndim != 2 or not np.isin(y, (-1, 0, 1)).all():
            raise ValueError(
                f"The labels of {self._what} must be rows of 0 and 1, with a column for each "
                f"label. Received: rows of shape {y.shape[1:]}, from {y.min():g} to {y.max():g}"
            )
        return (y > 0).astype("int32")

    def _masks(self, y: np.ndarray, sizes: Shape) -> np.ndarray:
        if y.shape[1:] == (*sizes, 1):
            y = y[..., 0]
        elif y.shape[1:-1] == sizes and np.isin(y, (0, 1)).all() and y.sum(-1).max() <= 1:
            y = np.where(y.any(-1), y.argmax(-1), VOID)
        if not sizes or y.shape[1:] != sizes:
            raise ValueError(
                f"A mask of {self._what} must have the samples' size {sizes}, with a class or a "
                f"one-hot row for each pixel. Received: shape {y.shape[1:]}"
            )
        is_class = np.isin(y, np.arange(VOID + 1))
        if not is_class.all():
            raise ValueError(
                f"The masks of {self._what} must hold classes from 0 to {VOID - 1}, or {VOID} for "
                f"a pixel of no class. Received: {y[~is_class][0]:g}"
            )
        return y.astype("uint8")
