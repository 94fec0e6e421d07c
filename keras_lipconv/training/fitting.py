"""`fit` on a data set's training split, with validation and a stop on divergence."""

import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from keras_lipconv.callbacks import Certify
from keras_lipconv.data import ImageData
from keras_lipconv.data.batching import TrainingBatches
from keras_lipconv.training.config import TrainConfig
from keras_lipconv.training.distribution import Runtime, fit_across_workers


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
    """Train a compiled model for these epochs of a resolved configuration."""
    assert config.batch_size and config.augment, "Resolve the configuration first."
    batches = TrainingBatches(data.train, config.batch_size, config.seed, config.augment)
    hooks = [
        StopOnDivergence(),
        *([Certify(data.validation)] if data.validation else []),
        *callbacks,
    ]
    if runtime and runtime.workers > 1:
        options = {"verbose": min(verbose, 1) * 2, "epochs": epochs.stop, "steps": batches.steps}
        listed = keras.callbacks.CallbackList(
            hooks, add_progbar=verbose > 0, model=model, **options
        )
        fit_across_workers(model, runtime, batches, epochs, listed)
    else:
        model.fit(**batches.fit_arguments(epochs), callbacks=hooks, verbose=verbose)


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
            if not np.isfinite(keras.ops.convert_to_numpy(weight)).all():
                self._stop(f"{weight.path} holds NaN or infinite values")

    def _stop(self, symptom: str) -> None:
        raise DivergedError(
            f"Training diverged in epoch {self._epoch}: {symptom}. Try a lower learning rate."
        )
