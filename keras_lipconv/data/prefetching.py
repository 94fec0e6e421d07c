"""Batches made in Python, as a `tf.data.Dataset` that lets the process end."""

import atexit
import functools
import threading
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from keras_lipconv.utils.aliases import Shape

# In seconds: how long without a batch counts as done, and the longest wait at exit.
_QUIET, _PATIENCE = 0.2, 30.0


def as_dataset(
    batch: Callable[[int], tuple[np.ndarray, np.ndarray]], indices: range, shape: Shape
) -> Any:
    """Return a prefetching `tf.data.Dataset` of `batch(index)`, whose images have this shape."""
    import tensorflow as tf

    loading = _awaited_at_exit()

    def make(index: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        loading.add(threading.get_ident())
        try:
            return batch(int(index))
        finally:
            loading.discard(threading.get_ident())

    def load(index: Any) -> tuple[Any, Any]:
        images, labels = tf.numpy_function(make, [index], ("float32", "int64"))
        return tf.ensure_shape(images, shape), tf.ensure_shape(labels, shape[:1])

    # Not `from_generator`, which retunes the process's allocator and slows every step.
    dataset = tf.data.Dataset.range(indices.start, indices.stop)
    # The tuner has nothing to tune here, and `fit` can wait up to a minute for its thread to end.
    options = tf.data.Options()
    options.autotune.enabled = False
    dataset = dataset.with_options(options)
    return dataset.map(tf.autograph.experimental.do_not_convert(load)).prefetch(2)


@functools.cache
def _awaited_at_exit() -> set[int]:
    """Return the set of threads now making a batch, which the process waits for at exit.

    Python ends a thread that calls into it during shutdown. The iterator of an interrupted
    `fit` would then wait for its prefetching thread for ever.
    """
    loading: set[int] = set()

    @atexit.register
    def wait() -> None:
        start = busy = time.monotonic()
        while (now := time.monotonic()) < min(busy + _QUIET, start + _PATIENCE):
            if loading:
                busy = now
            time.sleep(0.001)

    return loading
