"""Validating a trial after some of its epochs. On a small set that takes longer than an epoch."""

import dataclasses
import math
from collections.abc import Sequence

import keras

from keras_lipconv.training.plan import Plan
from keras_lipconv.utils.aliases import Logs

_MOST_VALIDATIONS = 10


def validated_epochs(epochs: range, is_short: bool) -> range:
    """Return the last of a trial's epochs, and unless it only screens, up to nine before it."""
    if is_short:
        return epochs[-1:]
    return epochs[:: -math.ceil(len(epochs) / _MOST_VALIDATIONS)]


class Unvalidated(Plan):
    """A plan that leaves its validation to the caller of `fit`."""

    @classmethod
    def like(cls, plan: Plan) -> "Unvalidated":
        """Return it with the fields of a plan."""
        return cls(**{field.name: getattr(plan, field.name) for field in dataclasses.fields(plan)})

    def validation(self) -> list[keras.callbacks.Callback]:
        return []


class Spaced(keras.callbacks.Callback):
    """Lets the callbacks of a validation see the end of these epochs only."""

    def __init__(self, callbacks: Sequence[keras.callbacks.Callback], epochs: range):
        super().__init__()
        self._callbacks = callbacks
        self._epochs = epochs

    def on_train_begin(self, logs: Logs = None) -> None:
        for callback in self._callbacks:
            callback.set_model(self.model)
            callback.set_params(self.params)
            callback.on_train_begin(logs)

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        for callback in self._callbacks:
            callback.on_epoch_begin(epoch, logs)

    def on_train_batch_end(self, batch: int, logs: Logs = None) -> None:
        for callback in self._callbacks:
            callback.on_train_batch_end(batch, logs)

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        if epoch in self._epochs:
            for callback in self._callbacks:
                callback.on_epoch_end(epoch, logs)
