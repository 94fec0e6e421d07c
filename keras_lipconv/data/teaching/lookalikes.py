"""Finding the copies of test and validation samples, even re-encoded, resized or mirrored ones."""

import math

import numpy as np

from keras_lipconv.data.dataset import ImageData, Split

_SIDE = 6
_SIGNAL_VALUES = 64
_VALUES_READ = 2**22
_DISTANCES_AT_ONCE = 2**22
# Training samples that help to show how near different samples lie.
_MOST_NEIGHBOURS = 5000
# A copy is nearer than this share of the way to the nearest labelled sample that differs.
_SHARE_OF_GAP = 0.4
# It is also within this share of the usual deviation. Images and sounds get re-encoded and
# resampled, while other signals are only ever rounded.
_FILE_TOLERANCE = 0.25
_SIGNAL_TOLERANCE = 0.002


class Lookalikes:
    """The held-out samples of a data set as small sketches, each with a radius for its copies."""

    def __init__(self, data: ImageData):
        self._data = data
        self._held_out = [split for name, split in data.splits.items() if name != "train"]

    def among(self, samples: Split) -> np.ndarray:
        """Return for each sample whether it is a copy of a held-out one."""
        if not self._held_out:
            return np.zeros(len(samples), bool)
        known = np.concatenate([split.keys for split in self._held_out])
        are_copies = np.isin(samples.keys, known)
        sketcher = _Sketcher(self._data)
        sketches, radii = self._sketches_and_radii(sketcher)
        step = max(_VALUES_READ // math.prod(samples.image_shape), 1)
        for start in range(0, len(samples), step):
            part = slice(start, start + step)
            nearest, distances = _nearest(sketcher(samples.images(part)), sketches)
            are_copies[part] |= distances <= radii[nearest]
        return are_copies

    def _sketches_and_radii(self, sketcher: "_Sketcher") -> tuple[np.ndarray, np.ndarray]:
        sketches = np.concatenate([sketcher.of_split(split) for split in self._held_out])
        sketches = np.unique(sketches, axis=0)
        trained = sketcher.of_split(self._data.train.sample(_MOST_NEIGHBOURS))
        labelled = np.concatenate([sketches, trained])
        _, gaps = _nearest(sketches, labelled, but_itself=True)
        tolerance = _FILE_TOLERANCE if self._data.noun in ("image", "sound") else _SIGNAL_TOLERANCE
        deviation = math.sqrt(labelled.var(axis=0).sum())
        radii = np.minimum(_SHARE_OF_GAP * gaps, tolerance * deviation)
        if self._data.are_signals or not self._data.can_flip:
            return sketches, radii
        return np.concatenate([sketches, sketcher.mirrored(sketches)]), np.tile(radii, 2)


class _Sketcher:
    """Makes a short row of each sample: a tiny image, or a signal's random projections."""

    def __init__(self, data: ImageData):
        self._shape = data.image_shape
        self._are_signals = data.are_signals
        if self._are_signals:
            values = math.prod(self._shape)
            some = data.train.sample(max(_VALUES_READ // values, 8)).images(slice(None))
            some = some.reshape(len(some), -1).astype("float64")
            self._mean = some.mean(axis=0)
            # The padded ends of sounds hardly vary, and must not count for more.
            deviations = some.std(axis=None if data.sample_rate else 0)
            self._deviations = np.where(deviations > 0, deviations, 1.0)
            self._signs = np.random.default_rng(0).choice([-1.0, 1.0], values)

    def __call__(self, samples: np.ndarray) -> np.ndarray:
        if self._are_signals:
            return self._projected(samples.reshape(len(samples), -1))
        height, width, _ = self._shape
        rows = _averaging(height) @ samples.reshape(len(samples), height, -1)
        tiny = _averaging(width) @ rows.reshape(len(samples), -1, *self._shape[1:])
        return tiny.reshape(len(samples), -1) - np.float32(0.5)

    def _projected(self, rows: np.ndarray) -> np.ndarray:
        signed = (rows - self._mean) / self._deviations * self._signs
        count = min(_SIGNAL_VALUES, rows.shape[1])
        return np.add.reduceat(signed, np.arange(count) * rows.shape[1] // count, axis=1)

    def of_split(self, split: Split) -> np.ndarray:
        step = max(_VALUES_READ // math.prod(self._shape), 1)
        return np.concatenate([self(samples) for samples, _ in split.batches(step)])

    def mirrored(self, sketches: np.ndarray) -> np.ndarray:
        height, _, channels = self._shape
        tiny = sketches.reshape(len(sketches), min(height, _SIDE), -1, channels)
        return tiny[:, :, ::-1].reshape(sketches.shape)


def _averaging(size: int) -> np.ndarray:
    """Return the matrix that shrinks an axis by averaging over equal spans."""
    count = min(size, _SIDE)
    edges = np.linspace(0, size, count + 1)[:, None]
    covered = np.clip(edges - np.arange(size), 0, 1)
    return (np.diff(covered, axis=0) * count / size).astype("float32")


def _nearest(
    rows: np.ndarray, others: np.ndarray, but_itself: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's nearest other, and its distance. With `but_itself`, `rows` come first."""
    half_squares = 0.5 * np.einsum("ij,ij->i", others, others)
    step = max(_DISTANCES_AT_ONCE // len(others), 1)
    nearest = np.empty(len(rows), "int64")
    for start in range(0, len(rows), step):
        nearness = rows[start : start + step] @ others.T
        nearness -= half_squares
        if but_itself:
            np.fill_diagonal(nearness[:, start:], -np.inf)
        nearest[start : start + step] = nearness.argmax(axis=1)
    return nearest, np.linalg.norm(rows - others[nearest], axis=1)
