"""Losses that widen the margin. They take logits, with integer, one-hot or -1/1 labels."""

import math
from typing import Any

import keras
from keras import ops

from keras_lipconv.ops import margins
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Config, Tensor

__all__ = ["EpsilonMargin", "OffsetCrossEntropy"]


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
        return 0.5 * (short + ops.abs(short))  # Unlike relu, this keeps a NaN on every backend.

    def get_config(self) -> Config:
        own = {"epsilon": self.epsilon, "lipschitz_bound": self.lipschitz_bound}
        return {**super().get_config(), **own}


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
