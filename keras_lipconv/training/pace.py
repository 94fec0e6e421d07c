"""How long training will take, from its first steps."""

import math
import statistics
import time
from collections.abc import Callable
from typing import Any

import keras

from keras_lipconv.data import ImageData
from keras_lipconv.data.batches import steps_per_epoch

# In seconds. After this long the pace is known well enough.
_ENOUGH = 2.0
# A forward pass as a share of a training step.
_FORWARD = 1 / 3


class Pace(keras.callbacks.Callback):
    """Times the first steps, and once hands `tell` the seconds that `epochs` epochs will take.

    List it after the callbacks that work at the end of an epoch.
    """

    def __init__(self, data: ImageData, batch_size: int, epochs: int, tell: Callable[[float], Any]):
        super().__init__()
        self._steps = {name: steps_per_epoch(s, batch_size) for name, s in data.splits.items()}
        self._epochs, self._tell, self._told = epochs, tell, False
        self._times: list[float] = []
        self._between: float | None = None

    def on_train_begin(self, logs: Any = None) -> None:
        self._last = time.monotonic()

    def _lap(self) -> float:
        before, self._last = self._last, time.monotonic()
        return self._last - before

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if not self._told:
            float(logs["loss"])  # It waits for the step.
            self._times.append(self._lap())
            if sum(self._times[1:]) > _ENOUGH and self._steps["train"] - batch > 10:
                self._finish()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._between = self._lap()
        if not self._times:  # Across workers no step is reported, so the whole epoch counts.
            self._times = [0.0, 0.0]
        if len(self._times) > 1:
            self._finish()

    def _finish(self) -> None:
        if self._told:
            return
        tracing, step = self._times[0], statistics.median(self._times[1:])
        between = self._between or _FORWARD * step * self._steps.get("validation", 0)
        # Certifying at the end traces the model again, and passes over every split.
        ending = 2 * tracing + _FORWARD * step * sum(self._steps.values())
        self._told = True
        self._tell(tracing + self._epochs * (step * self._steps["train"] + between) + ending)


def in_words(seconds: float) -> str:
    """Return a time as roughly as it is known."""
    if seconds < 55:
        return f"about {5 * math.ceil(seconds / 5)} s"
    minutes = seconds / 60
    return f"about {minutes:.0f} min" if minutes < 100 else f"about {minutes / 60:.1f} h"
