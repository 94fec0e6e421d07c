"""The samples of a run as one list, and the fixed views of them that a teacher labels."""

import dataclasses
import functools
import math
from typing import NamedTuple

import keras
import numpy as np

from keras_lipconv.data.batches import random_moves
from keras_lipconv.data.dataset import Split
from keras_lipconv.ops.augmentation import augment_at_once

# It keeps the seeds of views apart from those of batches.
_SALT = 2**31
# So many values are mixed at a time, which then stay in a core's cache.
_VALUES_IN_CACHE = 2**17


@dataclasses.dataclass(frozen=True, eq=False)
class Pool:
    """The labelled training samples, and after them the unlabelled ones."""

    labelled: Split
    classes: int
    unlabelled: Split | None = None

    def __len__(self) -> int:
        return len(self.labelled) + len(self.unlabelled or ())

    def images(self, positions: np.ndarray) -> np.ndarray:
        """Return the samples at these positions."""
        has_label = positions < len(self.labelled)
        if self.unlabelled is None or has_label.all():
            return self.labelled.images(positions)
        images = np.empty((len(positions), *self.labelled.image_shape), "float32")
        images[has_label] = self.labelled.images(positions[has_label])
        images[~has_label] = self.unlabelled.images(positions[~has_label] - len(self.labelled))
        return images

    def label_rows(self, positions: np.ndarray) -> np.ndarray:
        """Return the user's labels as probabilities, with a row of zeros where there is none."""
        has_label = positions < len(self.labelled)
        rows = np.zeros((len(positions), self.classes), "float32")
        rows[has_label] = self.labelled.label_rows(positions[has_label], self.classes)
        return rows

    def weights(self, positions: np.ndarray) -> np.ndarray:
        """Return the user's sample weights, and 1 where there is none."""
        has_label = positions < len(self.labelled)
        weights = np.ones(len(positions), "float32")
        weights[has_label] = self.labelled.weights(positions[has_label])
        return weights


class View(NamedTuple):
    """How each sample is changed: it is mixed with a partner, and then moved.

    Attributes:
        partners: The position of the sample that is mixed in.
        shares: The partner's share, which is 0 if there is no mixing.
        moves: As `augment` takes them.
    """

    partners: np.ndarray
    shares: np.ndarray
    moves: np.ndarray


class Views:
    """A seeded set of views of each sample. With a `count` of 1, that is the sample as it is.

    Args:
        pool: The samples.
        count: The number of views of each.
        augment: The kind of augmentation.
        mix: The share of the views that are mixtures of two samples.
        seed: Of the draws.
    """

    def __init__(self, pool: Pool, count: int, augment: str, mix: float, seed: int):
        self.pool = pool
        self.count = count
        self._augment = augment if count > 1 else "none"
        self._mix = mix if count > 1 else 0.0
        self._seed = seed
        # Batches of two epochs are in the making at a time.
        self._of_all = functools.lru_cache(2)(self._draw)

    def _draw(self, number: int) -> View:
        random = np.random.default_rng([self._seed, _SALT, number])
        size = len(self.pool)
        moves = random_moves(random, size, self._augment, self.pool.labelled.image_shape)
        is_mixed = random.random(size) < self._mix
        shares = (is_mixed * random.uniform(0, 0.5, size)).astype("float32")
        return View(random.integers(0, size, size), shares, moves)

    def view(self, number: int, positions: np.ndarray) -> View:
        """Return how these samples are changed in the view of this number."""
        return View(*(values[positions] for values in self._of_all(number)))

    def mixed(self, view: View, positions: np.ndarray) -> np.ndarray:
        """Return these samples with their partners mixed in, but not yet moved."""
        images = self.pool.images(positions)
        mixed = np.flatnonzero(view.shares > 0)
        step = max(_VALUES_IN_CACHE // math.prod(images.shape[1:]), 1)
        for start in range(0, len(mixed), step):
            part = mixed[start : start + step]
            partners = self.pool.images(view.partners[part])
            images[part] = blend(images[part], partners, view.shares[part])
        return images

    def images(self, number: int, positions: np.ndarray) -> np.ndarray:
        """Return these samples as the student sees them in the view of this number."""
        view = self.view(number, positions)
        images = self.mixed(view, positions)
        if self._augment == "none":
            return images
        moved = augment_at_once(images, view.moves, self._augment)
        return np.asarray(keras.ops.convert_to_numpy(moved))


def blend(own: np.ndarray, other: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Return each of `own` with its share of `other` mixed in."""
    blended = other - own
    blended *= shares.reshape(-1, *[1] * (own.ndim - 1))
    blended += own
    return blended
