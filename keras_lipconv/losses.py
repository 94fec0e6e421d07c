"""Losses for Lipschitz models. They take one logit or many, per sample or per pixel.

Labels may be integers, one-hot rows or, for two classes, -1 and 1.
"""

import math
from typing import Any

import keras
from keras import ops

from keras_lipconv.ops import margins
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Config, Tensor

__all__ = ["HKR", "KR", "EpsilonMargin", "Hinge", "OffsetCrossEntropy", "TemperatureCrossEntropy"]


@keras.saving.register_keras_serializable("keras_lipconv")
class OffsetCrossEntropy(keras.losses.Loss):
    """T * CE((logits - offset * one_hot) / T): cross-entropy that asks for a margin.

    With `offset=0` and `temperature=1` it is plain cross-entropy. A larger offset trades clean
    accuracy for larger radii. Scale both arguments with the model's Lipschitz bound.

    Args:
        offset: The margin to ask for. The default is that of radius 72/255 in a 1-Lipschitz model.
            For a radius r it is sqrt(2) * r. `train` takes that radius, as `train_radius`.
        temperature: T. A 1-Lipschitz model has small logits, so it is below 1.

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
        **kwargs: Any,
    ):
        super().__init__(name=name, **kwargs)
        self.offset = arguments.number("offset", offset)
        self.temperature = arguments.number("temperature", temperature, positive=True)

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        logits, targets = margins.logits_and_targets(y_true, y_pred)
        logs = ops.log_softmax((logits - self.offset * targets) / self.temperature)
        return -self.temperature * ops.sum(targets * logs, axis=-1)

    def get_config(self) -> Config:
        return {**super().get_config(), "offset": self.offset, "temperature": self.temperature}


@keras.saving.register_keras_serializable("keras_lipconv")
class EpsilonMargin(keras.losses.Loss):
    """max(0, sqrt(2) * L * epsilon - margin): zero once a sample is certified at `epsilon`.

    The COCK paper (Definition 4.2.2) calls any loss that widens the margins below this one an
    epsilon-margin loss. This is the hinge of that family.

    Args:
        epsilon: The radius to train for.
        lipschitz_bound: L. It only sets the margin to ask for, and no certificate rests on it.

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
        **kwargs: Any,
    ):
        super().__init__(name=name, **kwargs)
        self.epsilon = arguments.number("epsilon", epsilon)
        self.lipschitz_bound = arguments.number("lipschitz_bound", lipschitz_bound, positive=True)

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        short = math.sqrt(2) * self.lipschitz_bound * self.epsilon - margins.margin(y_true, y_pred)
        return margins.positive_part(short)

    def get_config(self) -> Config:
        own = {"epsilon": self.epsilon, "lipschitz_bound": self.lipschitz_bound}
        return {**super().get_config(), **own}


@keras.saving.register_keras_serializable("keras_lipconv")
class TemperatureCrossEntropy(keras.losses.Loss):
    """T * CE(logits / T), which for one logit is the binary cross-entropy.

    Args:
        temperature: T. A lower one gives more accuracy and smaller radii.

    Example:
        >>> import numpy as np
        >>> round(float(TemperatureCrossEntropy(0.5)(np.array([-1]), np.array([[0.0]]))), 4)
        0.3466
    """

    def __init__(
        self, temperature: float = 0.25, name: str = "temperature_cross_entropy", **kwargs: Any
    ):
        super().__init__(name=name, **kwargs)
        self.temperature = arguments.number("temperature", temperature, positive=True)

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        logs = ops.log_softmax(margins.both_sides(y_pred, 0.5) / self.temperature)
        return -self.temperature * ops.sum(margins.targets_for(y_true, y_pred) * logs, axis=-1)

    def get_config(self) -> Config:
        return {**super().get_config(), "temperature": self.temperature}


@keras.saving.register_keras_serializable("keras_lipconv")
class Hinge(keras.losses.Loss):
    """Asks each logit to be above `margin / 2` for its own class, and below minus that for others.

    It is the mean of the shortfalls, in which the true class weighs as much as all the rest.

    Args:
        margin: The gap to ask for. In a 1-Lipschitz model it gives a radius of `margin / 2` with
            one logit, and of `margin / sqrt(2)` with several.

    Example:
        >>> import numpy as np
        >>> float(Hinge(1.0)(np.array([1, 0]), np.array([[0.25], [-2.0]])))
        0.125
    """

    def __init__(self, margin: float = 1.0, name: str = "hinge", **kwargs: Any):
        super().__init__(name=name, **kwargs)
        self.margin = arguments.number("margin", margin)

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        return _hinge(margins.targets_for(y_true, y_pred), margins.both_sides(y_pred), self.margin)

    def get_config(self) -> Config:
        return {**super().get_config(), "margin": self.margin}


def _hinge(targets: Tensor, logits: Tensor, margin: float) -> Tensor:
    own, other = (margins.positive_part(margin / 2 - sign * logits) for sign in (1, -1))
    return ops.mean((logits.shape[-1] - 1) * targets * own + (1 - targets) * other, axis=-1)


@keras.saving.register_keras_serializable("keras_lipconv")
class KR(keras.losses.Loss):
    """Minus the Kantorovich-Rubinstein gap: a logit's mean on its class, less that on the others.

    With several logits it is the mean of their gaps. Sample weights weigh the means. A logit has
    no gap in a batch that lacks its class, or has no other. To minimise it with one logit trains a
    critic for `certification.wasserstein_lower_bound`.

    Example:
        >>> import numpy as np
        >>> float(KR()(np.array([1, 1, -1]), np.array([[2.0], [4.0], [1.0]])))
        -2.0
    """

    def __init__(self, name: str = "kr", **kwargs: Any):
        super().__init__(name=name, **kwargs)

    def __call__(self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor = None) -> Tensor:
        # Keras weighs the samples' losses afterwards, but the two sides' totals need it first.
        given = {"labels": y_true} | ({} if sample_weight is None else {"weights": sample_weight})
        given = {name: ops.cast(ops.convert_to_tensor(v), self.dtype) for name, v in given.items()}
        return super().__call__(given, y_pred, sample_weight)

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        given = y_true if isinstance(y_true, dict) else {"labels": y_true}
        targets = margins.targets_for(given["labels"], y_pred)
        weights = ops.ones_like(targets[..., :1])
        if "weights" in given:
            own = given["weights"]
            weights *= own[..., *[None] * (len(weights.shape) - len(own.shape))]
        return self._losses(targets, margins.both_sides(y_pred), weights)

    def _losses(self, targets: Tensor, logits: Tensor, weights: Tensor) -> Tensor:
        """Return each sample's part, such that their weighted mean is minus the gap."""
        axes = tuple(range(len(targets.shape) - 1))
        inside, outside = (ops.sum(side * weights, axes) for side in (targets, 1 - targets))
        scale = ops.divide_no_nan(inside + outside, inside * outside)
        return ops.mean(logits * scale * ((1 - targets) * inside - targets * outside), axis=-1)


@keras.saving.register_keras_serializable("keras_lipconv")
class HKR(KR):
    """`KR` plus `hinge_weight` times `Hinge`: it parts the classes, and asks each for a margin.

    From "Achieving Robustness in Classification Using Optimal Transport with Hinge Regularization".

    Args:
        hinge_weight: A larger one gives more accuracy and smaller radii.
        margin: As in `Hinge`.
        temperature: With a number T, each sample has one rival, r = T * logsumexp(others / T).
            The gap is then its own logit less r, and the hinge is that of these two. This form
            needs no other sample, so it suits many classes and small batches.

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
        **kwargs: Any,
    ):
        super().__init__(name=name, **kwargs)
        self.hinge_weight = arguments.number("hinge_weight", hinge_weight)
        self.margin = arguments.number("margin", margin)
        if temperature is not None:
            temperature = arguments.number("temperature", temperature, positive=True)
        self.temperature = temperature

    def _losses(self, targets: Tensor, logits: Tensor, weights: Tensor) -> Tensor:
        if self.temperature is None:
            hinge = _hinge(targets, logits, self.margin)
            return super()._losses(targets, logits, weights) + self.hinge_weight * hinge
        own, others = ops.sum(targets * logits, axis=-1), margins.rivals(logits, targets)
        rival = self.temperature * ops.logsumexp(others / self.temperature, axis=-1)
        hinge = sum(margins.positive_part(self.margin / 2 - each) for each in (own, -rival)) / 2
        return rival - own + self.hinge_weight * hinge

    def get_config(self) -> Config:
        own = {"hinge_weight": self.hinge_weight, "margin": self.margin}
        return {**super().get_config(), **own, "temperature": self.temperature}


@keras.saving.register_keras_serializable("keras_lipconv")
class AdaptedLoss(keras.losses.Loss):
    """Gives `loss` one-hot rows for class indices, or logits for probabilities."""

    def __init__(self, loss: Any, one_hot: bool = False, to_logits: bool = False, **kwargs: Any):
        super().__init__(**kwargs)
        self.loss, self.one_hot, self.to_logits = keras.losses.get(loss), one_hot, to_logits

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        if self.one_hot:
            y_true = ops.one_hot(ops.cast(ops.reshape(y_true, (-1,)), "int32"), y_pred.shape[-1])
        if self.to_logits:
            other = ops.log(1 - y_pred + 1e-30) if y_pred.shape[-1] == 1 else 0.0
            y_pred = ops.log(y_pred + 1e-30) - other
        return getattr(self.loss, "call", self.loss)(y_true, y_pred)

    def get_config(self) -> Config:
        own = {"one_hot": self.one_hot, "to_logits": self.to_logits}
        return {**super().get_config(), "loss": keras.losses.serialize(self.loss), **own}
