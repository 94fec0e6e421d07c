"""Where the time of a search of short trials goes.

    python -m benchmarks.search_time

A short trial is one epoch of the default model on 5,000 images of CIFAR's size, a tenth of which
are held out. That is 36 steps. The space and the tuner are the default ones. The search ends with
the winner's file. What follows is as after `train`, and is not timed.
"""

import argparse
import collections
import contextlib
import statistics
import tempfile
import time
from collections.abc import Iterator
from unittest import mock

import keras
import numpy as np

import keras_lipconv as klc
from benchmarks import harness
from keras_lipconv import tasks
from keras_lipconv.training.config import TrainConfig
from keras_lipconv.training.run_folder import RunFolder
from keras_lipconv.tuning.search import Search
from keras_lipconv.utils.aliases import Logs

Seconds = collections.defaultdict[str, float]


class Steps(keras.callbacks.Callback):
    """Adds up the steps of one `fit`. All that delays the end of the first counts as tracing."""

    def __init__(self, seconds: Seconds):
        super().__init__()
        self._seconds = seconds
        self._steps: list[float] = []
        self._start = time.perf_counter()

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        if self._steps:
            self._start = time.perf_counter()

    def on_train_batch_end(self, batch: int, logs: Logs = None) -> None:
        now = time.perf_counter()
        self._steps.append(now - self._start)
        self._start = now

    def on_train_end(self, logs: Logs = None) -> None:
        first, *later = self._steps
        usual = statistics.median(later)
        self._seconds["tracing"] += first - usual
        self._seconds["steps"] += usual + sum(later)


@contextlib.contextmanager
def timing() -> Iterator[Seconds]:
    """Yield the seconds that the calls of `fit` and their parts take from now on."""
    seconds: Seconds = collections.defaultdict(float)
    keras_fit = keras.Model.fit

    def fit(model: keras.Model, *, callbacks: list, **options: object) -> object:
        start = time.perf_counter()
        history = keras_fit(model, callbacks=[*callbacks, Steps(seconds)], **options)
        seconds["fit"] += time.perf_counter() - start
        return history

    with mock.patch.object(keras.Model, "fit", fit):
        yield seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=5000)
    parser.add_argument("--trials", type=int, default=6)
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--tuner", help="`random` draws a new architecture for most trials")
    flags = parser.parse_args()

    count = flags.images * 5 // 4  # A fifth becomes the test split.
    x = np.random.default_rng(0).integers(0, 256, (count, 32, 32, 3), "uint8")
    data = klc.data.load((x, np.arange(count) % 10), validation=0.1)
    config = TrainConfig(
        tasks.find().default_model(data), epochs=flags.epochs, augment="shift_flip"
    )
    with timing() as seconds, tempfile.TemporaryDirectory() as out:
        start = time.perf_counter()
        search = Search(config, data, {}, epsilon=36 / 255, tuner=flags.tuner)
        search.run(RunFolder(out), flags.trials)
        seconds["search"] = time.perf_counter() - start

    parts = {
        "training steps": seconds["steps"],
        "validation and checkpoints": seconds["fit"] - seconds["steps"] - seconds["tracing"],
        "tracing": seconds["tracing"],
        "outside `fit`": seconds["search"] - seconds["fit"],
    }
    rows = [[name, f"{s:.1f}", f"{s / seconds['search']:.1%}"] for name, s in parts.items()]
    print(harness.hardware())
    print(harness.markdown(["part", "seconds", "share of the search"], rows))


if __name__ == "__main__":
    main()
