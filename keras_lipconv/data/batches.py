"""Shuffled and augmented training batches that depend only on the seed and the step."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import keras
import numpy as np

from keras_lipconv.data.dataset import Split
from keras_lipconv.data.prefetching import as_dataset
from keras_lipconv.ops.augmentation import augment, reach
from keras_lipconv.utils.aliases import Tensor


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
        images, labels = self._on_device(step)
        return keras.ops.convert_to_numpy(images), labels

    def _on_device(self, step: int) -> tuple[Tensor, np.ndarray]:
        images, labels, moves = self._read(step)
        if self._augment == "none":
            return images, labels
        images, moves = map(keras.ops.convert_to_tensor, (images, moves))
        return augment(images, moves, self._augment), labels

    def _read(self, step: int, part: slice = slice(None)) -> tuple[np.ndarray, ...]:
        """Return a step's images and labels, and how `augment` is to move each."""
        epoch, index = divmod(step, self.steps)
        shuffled_for, order = self._shuffled
        if shuffled_for != epoch:
            order = np.random.default_rng([self._seed, epoch]).permutation(len(self._split))
            order = np.resize(order, (self.steps, self.shape[0]))
            self._shuffled = (epoch, order)
        random = np.random.default_rng([self._seed, epoch, index + 1])
        moves, most = np.zeros((self.shape[0], 3), "int32"), reach(self._augment, self.shape[1:])
        moves[:, :2] = random.integers(0, 2 * np.array(most) + 1, (len(moves), 2)) - most
        moves[:, 2] = (random.random(len(moves)) < 0.5) * ("flip" in self._augment)
        chosen = order[index][part]
        return self._split.images(chosen), self._split.labels[chosen], moves[part]

    def dataset(self, epochs: range, replicas: range = range(1), of: int = 1) -> Any:
        """Return these epochs as a `tf.data.Dataset`: of each batch, these replicas' shares."""
        size, count = self.shape[0] // of, self.steps * len(replicas)

        def share(index: int) -> tuple[np.ndarray, ...]:
            step, replica = divmod(index, len(replicas))
            return self._read(step, slice(replicas[replica] * size, (replicas[replica] + 1) * size))

        def finish(images: Tensor, moves: Tensor) -> Tensor:
            return images if self._augment == "none" else augment(images, moves, self._augment)

        indices = range(epochs.start * count, epochs.stop * count)
        return as_dataset(share, indices, (size, *self.shape[1:]), finish)

    def fit_arguments(self, epochs: range) -> dict[str, Any]:
        """Return the arguments with which `Model.fit` trains for these epochs."""
        steps = range(epochs.start * self.steps, epochs.stop * self.steps)
        on_tensorflow = keras.backend.backend() == "tensorflow"
        return {
            "x": self.dataset(epochs) if on_tensorflow else self._one_ahead(steps),
            "initial_epoch": epochs.start,
            "epochs": epochs.stop,
            "steps_per_epoch": self.steps,
            "shuffle": False,
        }

    def _one_ahead(self, steps: range) -> Iterator[tuple[Tensor, np.ndarray]]:
        """Yield these steps' batches, each made while the one before trains."""
        with ThreadPoolExecutor(1) as pool:
            coming = pool.submit(self._on_device, steps.start)
            for step in steps:
                ready, coming = coming, pool.submit(self._on_device, step + 1)
                images, labels = ready.result()
                yield images, labels.astype("int32")  # JAX warns of int64.


def channel_statistics(split: Split) -> tuple[list[float], list[float]]:
    """Return each channel's mean and standard deviation."""
    sums = np.zeros((2, split.image_shape[-1]))
    # From a row's own values, so that a large mean does not swamp a small deviation.
    origin = split.images([0])[0].astype("float64") if len(split.image_shape) == 1 else 0.0
    for images, _ in split.batches():
        pixels = images.reshape(-1, images.shape[-1]).astype("float64") - origin
        sums += np.stack([np.ones(len(pixels)) @ pixels, np.einsum("ij,ij->j", pixels, pixels)])
    mean, square = sums / (len(split) * np.prod(split.image_shape[:-1]))
    deviation = np.sqrt(np.maximum(square - mean**2, 0))
    if len(split.image_shape) == 1:
        return (mean + origin).tolist(), deviation.tolist()
    if len(split.image_shape) != 3:  # One for all channels, as a radius has one unit.
        return mean.tolist(), [float(np.sqrt(np.mean(deviation**2))) or 1.0] * len(mean)
    return mean.tolist(), np.where(deviation > 1e-4, deviation, 1.0).tolist()
