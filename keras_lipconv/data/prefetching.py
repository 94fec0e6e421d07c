"""Batches made in Python, as a `tf.data.Dataset` that lets the process end."""

import atexit
import functools
import math
import threading
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from keras_lipconv.ops.devices import cores
from keras_lipconv.utils.aliases import Shape, Tensor

if TYPE_CHECKING:
    import tensorflow as tf

# At exit: how long without a batch counts as done, and the longest wait.
_QUIET_SECONDS = 0.2
_PATIENCE_SECONDS = 30.0
# Each call in flight holds a batch. Together they hold at most a gibibyte of float32.
_VALUES_IN_FLIGHT = 2**28
# The dtype of a label or a weight, and its shape for one sample.
Target: TypeAlias = tuple[str, Shape]
CLASSES: Sequence[Target] = (("int64", ()),)


def as_dataset(
    batch: Callable[[int], tuple[np.ndarray, ...]],
    indices: range,
    shape: Shape,
    most: int,
    finish: Callable[..., tuple[Tensor, ...]] | None = None,
    targets: Sequence[Target] = CLASSES,
) -> "tf.data.Dataset":
    """Return a `tf.data.Dataset` of `batch(index)`, made ahead on several cores and kept in order.

    A batch has images of this shape, at `most` so many, and then the `targets`. With `finish`, it
    has a last array, with a row of integers per image, and it becomes what `finish` makes of it in
    TensorFlow.
    """
    import tensorflow as tf

    loading = _awaited_at_exit()

    def make(index: np.ndarray) -> tuple[np.ndarray, ...]:
        loading.add(threading.get_ident())
        try:
            return batch(int(index))
        finally:
            loading.discard(threading.get_ident())

    def load(index: Tensor) -> tuple[Tensor, ...]:
        dtypes = ["float32", *(dtype for dtype, _ in targets)]
        if finish:
            dtypes.append("int32")
        arrays = tf.numpy_function(make, [index], dtypes)
        shapes = [shape, *((shape[0], *each) for _, each in targets), (shape[0], None)]
        shaped = tuple(map(tf.ensure_shape, arrays, shapes))
        if finish is None:
            return shaped
        return tuple(map(tf.ensure_shape, finish(*shaped), shapes))

    # Not `from_generator`, which retunes the process's allocator and slows every step.
    dataset = tf.data.Dataset.range(indices.start, indices.stop)
    # The tuner has nothing to tune here, and `fit` can wait up to a minute for its thread to end.
    options = tf.data.Options()
    options.autotune.enabled = False
    dataset = dataset.with_options(options)
    batch_values = most * math.prod(shape[1:])
    calls = min(cores(), max(_VALUES_IN_FLIGHT // batch_values, 1))
    unconverted = tf.autograph.experimental.do_not_convert(load)
    return dataset.map(unconverted, num_parallel_calls=calls, deterministic=True).prefetch(2)


@functools.cache
def _awaited_at_exit() -> set[int]:
    """Return the set of threads now making a batch, which the process waits for at exit.

    Python ends a thread that calls into it during shutdown. The iterator of an interrupted
    `fit` would then wait for its prefetching thread for ever.
    """
    loading: set[int] = set()

    @atexit.register
    def wait() -> None:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        last_busy = time.monotonic()
        while time.monotonic() < min(last_busy + _QUIET_SECONDS, deadline):
            if loading:
                last_busy = time.monotonic()
            time.sleep(0.001)

    return loading
