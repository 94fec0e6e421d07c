"""Gives the metrics a reading for the length of one evaluation, and no longer."""

import functools
import inspect
import weakref
from collections.abc import Sequence

import keras
import numpy as np
from keras import tree

from keras_lipconv.certification.answers import TaskName
from keras_lipconv.metrics import certifying, measuring
from keras_lipconv.metrics.certifying import Certified
from keras_lipconv.metrics.margins import UNKNOWN, Reading
from keras_lipconv.utils import running
from keras_lipconv.utils.aliases import Logs


class Tracked(keras.metrics.Mean):
    """A metric with variables that are unknown unless a `Tracker` has set them.

    Attributes:
        reading: How to get radii from the outputs.
        figures: The result for the whole evaluation, without and with its sample weights. Where
            it is known, it takes the place of those radii.
    """

    def __init__(self, threshold: float | None, task: TaskName | None, **kwargs: str | None):
        super().__init__(**kwargs)
        self.threshold = threshold
        self.task = task
        self.reading = self.add_variable(
            (4,), "zeros", "float32", aggregation="only_first_replica", name="reading"
        )
        self.figures = self.add_variable(
            (2,), "zeros", "float32", aggregation="only_first_replica", name="figures"
        )
        self.use(UNKNOWN)

    def use(self, reading: Reading) -> None:
        """Use this reading for the batches to come."""
        self.reading.assign(reading.encode())
        self.figures.assign(np.full(2, np.nan, "float32"))

    def use_radii(self, certified: Certified) -> None:
        """Report the result of these radii for the batches to come, which hold their samples."""
        self.use(UNKNOWN)
        figures = [self._figure(certified, is_weighted) for is_weighted in (False, True)]
        self.figures.assign(np.array(figures, "float32"))

    def _figure(self, certified: Certified, is_weighted: bool) -> float:
        raise NotImplementedError


def compiled_metrics(model: keras.Model) -> list[Tracked]:
    """Return the metrics of this library that were passed to `compile`."""
    # Keras lists compiled metrics only after the first batch, but holds them from the start.
    held = tree.flatten([[metric, *vars(metric).values()] for metric in model.metrics])
    return [metric for metric in held if isinstance(metric, Tracked)]


class Tracker(keras.callbacks.Callback):
    """Measures the model at an evaluation's first batch, and takes the reading away at its end."""

    def __init__(self, metrics: Sequence[Tracked] = ()):
        super().__init__()
        self._given = list(metrics)
        self._is_due = False

    def served(self) -> list[Tracked]:
        """Return the given metrics and the compiled ones, each once."""
        metrics = [*self._given, *compiled_metrics(self.model)]
        return list({id(metric): metric for metric in metrics}.values())

    def forget(self) -> None:
        """Take the reading away."""
        for metric in self.served():
            metric.use(UNKNOWN)

    def on_test_begin(self, logs: Logs = None) -> None:
        self._is_due = True

    def on_test_batch_begin(self, batch: int, logs: Logs = None) -> None:
        # Not before the first batch: until then, another callback may still change the weights.
        if not self._is_due:
            return
        self._is_due = False
        data = running.evaluation_of(self.model)
        frozen = measuring.frozen_for(self.model, data.x)

        @functools.cache
        def reading(threshold: float | None, task: TaskName | None) -> Reading:
            return measuring.read(self.model, frozen, threshold, task, data.y)

        @functools.cache
        def certified(threshold: float | None, task: TaskName | None) -> Certified:
            return certifying.certified(self.model, frozen[0], threshold, task, data)

        # Only a compiled metric is sure to be given the outputs for those very data.
        compiled = set(map(id, compiled_metrics(self.model)))
        can_certify = certifying.is_possible(self.model, frozen, data)
        for metric in self.served():
            if can_certify and id(metric) in compiled:
                metric.use_radii(certified(metric.threshold, metric.task))
            else:
                metric.use(reading(metric.threshold, metric.task))

    def on_test_end(self, logs: Logs = None) -> None:
        self.forget()

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        self.forget()  # An evaluation may have been interrupted.


_FOLLOWED: weakref.WeakSet[keras.Model] = weakref.WeakSet()


def follow(model: keras.Model) -> None:
    """Add a `Tracker` to each `evaluate` of this model, since Keras tells a metric of none."""
    if model in _FOLLOWED:
        return
    _FOLLOWED.add(model)
    evaluate = model.evaluate

    @functools.wraps(evaluate)
    def tracked(*args: object, **kwargs: object) -> object:
        if not compiled_metrics(model):
            return evaluate(*args, **kwargs)
        tracker = Tracker()
        tracker.set_model(model)
        call = inspect.signature(evaluate).bind(*args, **kwargs)
        call.arguments["callbacks"] = _beside(call.arguments.get("callbacks"), tracker)
        try:
            return evaluate(*call.args, **call.kwargs)
        finally:
            tracker.forget()

    vars(model)["evaluate"] = tracked


def _beside(
    callbacks: keras.callbacks.CallbackList | list[keras.callbacks.Callback] | None,
    tracker: Tracker,
) -> keras.callbacks.CallbackList | list[keras.callbacks.Callback]:
    if isinstance(callbacks, keras.callbacks.CallbackList):  # That of `fit`, which is set up.
        return keras.callbacks.CallbackList([callbacks, tracker])
    return [*tree.flatten(callbacks or []), tracker]
