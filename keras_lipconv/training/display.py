"""What a run shows while it trains."""

import contextlib
import datetime
import math
import time
from collections.abc import Iterator

import keras
from tqdm import tqdm

from keras_lipconv.ops import devices
from keras_lipconv.training.fittable import Fittable
from keras_lipconv.training.forecast import Forecast
from keras_lipconv.utils import progress
from keras_lipconv.utils.aliases import Logs

_MOST_LINES = 6


def model_line(model: keras.Model) -> str:
    """Say what computes, and where."""
    return f"Model: {model.name}, {model.count_params():,} weights, on {devices.describe()}."


@contextlib.contextmanager
def showing(
    model: keras.Model, plan: Fittable, epochs: range, verbose: bool
) -> Iterator[list[keras.callbacks.Callback]]:
    """Yield the callbacks that show these epochs: as a bar on a terminal, else as a few lines."""
    if not verbose:
        yield []
        return
    progress.say(model_line(model))
    with progress.bar("Training", epochs.stop, progress.is_watched(), epochs.start) as bar:
        yield [Forecast(plan, len(epochs)), _Progress(bar, plan, epochs)]


class _Progress(keras.callbacks.Callback):
    """Moves one bar through all epochs. If that is hidden, it prints a few lines instead."""

    def __init__(self, bar: tqdm, plan: Fittable, epochs: range):
        super().__init__()
        self._bar = bar
        self._plan = plan
        self._epochs = epochs
        self._done = epochs.start
        self._start = time.monotonic()

    def on_train_batch_end(self, batch: int, logs: Logs = None) -> None:
        self._move_to(self._done + (batch + 1) / self._plan.steps_per_epoch)

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        self._done = epoch + 1
        self._move_to(self._done)
        last = self._epochs.stop
        figures = f"{self._done}/{last}: {self._plan.epoch_figures(logs or {})}"
        self._bar.set_postfix_str(f"epoch {figures}", refresh=False)
        is_due = (last - self._done) % math.ceil(last / _MOST_LINES) == 0
        if self._bar.disable and is_due:
            progress.say(f"Epoch {figures}; {self._time_left()} left")

    def _move_to(self, epochs: float) -> None:
        self._bar.update(epochs - self._bar.n)

    def _time_left(self) -> datetime.timedelta:
        each = (time.monotonic() - self._start) / (self._done - self._epochs.start)
        return datetime.timedelta(seconds=round(each * (self._epochs.stop - self._done)))
