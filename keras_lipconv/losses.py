"""Losses for Lipschitz models. They take one logit or many, per sample or per pixel.

Labels may be integers, one-hot rows or, for two classes, -1 and 1. A label that is no class is an
error, unless it is the `ignore_class`. If a row of labels has several ones, the batch is
multi-label: its loss is the mean of the losses that its logits have one by one.
"""

import math
import numbers
from collections.abc import Callable, Sequence
from typing import Any

import keras
from keras import ops

from keras_lipconv.ops import margins
from keras_lipconv.ops.labels import Labels, read_labels
from keras_lipconv.ops.tensors import at_least_float32, dtype_of
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Config, Tensor

__all__ = ["HKR", "KR", "EpsilonMargin", "Hinge", "OffsetCrossEntropy", "TemperatureCrossEntropy"]

_register = keras.saving.register_keras_serializable("keras_lipconv")

# Under a logarithm, it keeps a probability of 0 finite.
_TINY = 1e-30


class _Reduction(keras.losses.Loss):
    """Masks, weighs and reduces the values that it is given as `y_true`, as Keras does any loss."""

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        return y_true


class ClassLoss(keras.losses.Loss):
    """A loss on class labels. It reads and checks them, and a subclass gives `_losses`."""

    def __init__(self, name: str, *, ignore_class: int | None, multi_label: bool, **kwargs: Any):
        super().__init__(name=name, **kwargs)
        if ignore_class is not None:
            if isinstance(ignore_class, bool) or not isinstance(ignore_class, numbers.Integral):
                raise arguments.invalid("ignore_class", "an integer or None", ignore_class)
            ignore_class = int(ignore_class)
        self.ignore_class = ignore_class
        self.multi_label = bool(multi_label)

    def _losses(self, targets: Tensor, y_pred: Tensor, weights: Tensor) -> Tensor:
        """Return the loss of each row of logits, before it is weighted.

        `weights` has the axes of the samples. With multi-label targets one more axis, over the
        labels, follows those in `targets`, in `y_pred` and in the result.
        """
        raise NotImplementedError

    def __call__(self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor = None) -> Tensor:
        logits = ops.convert_to_tensor(y_pred, self.dtype)
        ones = at_least_float32(ops.ones_like(logits[..., 0]))
        dtype = dtype_of(ones)
        # Keras has no public function that returns a tensor's mask, but its losses apply it.
        unmasked = _Reduction("mask", None, dtype)(ones, y_pred)
        weights = unmasked
        if sample_weight is not None:
            given = ops.convert_to_tensor(sample_weight, dtype)
            weights = weights * _with_rank(given, len(weights.shape))

        labels = read_labels(y_true, logits, weights, self.ignore_class, self.multi_label)
        values = self.call(labels, logits)
        weights = labels.weights
        if self.reduction in ("mean", "sum_over_batch_size"):
            # Keras divides by the number of all samples, where we want that of those that count.
            share = ops.mean(unmasked * ops.cast(~labels.left_out, dtype))
            weights = ops.divide_no_nan(weights, share)
        loss = _Reduction(self.name, self.reduction, self.dtype)(values, ones, weights)

        # Under XLA, TensorFlow cannot raise. This shows in the logs, and leaves the gradient alone.
        return loss + ops.cast(ops.where(labels.any_wrong, math.inf, 0.0), self.dtype)

    def call(self, y_true: Labels | Tensor, y_pred: Tensor) -> Tensor:
        labels = y_true
        if not isinstance(labels, Labels):
            ones = ops.ones_like(y_pred[..., 0])
            labels = read_labels(y_true, y_pred, ones, self.ignore_class, self.multi_label)
        targets = ops.cast(labels.targets, dtype_of(y_pred))
        weights = ops.cast(labels.weights, dtype_of(y_pred))
        logits = y_pred
        if self.ignore_class is not None:  # The logits of such a sample may be anything, even NaN.
            logits = ops.where(labels.left_out[..., None], ops.zeros_like(y_pred), y_pred)

        def of_classes() -> Tensor:
            return self._losses(targets, logits, weights)

        def of_each_logit() -> Tensor:
            no_and_yes = ops.stack([1 - targets, targets], axis=-1)
            return ops.mean(self._losses(no_and_yes, logits[..., None], weights), axis=-1)

        if labels.multi_label is False:
            return of_classes()
        if labels.multi_label is True:
            return of_each_logit()
        return ops.cond(labels.multi_label, of_each_logit, of_classes)

    def get_config(self) -> Config:
        config = super().get_config()
        # A run folder knows its loss by this config, so an argument that is not used stays out.
        if self.ignore_class is not None:
            config["ignore_class"] = self.ignore_class
        if self.multi_label:
            config["multi_label"] = True
        return config


def _with_rank(weights: Tensor, rank: int) -> Tensor:
    """Give weights this many axes, so that one weight for an image stands for all its pixels."""
    if len(weights.shape) == rank + 1:
        return ops.squeeze(weights, -1)
    while len(weights.shape) < rank:
        weights = weights[..., None]
    return weights


@_register
class OffsetCrossEntropy(ClassLoss):
    """T * CE((logits - offset * one_hot) / T): cross-entropy that asks for a margin.

    With `offset=0` and `temperature=1` it is plain cross-entropy. A larger offset trades clean
    accuracy for larger radii. Scale both arguments with the model's Lipschitz bound.

    Args:
        offset: The margin to ask for. The default is that of radius 72/255 in a 1-Lipschitz model.
            For a radius r it is sqrt(2) * r. `train` takes that radius, as `train_radius`.
        temperature: T. A 1-Lipschitz model has small logits, so it is below 1.
        ignore_class: The label of the samples or pixels to leave out, as in Keras.
        multi_label: Give each logit a loss of its own, even if no row of labels has several ones.

    Example:
        >>> import numpy as np
        >>> loss = OffsetCrossEntropy(offset=1.0, temperature=1.0)
        >>> round(float(loss(np.array([0]), np.array([[1.0, 0.0]]))), 4)
        0.6931
    """

    def __init__(
        self,
        offset: float = math.sqrt(2) * 72 / 255,
        temperature: float = 0.25,
        name: str = "offset_cross_entropy",
        *,
        ignore_class: int | None = None,
        multi_label: bool = False,
        **kwargs: Any,
    ):
        super().__init__(name, ignore_class=ignore_class, multi_label=multi_label, **kwargs)
        self.offset = arguments.number("offset", offset)
        self.temperature = arguments.number("temperature", temperature, positive=True)

    def _losses(self, targets: Tensor, y_pred: Tensor, weights: Tensor) -> Tensor:
        logits = margins.class_logits(y_pred) - self.offset * targets
        return _cross_entropy(targets, logits, self.temperature)

    def get_config(self) -> Config:
        return {**super().get_config(), "offset": self.offset, "temperature": self.temperature}


@_register
class EpsilonMargin(ClassLoss):
    """max(0, sqrt(2) * L * epsilon - margin): zero once a sample is certified at `epsilon`.

    The COCK paper (Definition 4.2.2) calls any loss that widens the margins below this one an
    epsilon-margin loss. This is the hinge of that family.

    Args:
        epsilon: The radius to train for.
        lipschitz_bound: L. It only sets the margin to ask for, and no certificate rests on it.
        ignore_class: The label of the samples or pixels to leave out, as in Keras.
        multi_label: Give each logit a loss of its own, even if no row of labels has several ones.

    Example:
        >>> import numpy as np
        >>> float(EpsilonMargin(epsilon=0.5)(np.array([0]), np.array([[1.0, 0.0]])))
        0.0
    """

    def __init__(
        self,
        epsilon: float = 108 / 255,
        lipschitz_bound: float = 1.0,
        name: str = "epsilon_margin",
        *,
        ignore_class: int | None = None,
        multi_label: bool = False,
        **kwargs: Any,
    ):
        super().__init__(name, ignore_class=ignore_class, multi_label=multi_label, **kwargs)
        self.epsilon = arguments.number("epsilon", epsilon)
        self.lipschitz_bound = arguments.number("lipschitz_bound", lipschitz_bound, positive=True)

    def _losses(self, targets: Tensor, y_pred: Tensor, weights: Tensor) -> Tensor:
        needed = math.sqrt(2) * self.lipschitz_bound * self.epsilon
        return margins.positive_part(needed - margins.target_margin(targets, y_pred))

    def get_config(self) -> Config:
        return {
            **super().get_config(),
            "epsilon": self.epsilon,
            "lipschitz_bound": self.lipschitz_bound,
        }


@_register
class TemperatureCrossEntropy(ClassLoss):
    """T * CE(logits / T), which for one logit is the binary cross-entropy.

    Args:
        temperature: T. A lower one gives more accuracy and smaller radii.
        ignore_class: The label of the samples or pixels to leave out, as in Keras.
        multi_label: Give each logit a loss of its own, even if no row of labels has several ones.

    Example:
        >>> import numpy as np
        >>> round(float(TemperatureCrossEntropy(0.5)(np.array([-1]), np.array([[0.0]]))), 4)
        0.3466
    """

    def __init__(
        self,
        temperature: float = 0.25,
        name: str = "temperature_cross_entropy",
        *,
        ignore_class: int | None = None,
        multi_label: bool = False,
        **kwargs: Any,
    ):
        super().__init__(name, ignore_class=ignore_class, multi_label=multi_label, **kwargs)
        self.temperature = arguments.number("temperature", temperature, positive=True)

    def _losses(self, targets: Tensor, y_pred: Tensor, weights: Tensor) -> Tensor:
        return _cross_entropy(targets, margins.both_sides(y_pred, 0.5), self.temperature)

    def get_config(self) -> Config:
        return {**super().get_config(), "temperature": self.temperature}


@_register
class Hinge(ClassLoss):
    """Asks each logit to be above `margin / 2` for its own class, and below minus that for others.

    It is the mean of the shortfalls, in which the true class weighs as much as all the rest.

    Args:
        margin: The gap to ask for. In a 1-Lipschitz model it gives a radius of `margin / 2` with
            one logit, and of `margin / sqrt(2)` with several.
        ignore_class: The label of the samples or pixels to leave out, as in Keras.
        multi_label: Give each logit a loss of its own, even if no row of labels has several ones.

    Example:
        >>> import numpy as np
        >>> float(Hinge(1.0)(np.array([1, 0]), np.array([[0.25], [-2.0]])))
        0.125
    """

    def __init__(
        self,
        margin: float = 1.0,
        name: str = "hinge",
        *,
        ignore_class: int | None = None,
        multi_label: bool = False,
        **kwargs: Any,
    ):
        super().__init__(name, ignore_class=ignore_class, multi_label=multi_label, **kwargs)
        self.margin = arguments.number("margin", margin)

    def _losses(self, targets: Tensor, y_pred: Tensor, weights: Tensor) -> Tensor:
        return _hinge(targets, margins.both_sides(y_pred), self.margin)

    def get_config(self) -> Config:
        return {**super().get_config(), "margin": self.margin}


@_register
class KR(ClassLoss):
    """Minus the Kantorovich-Rubinstein gap: a logit's mean on its class, less that on the others.

    With several logits it is the mean of their gaps. Sample weights weigh the means. A logit has
    no gap in a batch that lacks its class, or has no other. To minimise it with one logit trains a
    critic for `certification.wasserstein_lower_bound`.

    Args:
        ignore_class: The label of the samples or pixels to leave out, as in Keras.
        multi_label: Give each logit a loss of its own, even if no row of labels has several ones.

    Example:
        >>> import numpy as np
        >>> float(KR()(np.array([1, 1, -1]), np.array([[2.0], [4.0], [1.0]])))
        -2.0
    """

    def __init__(
        self,
        name: str = "kr",
        *,
        ignore_class: int | None = None,
        multi_label: bool = False,
        **kwargs: Any,
    ):
        super().__init__(name, ignore_class=ignore_class, multi_label=multi_label, **kwargs)

    def _losses(self, targets: Tensor, y_pred: Tensor, weights: Tensor) -> Tensor:
        return _parts_of_gap(targets, margins.both_sides(y_pred), weights)


@_register
class HKR(KR):
    """`KR` plus `hinge_weight` times `Hinge`: it parts the classes, and asks each for a margin.

    From "Achieving Robustness in Classification Using Optimal Transport with Hinge Regularization".

    Args:
        hinge_weight: A larger one gives more accuracy and smaller radii.
        margin: As in `Hinge`.
        temperature: With a number T, each sample has one rival, r = T * logsumexp(others / T).
            The gap is then its own logit less r, and the hinge is that of these two. This form
            needs no other sample, so it suits many classes and small batches.
        ignore_class: The label of the samples or pixels to leave out, as in Keras.
        multi_label: Give each logit a loss of its own, even if no row of labels has several ones.

    Example:
        >>> import numpy as np
        >>> float(HKR(hinge_weight=10)(np.array([1, 0]), np.array([[0.25], [-2.0]])))
        -1.0
    """

    def __init__(
        self,
        hinge_weight: float = 10.0,
        margin: float = 1.0,
        temperature: float | None = None,
        name: str = "hkr",
        *,
        ignore_class: int | None = None,
        multi_label: bool = False,
        **kwargs: Any,
    ):
        super().__init__(name, ignore_class=ignore_class, multi_label=multi_label, **kwargs)
        self.hinge_weight = arguments.number("hinge_weight", hinge_weight)
        self.margin = arguments.number("margin", margin)
        if temperature is not None:
            temperature = arguments.number("temperature", temperature, positive=True)
        self.temperature = temperature

    def _losses(self, targets: Tensor, y_pred: Tensor, weights: Tensor) -> Tensor:
        logits = margins.both_sides(y_pred)
        if self.temperature is None:
            hinge = _hinge(targets, logits, self.margin)
            return _parts_of_gap(targets, logits, weights) + self.hinge_weight * hinge

        own = ops.sum(targets * logits, axis=-1)
        others = margins.rivals(logits, targets)
        rival = self.temperature * ops.logsumexp(others / self.temperature, axis=-1)
        own_shortfall = margins.positive_part(self.margin / 2 - own)
        rival_excess = margins.positive_part(self.margin / 2 + rival)
        return rival - own + self.hinge_weight * (own_shortfall + rival_excess) / 2

    def get_config(self) -> Config:
        return {
            **super().get_config(),
            "hinge_weight": self.hinge_weight,
            "margin": self.margin,
            "temperature": self.temperature,
        }


def _cross_entropy(targets: Tensor, logits: Tensor, temperature: float) -> Tensor:
    logs = ops.log_softmax(logits / temperature)
    return -temperature * ops.sum(targets * logs, axis=-1)


def _hinge(targets: Tensor, logits: Tensor, margin: float) -> Tensor:
    shortfall = margins.positive_part(margin / 2 - logits)
    excess = margins.positive_part(margin / 2 + logits)
    other_classes = logits.shape[-1] - 1
    return ops.mean(other_classes * targets * shortfall + (1 - targets) * excess, axis=-1)


def _parts_of_gap(targets: Tensor, logits: Tensor, weights: Tensor) -> Tensor:
    """Return each sample's part, such that their weighted mean is minus the KR gap."""
    sample_axes = tuple(range(len(weights.shape)))
    weights = _with_rank(weights, len(targets.shape))
    inside = ops.sum(targets * weights, sample_axes)
    outside = ops.sum((1 - targets) * weights, sample_axes)
    scale = ops.divide_no_nan(inside + outside, inside * outside)
    return ops.mean(logits * scale * ((1 - targets) * inside - targets * outside), axis=-1)


@_register
class ScaledSquaredError(keras.losses.Loss):
    """The mean squared error, with each output measured in a `scale` of its own."""

    def __init__(self, scale: Sequence[float], name: str = "scaled_squared_error", **kwargs: Any):
        super().__init__(name=name, **kwargs)
        self.scale = tuple(map(float, scale))

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        errors = ops.reshape(y_pred, ops.shape(y_true)) - y_true
        return ops.mean(ops.square(errors / ops.convert_to_tensor(self.scale, self.dtype)), -1)

    def get_config(self) -> Config:
        return {**super().get_config(), "scale": list(self.scale)}


@_register
class AdaptedLoss(keras.losses.Loss):
    """Gives `loss` one-hot rows for class indices, or logits for probabilities."""

    def __init__(
        self,
        loss: str | Config | Callable[[Tensor, Tensor], Tensor],
        one_hot: bool = False,
        to_logits: bool = False,
        **kwargs: Any,
    ):
        super().__init__(**kwargs)
        self.loss = keras.losses.get(loss)
        self.one_hot = one_hot
        self.to_logits = to_logits

    def __call__(self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor = None) -> Tensor:
        leaves_out = isinstance(self.loss, ClassLoss) and self.loss.ignore_class is not None
        if not (leaves_out and self.to_logits):
            return super().__call__(y_true, y_pred, sample_weight)
        # Only that loss knows which samples count in its mean.
        probabilities = ops.convert_to_tensor(y_pred, self.dtype)
        logits = _logits_of(probabilities, self._reads_each_output())
        return self.loss(y_true, logits, sample_weight)

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        if self.one_hot:
            indices = ops.cast(ops.reshape(y_true, (-1,)), "int32")
            y_true = ops.one_hot(indices, y_pred.shape[-1])
        if self.to_logits:
            y_pred = _logits_of(y_pred, self._reads_each_output())
        if isinstance(self.loss, keras.losses.Loss):
            return self.loss.call(y_true, y_pred)  # Not reduced: that is left to this loss.
        return self.loss(y_true, y_pred)

    def _reads_each_output(self) -> bool:
        if isinstance(self.loss, ClassLoss):
            return self.loss.multi_label
        return isinstance(self.loss, keras.losses.BinaryCrossentropy)

    def get_config(self) -> Config:
        return {
            **super().get_config(),
            "loss": keras.losses.serialize(self.loss),
            "one_hot": self.one_hot,
            "to_logits": self.to_logits,
        }


def _logits_of(probabilities: Tensor, are_sigmoids: bool) -> Tensor:
    logs = ops.log(probabilities + _TINY)
    if are_sigmoids or probabilities.shape[-1] == 1:
        return logs - ops.log(1 - probabilities + _TINY)
    return logs
