"""Means over each sample's radius."""

import math

import keras
from keras import ops

from keras_lipconv.certification.answers import TASKS, Answer, TaskName
from keras_lipconv.certification.bounds import MeasuredBound
from keras_lipconv.certification.certificates.reuse import Fingerprint
from keras_lipconv.graph.inference import freeze
from keras_lipconv.metrics import margins, measuring, tracking
from keras_lipconv.metrics.certifying import Certified
from keras_lipconv.metrics.margins import Reading
from keras_lipconv.ops.labels import Labels, read_labels
from keras_lipconv.ops.tensors import to_float64
from keras_lipconv.utils import arguments, running
from keras_lipconv.utils.aliases import Config, Tensor


class RadiusMetric(tracking.Tracked):
    """The mean of some function of each sample's radius."""

    def __init__(
        self,
        lipschitz_bound: float | None,
        threshold: float | None,
        task: TaskName | None,
        ignore_class: int | None,
        **kwargs: str | None,
    ):
        if task is not None:
            arguments.choice("task", task, TASKS)
        super().__init__(threshold, task, **kwargs)
        self.ignore_class = ignore_class
        self._direction = "up"  # Lets EarlyStopping and ModelCheckpoint work out their mode.
        self.set_bound(lipschitz_bound)

    def set_bound(self, lipschitz_bound: float | None) -> None:
        """Replace the `lipschitz_bound` that the metric was made with."""
        if lipschitz_bound is not None and not lipschitz_bound >= 0:
            raise arguments.invalid("lipschitz_bound", "at least 0", lipschitz_bound)
        self._given = _GivenBound(lipschitz_bound, self.threshold, self.task)
        if self._given.model is not None:
            tracking.follow(self._given.model)

    def _score(self, radii: Tensor) -> Tensor:
        raise NotImplementedError

    def update_state(self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor = None) -> None:
        y_true = ops.convert_to_tensor(y_true)
        y_pred = ops.convert_to_tensor(y_pred)
        reading = self.reading
        # A compiled step runs on and on, and a number in it would not follow the weights.
        if not running.is_traced(y_pred) and not running.is_inside_a_model():
            reading = self._given.reading(y_true, y_pred.shape[-1]).encode()
        labels = self._labels(y_true, y_pred, sample_weight)
        radii = margins.radii(labels.targets, y_pred, ops.convert_to_tensor(reading))
        scores = self._scores(radii, labels)
        figure = ops.convert_to_tensor(self.figures)[int(sample_weight is not None)]
        scores = ops.where(ops.isnan(figure), scores, figure)
        super().update_state(ops.ravel(scores), ops.ravel(labels.weights))

    def _figure(self, certified: Certified, is_weighted: bool) -> float:
        total = 0.0
        count = 0.0
        for part in certified.parts():
            y_true = ops.convert_to_tensor(part.labels)
            y_pred = ops.convert_to_tensor(part.signs())
            labels = self._labels(y_true, y_pred, part.weights if is_weighted else None)
            weights = to_float64(labels.weights)
            total += weights @ to_float64(self._scores(part.radii_for(labels.targets), labels))
            count += weights.sum()
        return float(total / count) if count else 0.0

    def _labels(self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor) -> Labels:
        # Only the reading knows the task, so a row of zeros is taken for void only if asked to.
        empty_rows_count = self.ignore_class is None or self.task == "multilabel"
        weights = _weights_for(y_pred, sample_weight)
        return read_labels(y_true, y_pred, weights, self.ignore_class, empty_rows_count)

    def _scores(self, radii: Tensor, labels: Labels) -> Tensor:
        scores = ops.where(ops.isnan(radii), math.nan, self._score(radii))
        scores = ops.where(labels.weights == 0, 0.0, scores)
        return ops.where(labels.any_wrong, math.nan, scores)

    def get_config(self) -> Config:
        return {
            **super().get_config(),
            "threshold": self.threshold,
            "task": self.task,
            "ignore_class": self.ignore_class,
        }


def _weights_for(y_pred: Tensor, sample_weight: Tensor) -> Tensor:
    """Return a weight for each row of outputs, which may be a pixel's."""
    ones = ops.ones_like(y_pred[..., 0], "float32")
    if sample_weight is None:
        return ones
    weights = ops.cast(sample_weight, "float32")
    if len(weights.shape) > len(ones.shape):
        weights = weights[..., 0]
    while len(weights.shape) < len(ones.shape):
        weights = weights[..., None]
    return ones * weights


class _GivenBound:
    """The reading for outputs that the user hands to a metric themselves."""

    def __init__(self, bound: float | None, threshold: float | None, task: TaskName | None):
        self._bound = bound
        self._threshold = threshold
        self._task = task
        self._measured: tuple[Fingerprint, Reading] | None = None

    @property
    def model(self) -> keras.Model | None:
        """The model that the bound was measured on, if that is known."""
        if isinstance(self._bound, MeasuredBound):
            return self._bound.model()
        return None

    def reading(self, labels: Tensor, outputs: int) -> Reading:
        """Return that of the model's present weights, or for a plain number that of logits."""
        if self._bound is None:
            return margins.UNKNOWN
        model = self.model
        if model is None or not isinstance(self._bound, MeasuredBound):
            multilabel = self._task == "multilabel"
            return Reading(self._bound, Answer.checked(outputs, None, self._threshold, multilabel))
        now = Fingerprint(model)
        if self._measured is None or not now.matches(self._measured[0]):
            frozen = freeze(model, self._bound.input_shape, strict=True)
            reading = measuring.read(model, [frozen], self._threshold, self._task, labels)
            self._measured = (now, reading)
        return self._measured[1]


@keras.saving.register_keras_serializable("keras_lipconv")
class CertifiedAccuracy(RadiusMetric):
    """The fraction of samples that are correct with a radius above `epsilon`.

    Args:
        epsilon: The L2 radius, in the units of the model's input.
        lipschitz_bound: The result of `lipschitz_bound(model)`, which ties the metric to that
            model, or `None` if you use `TrackBound`. It is not saved with the model. A plain number
            counts only when you call the metric yourself, on logits.
        threshold: As in `certify`, like `task`.
        ignore_class: A label whose samples or pixels do not count, such as 255.

    Example:
        >>> import numpy as np
        >>> metric = CertifiedAccuracy(0.5, lipschitz_bound=1.0)
        >>> float(metric(np.array([0, 0]), np.array([[1.0, 0.0], [0.5, 0.0]])))
        0.5
    """

    def __init__(
        self,
        epsilon: float = 36 / 255,
        lipschitz_bound: float | None = None,
        name: str = "certified_accuracy",
        dtype: str | None = None,
        *,
        threshold: float | None = None,
        task: TaskName | None = None,
        ignore_class: int | None = None,
    ):
        super().__init__(lipschitz_bound, threshold, task, ignore_class, name=name, dtype=dtype)
        self.epsilon = arguments.number("epsilon", epsilon)

    def _score(self, radii: Tensor) -> Tensor:
        return ops.cast(radii > self.epsilon, radii.dtype)

    def get_config(self) -> Config:
        return {**super().get_config(), "epsilon": self.epsilon}


@keras.saving.register_keras_serializable("keras_lipconv")
class MeanRadius(RadiusMetric):
    """The mean L2 radius, in which a wrong prediction counts as 0.

    Args:
        lipschitz_bound: As in `CertifiedAccuracy`, like the other arguments.

    Example:
        >>> import numpy as np
        >>> round(float(MeanRadius(1.0)(np.array([0]), np.array([[1.0, 0.0]]))), 4)
        0.7071
    """

    def __init__(
        self,
        lipschitz_bound: float | None = None,
        name: str = "mean_radius",
        dtype: str | None = None,
        *,
        threshold: float | None = None,
        task: TaskName | None = None,
        ignore_class: int | None = None,
    ):
        super().__init__(lipschitz_bound, threshold, task, ignore_class, name=name, dtype=dtype)

    def _score(self, radii: Tensor) -> Tensor:
        return radii
