"""Callbacks that compute the model's bound while it trains."""

import contextlib
import copy
from collections.abc import Iterator, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops, tree

from keras_lipconv.certification import certify
from keras_lipconv.certification.head import last_activation
from keras_lipconv.certification.walk import Walk
from keras_lipconv.graph.inference import freeze
from keras_lipconv.metrics import RadiusMetric
from keras_lipconv.ops.tensors import to_float64
from keras_lipconv.utils import arguments

__all__ = ["Certify", "TrackBound"]


class _Shareable(keras.callbacks.Callback):
    """A tuner deep-copies callbacks for each trial. The copies of these share data and metrics."""

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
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
        threshold: As in `certify`.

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
        x: Any = None,
        y: Any = None,
        *,
        epsilon: float = 36 / 255,
        prefix: str = "val_",
        threshold: float | None = None,
    ):
        super().__init__()
        self._data, self._uses_fits = (x, y), x is None
        self.epsilon = arguments.number("epsilon", epsilon)
        self.prefix, self.threshold = prefix, threshold
        self._averages = False
        self._trained: list[Any] = []

    def on_train_begin(self, logs: Any = None) -> None:
        optimizer = getattr(self.model.optimizer, "inner_optimizer", self.model.optimizer)
        parts = getattr(optimizer, "optimizers", [optimizer])
        self._averages = any(getattr(part, "use_ema", False) for part in parts)
        if self._uses_fits:
            self._data = None, None
            self._listen()

    def _listen(self) -> None:
        """Keras shows callbacks no data, so take them from `fit`'s first call of `evaluate`."""
        model, evaluate = self.model, self.model.evaluate

        def once(x: Any = None, y: Any = None, **options: Any) -> Any:
            model.__dict__.pop("evaluate", None)
            steps = options.get("steps")
            self._data = x.take(steps) if steps and hasattr(x, "element_spec") else x, y
            return evaluate(x=x, y=y, **options)

        model.__dict__["evaluate"] = once

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if self._averages:
            self._trained = [ops.copy(weight.value) for weight in self.model.trainable_weights]

    @contextlib.contextmanager
    def _final_weights(self) -> Iterator[None]:
        """Put the weights in the model that `fit` would leave if it ended now."""
        weights = self.model.trainable_weights if self._trained else []
        present = [ops.copy(weight.value) for weight in weights]

        def put_back() -> None:
            for weight, value in zip(weights, present, strict=True):
                weight.assign(value)

        def distance(values: list[Any]) -> float:
            pairs = zip(values, self._trained, strict=True)
            return sum(np.abs(to_float64(a) - to_float64(b)).sum() for a, b in pairs)

        if weights:
            self.model.optimizer.finalize_variable_values(weights)
            # `SwapEMAWeights` may have exchanged the two already. The averages are the others.
            if distance(weights) < distance(present):
                put_back()
        try:
            yield
        finally:
            put_back()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if self._data[0] is None or (self._uses_fits and isinstance(self._data[0], Iterator)):
            self.model.__dict__.pop("evaluate", None)
            raise ValueError(
                "`Certify()` needs `fit` to validate in the first epoch, on arrays or a data set. "
                "Pass `validation_data` or `validation_split`, or give the data to `Certify`."
            )
        with self._final_weights():
            certificate = certify(self.model, *self._data, threshold=self.threshold)
        logs.setdefault(f"{self.prefix}accuracy", certificate.accuracy)
        logs[f"{self.prefix}certified_accuracy"] = certificate.certified_accuracy(self.epsilon)
        logs[f"{self.prefix}mean_radius"] = float(certificate.radii.mean())
        logs["lipschitz_bound"] = certificate.lipschitz_bound


class TrackBound(_Shareable):
    """Gives the metrics of `keras_lipconv.metrics` the bound of the present weights.

    It computes the bound at each evaluation's first batch, so validation figures are true of the
    weights that they were taken on, whatever other callbacks swap in. A training figure is a
    running estimate over changing weights, with the bound from the epoch's start. At the end it
    takes the bound away, so none goes stale.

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

    def __init__(self, metrics: Sequence[Any] | None = None):
        super().__init__()
        self._given = [metric for metric in metrics or () if isinstance(metric, RadiusMetric)]
        if metrics is not None and not self._given:
            raise arguments.invalid("metrics", "a list with a metric of this library", metrics)
        self._due = False

    def _set(self, bound: float | None) -> None:
        # Keras lists compiled metrics only after the first batch, but holds them from the start.
        held = tree.flatten([[m, *vars(m).values()] for m in self.model.metrics])
        metrics = [metric for metric in [*self._given, *held] if isinstance(metric, RadiusMetric)]
        if not metrics:
            raise ValueError("TrackBound needs a model compiled with a metric of this library.")
        for metric in metrics:
            metric.set_bound(bound)

    def _measure(self) -> None:
        # Not before the first batch: until then, another callback may still change the weights.
        if self._due:
            frozen = freeze(self.model, strict=True)
            if frozen.outputs[0].shape[1:] == (1,) and (layer := last_activation(frozen)):
                raise ValueError(
                    f"The metrics read one output as a logit, but it comes from {layer.name!r}. "
                    "Let the model return the logit, or use the `Certify` callback."
                )
            self._set(Walk(frozen).bound)
            self._due = False

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._due = True

    def on_test_begin(self, logs: Any = None) -> None:
        self._due = True

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        self._measure()

    def on_test_batch_begin(self, batch: int, logs: Any = None) -> None:
        self._measure()

    def on_test_end(self, logs: Any = None) -> None:
        self._set(None)

    def on_train_end(self, logs: Any = None) -> None:
        self._set(None)
