"""Callbacks that compute the model's bound while it trains."""

import contextlib
import copy
import functools
from collections.abc import Iterator, Sequence
from typing import Self

import keras
import numpy as np
from keras import ops

from keras_lipconv.certification import Certificate
from keras_lipconv.certification.answers import TaskName
from keras_lipconv.certification.certificates import sharing
from keras_lipconv.certification.samples import Labels, Samples
from keras_lipconv.metrics.tracking import Tracked, Tracker
from keras_lipconv.ops.tensors import to_float64
from keras_lipconv.utils import arguments, running
from keras_lipconv.utils.aliases import Logs, Tensor

__all__ = ["Certify", "TrackBound"]


class _Shareable(keras.callbacks.Callback):
    """A tuner deep-copies callbacks for each trial. The copies of these share data and metrics."""

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        return copy.copy(self)


class Certify(_Shareable):
    """Runs `certify` after each epoch and adds the result to the logs.

    The keys are `val_accuracy`, `val_certified_accuracy`, `val_mean_radius` and
    `lipschitz_bound`. List this callback before any that monitors them, and give that one
    `mode="max"`. If the optimiser has `use_ema=True`, they are about the averaged weights, which
    `fit` leaves in the model at the end.

    Args:
        x: Validation samples, or a `tf.data.Dataset` of (x, y). Without them, it takes the
            `validation_data` or `validation_split` of `fit`.
        y: Their labels.
        epsilon: The L2 radius, in the units of the model's input.
        prefix: What the first three keys start with.
        threshold: As in `certify`, like `task`.

    Example:
        >>> import numpy as np
        >>> model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(2)])
        >>> model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
        >>> x, y = np.eye(4), np.array([0, 1, 0, 1])
        >>> sorted(model.fit(x, y, callbacks=[Certify(x, y)], verbose=0).history)
        ['lipschitz_bound', 'loss', 'val_accuracy', 'val_certified_accuracy', 'val_mean_radius']
    """

    def __init__(
        self,
        x: Samples = None,
        y: Labels = None,
        *,
        epsilon: float = 36 / 255,
        prefix: str = "val_",
        threshold: float | None = None,
        task: TaskName | None = None,
    ):
        super().__init__()
        self.epsilon = arguments.number("epsilon", epsilon)
        self.prefix = prefix
        self.threshold = threshold
        self.task = task
        self._data = (x, y)
        self._takes_data_of_fit = x is None
        self._averages = False
        self._trained: list[Tensor] = []

    def on_train_begin(self, logs: Logs = None) -> None:
        optimizer = getattr(self.model.optimizer, "inner_optimizer", self.model.optimizer)
        parts = getattr(optimizer, "optimizers", [optimizer])
        self._averages = any(getattr(part, "use_ema", False) for part in parts)
        if self._takes_data_of_fit:
            self._data = (None, None)

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        sharing.forget()

    def on_test_begin(self, logs: Logs = None) -> None:
        if not self._takes_data_of_fit:
            return
        x, y, steps, *_ = running.evaluation_of(self.model)
        if isinstance(x, Iterator):  # It cannot be read a second time.
            return
        if steps and hasattr(x, "element_spec"):
            x = x.take(steps)
        self._data = (x, y)

    def on_train_batch_end(self, batch: int, logs: Logs = None) -> None:
        if self._averages:
            self._trained = [ops.copy(weight.value) for weight in self.model.trainable_weights]

    @contextlib.contextmanager
    def _final_weights(self) -> Iterator[None]:
        """Put the weights in the model that `fit` would leave if it ended now."""
        if not self._trained:
            yield
            return
        weights = self.model.trainable_weights
        present = [ops.copy(weight.value) for weight in weights]
        self.model.optimizer.finalize_variable_values(weights)
        # `SwapEMAWeights` may have exchanged the two already. The averages are the others.
        if _distance(weights, self._trained) < _distance(present, self._trained):
            _assign(weights, present)
        try:
            yield
        finally:
            _assign(weights, present)

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        x, y = self._data
        if x is None:
            raise ValueError(
                "`Certify()` needs `fit` to validate in the first epoch, on arrays or a data set. "
                "Pass `validation_data` or `validation_split`, or give the data to `Certify`."
            )
        with self._final_weights():
            certificate = self._certificate(x, y)
        if logs is None:
            return
        logs.setdefault(f"{self.prefix}accuracy", certificate.accuracy)
        logs[f"{self.prefix}certified_accuracy"] = certificate.certified_accuracy(self.epsilon)
        logs[f"{self.prefix}mean_radius"] = float(certificate.radii.mean())
        logs["lipschitz_bound"] = certificate.lipschitz_bound

    def _certificate(self, x: Samples, y: Labels) -> Certificate:
        certifier = sharing.certifier(self.model, self.threshold, self.task)
        certify = functools.partial(certifier.up_to, -1, x, y)
        if not hasattr(x, "in_source_units"):  # It is no split from `keras_lipconv.data`.
            return certify()
        return x.in_source_units(sharing.once(certifier, x, certify))


def _assign(weights: list[keras.Variable], values: list[Tensor]) -> None:
    for weight, value in zip(weights, values, strict=True):
        weight.assign(value)


def _distance(first: list[Tensor], second: list[Tensor]) -> float:
    pairs = zip(first, second, strict=True)
    return sum(np.abs(to_float64(one) - to_float64(other)).sum() for one, other in pairs)


class TrackBound(_Shareable, Tracker):
    """Gives the metrics of `keras_lipconv.metrics` the bound of the present weights.

    It computes the bound at each evaluation's first batch, so validation figures are true of the
    weights that they were taken on, whatever other callbacks swap in. For a classifier it then
    certifies the evaluation's data, which costs one more pass over them. Training figures are NaN,
    since the weights change at every step.

    Args:
        metrics: Metric objects to serve besides those that were passed to `compile`, which it
            finds by itself.

    Example:
        >>> import numpy as np
        >>> from keras_lipconv.metrics import MeanRadius
        >>> model = keras.Sequential([keras.Input((2,)), keras.layers.Rescaling(9.0)])
        >>> model.compile(loss="mse", metrics=[MeanRadius()])
        >>> callbacks = [TrackBound()]
        >>> round(model.evaluate(np.eye(2), np.eye(2), callbacks=callbacks, verbose=0)[1], 4)
        0.7071
    """

    def __init__(self, metrics: Sequence[keras.Metric | str] | None = None):
        given = [metric for metric in metrics or () if isinstance(metric, Tracked)]
        if metrics is not None and not given:
            raise arguments.invalid("metrics", "a list with a metric of this library", metrics)
        super().__init__(given)

    def served(self) -> list[Tracked]:
        """Return the metrics that get the bound."""
        metrics = super().served()
        if not metrics:
            raise ValueError("TrackBound needs a model compiled with a metric of this library.")
        return metrics
