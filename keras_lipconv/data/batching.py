"""Shuffled and augmented training batches that depend only on the seed and the step."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import keras
import numpy as np

from keras_lipconv.data.prefetching import as_dataset
from keras_lipconv.data.splits import Split


def steps_per_epoch(split: Split, batch_size: int) -> int:
    """Return the number of batches that cover the split."""
    return -(-len(split) // batch_size)


class TrainingBatches:
    """The batch of any step, counted from the start of training.

    Batches are full: an epoch's last one is filled up from its first images.
    """

    def __init__(self, split: Split, batch_size: int, seed: int, augment: str):
        self._split, self._seed, self._augment = split, seed, augment
        self.shape = (batch_size, *split.image_shape)
        self.steps = steps_per_epoch(split, batch_size)
        self._shuffled = (-1, np.empty(0, int))

    def __call__(self, step: int) -> tuple[np.ndarray, np.ndarray]:
        epoch, index = divmod(step, self.steps)
        shuffled_for, order = self._shuffled
        if shuffled_for != epoch:
            order = np.random.default_rng([self._seed, epoch]).permutation(len(self._split))
            order = np.resize(order, (self.steps, self.shape[0]))
            self._shuffled = (epoch, order)
        images = self._split.images(order[index])
        random = np.random.default_rng([self._seed, epoch, index + 1])
        if "crop" in self._augment:
            images = _shifted(images, random, 8, "constant")
        if "shift" in self._augment:
            images = _shifted(images, random, 16, "reflect")
        if "flip" in self._augment:
            flipped = random.random(len(images)) < 0.5
            images[flipped] = images[flipped, :, ::-1]
        return images, self._split.labels[order[index]]

    def fit_arguments(self, epochs: range) -> dict[str, Any]:
        """Return the arguments with which `Model.fit` trains for these epochs."""
        steps = range(epochs.start * self.steps, epochs.stop * self.steps)
        on_tensorflow = keras.backend.backend() == "tensorflow"
        return {
            "x": as_dataset(self, steps, self.shape) if on_tensorflow else self._one_ahead(steps),
            "initial_epoch": epochs.start,
            "epochs": epochs.stop,
            "steps_per_epoch": self.steps,
            "shuffle": False,
        }

    def _one_ahead(self, steps: range) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield these steps' batches, each made while the one before trains."""
        with ThreadPoolExecutor(1) as pool:
            coming = pool.submit(self, steps.start)
            for step in steps:
                ready, coming = coming, pool.submit(self, step + 1)
                images, labels = ready.result()
                yield images, labels.astype("int32")  # JAX warns of int64.


def _shifted(images: np.ndarray, random: np.random.Generator, part: int, fill: Any) -> np.ndarray:
    """Pad each side by 1 / `part` of its length, and crop at random."""
    count, height, width, _ = images.shape
    rows, columns = height // part, width // part
    padded = np.pad(images, [(0, 0), (rows, rows), (columns, columns), (0, 0)], fill)
    corners = random.integers(0, (2 * rows + 1, 2 * columns + 1), (count, 2))
    crops = zip(padded, corners, strict=True)
    return np.stack(
        [image[top : top + height, left : left + width] for image, (top, left) in crops]
    )


def channel_statistics(split: Split) -> tuple[list[float], list[float]]:
    """Return each channel's mean and standard deviation."""
    sums = np.zeros((2, split.image_shape[-1]))
    for images, _ in split.batches():
        pixels = images.reshape(-1, images.shape[-1]).astype("float64")
        sums += np.stack([np.ones(len(pixels)) @ pixels, np.einsum("ij,ij->j", pixels, pixels)])
    mean, square = sums / (len(split) * split.image_shape[0] * split.image_shape[1])
    deviation = np.sqrt(np.maximum(square - mean**2, 0))
    return mean.tolist(), np.where(deviation > 1e-4, deviation, 1.0).tolist()
