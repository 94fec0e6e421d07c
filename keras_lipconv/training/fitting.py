"""`fit` on a data set's training split, with validation and a stop on divergence."""

import datetime
import math
import time
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_lipconv import tasks
from keras_lipconv.callbacks import Certify
from keras_lipconv.data import ImageData
from keras_lipconv.data.batches import TrainingBatches
from keras_lipconv.models import catalogue
from keras_lipconv.ops import devices
from keras_lipconv.training import pace, room
from keras_lipconv.training.config import TrainConfig
from keras_lipconv.training.distribution import Runtime, fit_across_workers
from keras_lipconv.utils import progress

_LINES = 6
_REHEARSED = 4


class DivergedError(ValueError):
    """The loss or the weights became NaN or infinite."""


def fit(
    model: keras.Model,
    config: TrainConfig,
    data: ImageData,
    epochs: range,
    callbacks: Sequence[keras.callbacks.Callback] = (),
    runtime: Runtime | None = None,
    verbose: int = 0,
) -> None:
    """Train a compiled model for these epochs of a resolved configuration.

    `verbose` is 1 for a bar, 2 for a few lines, or 0.
    """
    assert config.batch_size and config.augment, "Resolve the configuration first."
    batches = TrainingBatches(data.train, config.batch_size, config.seed, config.augment)
    room.require_memory(model, config.batch_size // (runtime.workers if runtime else 1))
    with progress.bar("Training", epochs.stop, verbose == 1, epochs.start) as bar:
        hooks = [StopOnDivergence(), *_validation(data)]
        hooks += callbacks
        if verbose:
            progress.say(model_line(model))
            hooks.append(pace.Pace(data, config.batch_size, len(epochs), say_time))
        hooks.append(_Progress(bar, epochs, batches.steps, lines=verbose == 2))
        if runtime and runtime.workers > 1:
            listed = keras.callbacks.CallbackList(hooks, model=model, epochs=epochs.stop)
            fit_across_workers(model, runtime, batches, epochs, listed)
        else:
            if config.family is not catalogue.OWN and not (runtime and runtime.strategy):
                # A step that creates the metrics' variables would be traced twice.
                model.compute_metrics(
                    None, ops.zeros(1, "int32"), ops.zeros((1, model.output_shape[-1]))
                )
            model.fit(**batches.fit_arguments(epochs), callbacks=hooks, verbose=0)


def rehearse(model: keras.Model, config: TrainConfig, data: ImageData) -> float:
    """Return the seconds that `fit` would take, from a few steps whose updates are undone."""
    assert config.batch_size and config.augment and config.epochs
    batches = TrainingBatches(data.train, config.batch_size, config.seed, config.augment)
    room.require_memory(model, config.batch_size)
    found: list[float] = []
    before = model.get_weights()  # The steps may diverge, which is for a real run to report.
    hooks = [keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: model.set_weights(before))]
    hooks += _validation(data)
    hooks.append(pace.Pace(data, config.batch_size, config.epochs, found.append))
    few = {"epochs": 1, "steps_per_epoch": _REHEARSED}
    model.fit(**batches.fit_arguments(range(_REHEARSED)) | few, callbacks=hooks, verbose=0)
    return found[0]


def _validation(data: ImageData) -> list[keras.callbacks.Callback]:
    if not data.validation:
        return []
    epsilon = min(tasks.find().default_epsilons(data).values())
    return [Certify(data.validation, epsilon=epsilon, task="classification")]


def model_line(model: keras.Model) -> str:
    """Say what computes, and where."""
    return f"Model: {model.name}, {model.count_params():,} weights, on {devices.describe()}."


def say_time(seconds: float) -> None:
    """Print how long a job will take."""
    progress.say(f"Expected time: {pace.in_words(seconds)}.")


class _Progress(keras.callbacks.Callback):
    """Moves one bar through all epochs, or prints at most `_LINES` lines."""

    def __init__(self, bar: Any, epochs: range, steps: int, lines: bool):
        super().__init__()
        self._bar, self._epochs, self._steps, self._lines = bar, epochs, steps, lines
        self._epoch, self._start = epochs.start, time.monotonic()

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._bar.update(self._epoch + (batch + 1) / self._steps - self._bar.n)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.on_train_batch_end(self._steps - 1)
        self._epoch, last = epoch + 1, self._epochs.stop
        figures = f"loss {logs['loss']:.3g}, accuracy {logs.get('accuracy', math.nan):.1%}"
        if "val_certified_accuracy" in logs:
            figures += f", validation {logs['val_accuracy']:.1%}"
            figures += f" ({logs['val_certified_accuracy']:.1%} certified)"
        self._bar.set_postfix_str(f"epoch {self._epoch}/{last}: {figures}", refresh=False)
        if self._lines and (last - self._epoch) % math.ceil(last / _LINES) == 0:
            each = (time.monotonic() - self._start) / (self._epoch - self._epochs.start)
            left = datetime.timedelta(seconds=round(each * (last - self._epoch)))
            progress.say(f"Epoch {self._epoch}/{last}: {figures}; {left} left")


class StopOnDivergence(keras.callbacks.Callback):
    """Raises before a NaN can reach a checkpoint."""

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._epoch = epoch + 1

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if not math.isfinite(logs["loss"]):
            self._stop(f"the loss is {float(logs['loss'])}")

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.on_train_batch_end(0, logs)
        for weight in self.model.trainable_weights:
            if not np.isfinite(ops.convert_to_numpy(weight)).all():
                self._stop(f"{weight.path} holds NaN or infinite values")

    def _stop(self, symptom: str) -> None:
        raise DivergedError(
            f"Training diverged in epoch {self._epoch}: {symptom}. Try a lower learning rate."
        )
