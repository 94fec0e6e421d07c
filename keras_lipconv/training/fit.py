"""The one way in which a plan is fitted: for every model, run and trial, on any devices."""

import math
from collections.abc import Sequence

import keras
import numpy as np
from keras import ops

from keras_lipconv.data.batches import TrainingBatches
from keras_lipconv.training import room
from keras_lipconv.training.across_workers import fit_across_workers
from keras_lipconv.training.distribution import ONE_DEVICE, Runtime
from keras_lipconv.training.fittable import Fittable
from keras_lipconv.utils.aliases import Logs


class DivergedError(ValueError):
    """The loss or the weights became NaN or infinite."""


def fit(
    model: keras.Model,
    plan: Fittable,
    epochs: range,
    callbacks: Sequence[keras.callbacks.Callback] = (),
    runtime: Runtime = ONE_DEVICE,
    steps: int | None = None,
) -> keras.callbacks.History:
    """Train a model from `plan.build` for these of the plan's epochs.

    The `callbacks` find the validation figures in their logs, and never see an epoch that diverged.
    With `steps`, an epoch has that many batches, and not the plan's.
    """
    room.require_memory(model, plan.batch_size // runtime.workers)
    batches = plan.batches(model, steps)
    history = keras.callbacks.History()
    every_callback = [StopOnDivergence(), *plan.validation(), *callbacks, history]
    _make_metrics(model, batches, runtime)
    if runtime.workers > 1:
        listed = keras.callbacks.CallbackList(every_callback, model=model, epochs=epochs.stop)
        fit_across_workers(model, runtime, batches, epochs, listed)
    else:
        model.fit(**batches.fit_arguments(epochs), callbacks=every_callback, verbose=0)
    return history


def _make_metrics(model: keras.Model, batches: TrainingBatches, runtime: Runtime) -> None:
    """Make the metrics' variables now. A step that made them would be traced twice, or fail."""
    if runtime.strategy and runtime.workers == 1:  # There `Model.fit` does it.
        return
    with runtime.scope():
        targets = ops.convert_to_tensor(batches.example_labels())
        outputs = ops.zeros([size or 1 for size in model.output_shape])
        if runtime.workers > 1:
            model.compute_loss(y=targets, y_pred=outputs)
        model.compute_metrics(None, targets, outputs)


class StopOnDivergence(keras.callbacks.Callback):
    """Raises before a NaN can reach a checkpoint."""

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        self._epoch = epoch + 1

    def on_train_batch_end(self, batch: int, logs: Logs = None) -> None:
        self._check_loss(logs)

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        self._check_loss(logs)
        for weight in self.model.trainable_weights:
            if not np.isfinite(ops.convert_to_numpy(weight)).all():
                self._stop(f"{weight.path} holds NaN or infinite values")

    def _check_loss(self, logs: Logs) -> None:
        if logs and not math.isfinite(logs["loss"]):
            self._stop(f"the loss is {float(logs['loss'])}")

    def _stop(self, symptom: str) -> None:
        raise DivergedError(
            f"Training diverged in epoch {self._epoch}: {symptom}. Try a lower learning rate."
        )
