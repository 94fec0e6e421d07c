"""Callbacks that compute the model's bound while it trains."""

from collections.abc import Sequence
from typing import Any

import keras

from keras_lipconv import arguments
from keras_lipconv.certification import certify, lipschitz_bound
from keras_lipconv.metrics import RadiusMetric

__all__ = ["Certify", "TrackBound"]


class Certify(keras.callbacks.Callback):
    """Runs `certify` after each epoch and adds the result to the logs.

    The keys are `val_accuracy`, `val_certified_accuracy`, `val_mean_radius` and
    `lipschitz_bound`. List this callback before any that monitors them, and give that one
    `mode="max"`.

    Args:
        x: Validation samples, or a `tf.data.Dataset` of (x, y).
        y: Their labels.
        epsilon: The L2 radius, in the units of the model's input.
        prefix: What the first three keys start with.

    Example:
        >>> import numpy as np
        >>> model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(2)])
        >>> model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
        >>> x, y = np.eye(4), np.array([0, 1, 0, 1])
        >>> sorted(model.fit(x, y, callbacks=[Certify(x, y)], verbose=0).history)
        ['lipschitz_bound', 'loss', 'val_accuracy', 'val_certified_accuracy', 'val_mean_radius']
    """

    def __init__(self, x: Any, y: Any = None, *, epsilon: float = 36 / 255, prefix: str = "val_"):
        super().__init__()
        self._data = x, y
        self.epsilon = arguments.number("epsilon", epsilon)
        self.prefix = prefix

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        certificate = certify(self.model, *self._data)
        logs.setdefault(f"{self.prefix}accuracy", certificate.accuracy)
        logs[f"{self.prefix}certified_accuracy"] = certificate.certified_accuracy(self.epsilon)
        logs[f"{self.prefix}mean_radius"] = float(certificate.radii.mean())
        logs["lipschitz_bound"] = certificate.lipschitz_bound


class TrackBound(keras.callbacks.Callback):
    """Gives the metrics of `keras_lipconv.metrics` the bound of the present weights.

    It computes the bound before each evaluation, so validation figures are true of the weights
    that they were taken on. A training figure is a running estimate over changing weights, with
    the bound from the epoch's start. At the end it takes the bound away, so none goes stale.

    Args:
        metrics: The metric objects that were passed to `compile`.

    Example:
        >>> import numpy as np
        >>> from keras_lipconv.metrics import MeanRadius
        >>> model = keras.Sequential([keras.Input((2,)), keras.layers.Rescaling(9.0)])
        >>> metrics = [MeanRadius()]
        >>> model.compile(loss="mse", metrics=metrics)
        >>> callbacks = [TrackBound(metrics)]
        >>> round(model.evaluate(np.eye(2), np.eye(2), callbacks=callbacks, verbose=0)[1], 4)
        0.7071
    """

    def __init__(self, metrics: Sequence[Any]):
        super().__init__()
        self._metrics = [metric for metric in metrics if isinstance(metric, RadiusMetric)]
        if not self._metrics:
            raise arguments.invalid("metrics", "a list with a metric of this library", metrics)

    def _set(self, bound: float | None) -> None:
        for metric in self._metrics:
            metric.set_bound(bound)

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._set(lipschitz_bound(self.model))

    def on_test_begin(self, logs: Any = None) -> None:
        self._set(lipschitz_bound(self.model))

    def on_test_end(self, logs: Any = None) -> None:
        self._set(None)

    def on_train_end(self, logs: Any = None) -> None:
        self._set(None)
