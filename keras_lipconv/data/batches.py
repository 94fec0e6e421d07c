"""Shuffled and augmented training batches that depend only on the seed and the step."""

import math
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

import keras
import numpy as np

from keras_lipconv.data.dataset import Split
from keras_lipconv.data.prefetching import Target, as_dataset
from keras_lipconv.data.targets.jobs import VOID
from keras_lipconv.ops import devices
from keras_lipconv.ops.augmentation import COLOR_REACH, augment_at_once, reach
from keras_lipconv.utils.aliases import Config, Shape, Tensor

if TYPE_CHECKING:
    import tensorflow as tf

# A channel of images that varies less than this is constant, and is not scaled.
_LEAST_DEVIATION = 1e-4
# Small batches are made together, up to this many values, since each call costs a millisecond.
_VALUES_AT_ONCE = 2**21


def steps_per_epoch(split: Split, batch_size: int) -> int:
    """Return the number of batches that cover the split."""
    return math.ceil(len(split) / batch_size)


def random_moves(random: np.random.Generator, count: int, kind: str, shape: Shape) -> np.ndarray:
    """Return each image's shift along its two axes, whether it is mirrored, and any colours."""
    most = np.array(reach(kind, shape))
    moves = np.zeros((count, 3), "int32")
    moves[:, :2] = random.integers(0, 2 * most + 1, (count, 2)) - most
    if "flip" in kind:
        moves[:, 2] = random.random(count) < 0.5
    if "color" not in kind:
        return moves
    most = np.array(COLOR_REACH)
    colors = random.integers(-most, most + 1, (count, len(most)), "int32")
    return np.hstack([moves, colors])


class TrainingBatches:
    """The batch of any step, counted from the start of training.

    Batches are full: an epoch's last one is filled up from its first images. A mask or a target
    image is moved as its image is.

    Attributes:
        shape: That of a batch's images.
        steps: The number of batches in an epoch. By default they cover the split.
    """

    def __init__(
        self, split: Split, batch_size: int, seed: int, augment: str, steps: int | None = None
    ):
        self._split = split
        self._count = len(split)
        self._targets: Sequence[Target] = [split.target_form]
        self._has_maps = split.has_maps
        self._batch_size = batch_size
        self._seed = seed
        self._augment = augment
        self.shape = (batch_size, *split.image_shape)
        self.steps = steps or steps_per_epoch(split, batch_size)
        # An epoch and its order. They are one value, since several threads read and replace it.
        self._shuffled = (-1, np.empty(0, int))

    def __call__(self, step: int) -> tuple[np.ndarray, ...]:
        return tuple(map(keras.ops.convert_to_numpy, self._on_device(step)))

    def example_labels(self) -> np.ndarray:
        """Return the labels of one sample, in the form that the batches have."""
        return self._read(range(1), slice(1))[1]

    def dataset(self, epochs: range, replicas: range = range(1), of: int = 1) -> "tf.data.Dataset":
        """Return these epochs as a `tf.data.Dataset`: of each batch, these replicas' shares."""
        import tensorflow as tf

        size = self._batch_size // of
        share = slice(replicas.start * size, replicas.stop * size)
        together = max(_VALUES_AT_ONCE // math.prod(self.shape), 1)
        calls_an_epoch = math.ceil(self.steps / together)

        def make(call: int) -> tuple[np.ndarray, ...]:
            epoch, index = divmod(call, calls_an_epoch)
            steps = range(epoch * self.steps, (epoch + 1) * self.steps)
            return self._read(steps[index * together : (index + 1) * together], share)

        calls = range(epochs.start * calls_an_epoch, epochs.stop * calls_an_epoch)
        shape = (None, *self._split.image_shape)
        most = together * size * len(replicas)
        made = as_dataset(make, calls, shape, most, self._moved, self._targets)
        count = tf.data.experimental.assert_cardinality(len(epochs) * self.steps * len(replicas))
        return made.rebatch(size, drop_remainder=True).apply(count)

    def fit_arguments(self, epochs: range) -> Config:
        """Return the arguments with which `Model.fit` trains for these epochs."""
        on_tensorflow = keras.backend.backend() == "tensorflow"
        return {
            "x": self.dataset(epochs) if on_tensorflow else self._one_ahead(epochs),
            "initial_epoch": epochs.start,
            "epochs": epochs.stop,
            "steps_per_epoch": self.steps,
            "shuffle": False,
        }

    def _one_ahead(self, epochs: range) -> Iterator[tuple[Tensor, ...]]:
        """Yield these epochs' batches, each made while the one before trains."""
        steps = range(epochs.start * self.steps, epochs.stop * self.steps)
        has_gpu = bool(devices.gpu_count())

        def make(step: int) -> tuple[Tensor, ...]:
            if has_gpu:
                return self._on_device(step)
            with devices.on_cpu():  # A thread does not inherit its maker's device.
                return self._on_device(step)

        with ThreadPoolExecutor(1) as pool:
            coming = pool.submit(make, steps.start)
            for step in steps:
                ready = coming
                coming = pool.submit(make, step + 1)
                images, labels, *weights = ready.result()
                if labels.dtype == np.int64:  # JAX warns of it.
                    labels = labels.astype("int32")
                yield images, labels, *weights

    def _on_device(self, step: int) -> tuple[Tensor, ...]:
        return self._moved(*self._read(range(step, step + 1)))

    def _moved(self, images: Tensor, targets: Tensor, *others: Tensor) -> tuple[Tensor, ...]:
        """Return what `_read` gave, with its moves made."""
        *weights, moves = others
        if self._augment == "none":
            return images, targets, *weights
        images = augment_at_once(images, moves, self._augment)
        if self._has_maps:
            targets = _moved_maps(keras.ops.convert_to_tensor(targets), moves, self._augment)
        return images, targets, *weights

    def _read(self, steps: range, share: slice = slice(None)) -> tuple[np.ndarray, ...]:
        """Return the images and targets of some steps of one epoch, and how each is to move."""
        chosen = self._chosen(steps, share)
        return self._split.images(chosen), self._split.targets(chosen), self._moves(steps, share)

    def _chosen(self, steps: range, share: slice) -> np.ndarray:
        epoch, first = divmod(steps.start, self.steps)
        return self._order(epoch)[first : first + len(steps), share].ravel()

    def _order(self, epoch: int) -> np.ndarray:
        """Return the positions of an epoch's samples, with a row for each batch."""
        shuffled_for, order = self._shuffled
        if shuffled_for != epoch:
            order = np.random.default_rng([self._seed, epoch]).permutation(self._count)
            order = np.resize(order, (self.steps, self._batch_size))
            self._shuffled = (epoch, order)
        return order

    def _moves(self, steps: range, share: slice) -> np.ndarray:
        moves = []
        for step in steps:
            epoch, index = divmod(step, self.steps)
            random = np.random.default_rng([self._seed, epoch, index + 1])
            moves.append(
                random_moves(random, self._batch_size, self._augment, self.shape[1:])[share]
            )
        return np.concatenate(moves)


def _moved_maps(maps: Tensor, moves: Tensor, kind: str) -> Tensor:
    """Shift and flip masks or target images. What a crop adds to a mask is void."""
    kind = kind.removesuffix("_color")
    if len(maps.shape) == 4:
        return augment_at_once(maps, moves, kind)
    from_void = keras.ops.cast(maps[..., None], "int32") - VOID
    return keras.ops.cast(augment_at_once(from_void, moves, kind)[..., 0] + VOID, "uint8")


def channel_statistics(split: Split) -> tuple[list[float], list[float]]:
    """Return each channel's mean, and the deviation by which a model is to divide it."""
    if len(split.image_shape) == 1:
        # From a row's own values, so that a large mean does not swamp a small deviation.
        mean, deviation = _moments(split, split.images([0])[0].astype("float64"))
        return mean.tolist(), deviation.tolist()
    mean, deviation = _moments(split, 0.0)
    if len(split.image_shape) == 3:
        return mean.tolist(), np.where(deviation > _LEAST_DEVIATION, deviation, 1.0).tolist()
    # A signal gets one for all its channels, as a radius has one unit.
    shared = float(np.sqrt(np.mean(deviation**2))) or 1.0
    return mean.tolist(), [shared] * len(mean)


def _moments(split: Split, origin: np.ndarray | float) -> tuple[np.ndarray, np.ndarray]:
    """Return each channel's mean and standard deviation, from its distances to `origin`."""
    *sizes, channels = split.image_shape
    sums = np.zeros(channels)
    squares = np.zeros(channels)
    for images, _ in split.batches():
        # Summed over the batch first, since NumPy is slow along an axis of three channels.
        values = np.subtract(images, origin, dtype="float64").reshape(len(images), -1)
        sums += values.sum(0).reshape(-1, channels).sum(0)
        squares += np.einsum("ij,ij->j", values, values).reshape(-1, channels).sum(0)
    count = len(split) * math.prod(sizes)
    mean = sums / count
    variance = np.maximum(squares / count - mean**2, 0)
    return mean + origin, np.sqrt(variance)
