"""The one reading of a classifier's outputs, which certificates, metrics and exports all share.

The answer is what the user reads off `model.predict`: the largest output, or for one output and
for a multi-label model, whether each is above a threshold.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Literal, NamedTuple, TypeAlias

import keras
import numpy as np
from keras import activations

from keras_lipconv.layers import DataInfo
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Tensor

Activation: TypeAlias = Callable[[Tensor], Tensor]
TaskName: TypeAlias = Literal["classification", "multilabel"]
TASKS = ("classification", "multilabel")

# What a library's softmax, sigmoid or tanh may be off by: 16 units of float32's rounding.
SQUASH_ERROR = 2.0**-20
SOFTMAXES = (activations.softmax, activations.log_softmax)

_BINARY_LOSSES = (
    keras.losses.BinaryCrossentropy,
    keras.losses.BinaryFocalCrossentropy,
    keras.losses.binary_crossentropy,
    keras.losses.binary_focal_crossentropy,
)
_CATEGORICAL_LOSSES = (
    keras.losses.CategoricalCrossentropy,
    keras.losses.CategoricalFocalCrossentropy,
    keras.losses.SparseCategoricalCrossentropy,
    keras.losses.categorical_crossentropy,
    keras.losses.categorical_focal_crossentropy,
    keras.losses.sparse_categorical_crossentropy,
)


class Rising(NamedTuple):
    """A rising function of one logit, with values between `low` and `high`."""

    low: float
    high: float
    inverse: Callable[[float], float]


RISING = {
    activations.sigmoid: Rising(0, 1, lambda p: math.log(p / (1 - p))),
    activations.tanh: Rising(-1, 1, math.atanh),
    activations.softsign: Rising(-1, 1, lambda p: p / (1 - abs(p))),
}


@dataclasses.dataclass(frozen=True)
class Answer:
    """How a model's outputs become the answer that its user reads.

    Attributes:
        outputs: How many the model has.
        squash: The softmax, sigmoid or the like that turns the logits into the outputs.
        threshold: The output above which a label is on, or `None` where the largest one wins.
    """

    outputs: int
    squash: Activation | None = None
    threshold: float | None = None

    @classmethod
    def checked(
        cls, outputs: int, squash: Activation | None, threshold: float | None, multilabel: bool
    ) -> "Answer":
        """Return the answer for a threshold that the user gave, or else for the usual one."""
        if outputs > 1 and not multilabel:
            if threshold is not None:
                rule = "left out, unless the model has one output or is multi-label"
                raise arguments.invalid("threshold", rule, threshold)
            return cls(outputs, squash)
        if threshold is not None and not math.isfinite(threshold):
            raise arguments.invalid("threshold", "a finite number", threshold)
        if squash is None:
            return cls(outputs, None, threshold or 0.0)
        low, high, _ = RISING[squash]
        if threshold is None:
            threshold = (low + high) / 2
        if not low + SQUASH_ERROR < threshold < high - SQUASH_ERROR:
            rule = f"between {low} and {high}, and further from both than {SQUASH_ERROR:.0e}"
            raise arguments.invalid("threshold", rule, threshold)
        return cls(outputs, squash, threshold)

    @property
    def multilabel(self) -> bool:
        """Whether each of several outputs is a label of its own."""
        return self.outputs > 1 and self.threshold is not None

    @property
    def task(self) -> TaskName:
        """The argument `task` that gives this reading."""
        return "multilabel" if self.multilabel else "classification"

    @property
    def is_plain(self) -> bool:
        """Whether the outputs are the logits themselves."""
        return self.squash is None and not self.threshold

    @property
    def classes(self) -> int:
        """How many classes, or labels, the model tells apart."""
        return max(self.outputs, 2)

    @property
    def logit_threshold(self) -> float:
        """The logit at which an output crosses `threshold`."""
        if self.threshold is None:
            return 0.0
        if self.squash is None:
            return self.threshold
        return RISING[self.squash].inverse(self.threshold)

    @property
    def tie(self) -> float:
        """The margin of the logits below which the rounded outputs may give another answer."""
        if self.squash is None:
            return 0.0
        if self.threshold is None:
            # Two outputs are rounded, and a log-softmax is as large as the log of their count.
            return 2 * SQUASH_ERROR * (1 + math.log(self.outputs))
        inverse = RISING[self.squash].inverse
        above = inverse(self.threshold + SQUASH_ERROR) - self.logit_threshold
        below = self.logit_threshold - inverse(self.threshold - SQUASH_ERROR)
        return max(above, below)

    def of(self, outputs: np.ndarray) -> np.ndarray:
        """Return each sample's class, or for a multi-label model its row of 0 and 1."""
        outputs = outputs.reshape(len(outputs), self.outputs)
        if self.threshold is None:
            return outputs.argmax(1)
        is_on = (outputs > self.threshold).astype("int64")
        return is_on if self.multilabel else is_on[:, 0]

    def labels(self, given: np.ndarray) -> np.ndarray:
        """Return the user's labels, checked and in the form of `of`."""
        if not self.multilabel:
            return class_indices(given, self.classes)
        if given.shape[1:] != (self.outputs,) or not np.isin(given, (-1, 0, 1)).all():
            raise ValueError(
                f"The labels of a multi-label model must be rows of {self.outputs} values, each 0 "
                f"or 1. Received: y of shape {given.shape}"
            )
        return (given > 0).astype("int64")


def agree(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return, for each sample, whether two answers are the same in every label."""
    return (first == second).reshape(len(first), -1).all(1)


def is_multilabel(
    model: keras.Model,
    outputs: int,
    ending: Activation | None,
    task: TaskName | None,
    labels: np.ndarray | None = None,
) -> bool:
    """Whether the user reads each output as a label of its own. If that is unclear, raise.

    Args:
        model: The user's model, whose compiled loss may tell.
        outputs: How many it has.
        ending: Its last activation.
        task: What the user said.
        labels: Some of the user's labels.
    """
    if task is not None:
        return arguments.choice("task", task, TASKS) == "multilabel" and outputs > 1
    are_indices = labels is not None and labels.shape[1:] != (outputs,)
    trained_for = [layer.task for layer in model.layers if isinstance(layer, DataInfo)]
    if trained_for and trained_for[0] not in TASKS:
        raise ValueError(
            f"This model was trained for {trained_for[0]}, and gives no class with a radius. "
            "`predict` and `evaluate` certify it."
        )
    if trained_for:
        return trained_for[0] == "multilabel"
    if outputs == 1 or ending in SOFTMAXES or are_indices:
        return False
    if _is_compiled_with(model, _BINARY_LOSSES):
        return True
    if ending is not activations.sigmoid or _is_compiled_with(model, _CATEGORICAL_LOSSES):
        return False
    if labels is not None and ((labels > 0).sum(1) != 1).any():
        return True
    raise ValueError(
        f"The model ends in {outputs} sigmoids, which can be read in two ways. Pass "
        '`task="multilabel"` if each is a label of its own, or `task="classification"` if the '
        "largest is the class."
    )


def _is_compiled_with(model: keras.Model, losses: tuple[object, ...]) -> bool:
    given = keras.tree.flatten(getattr(model, "loss", None))
    if len(given) != 1 or given[0] is None:
        return False
    loss = keras.losses.get(given[0])
    return loss in losses or type(loss) in losses


def class_indices(labels: np.ndarray, classes: int) -> np.ndarray:
    """Return integer or one-hot labels, in which -1 may stand for 0, as checked class indices."""
    if labels.dtype.kind not in "biuf":
        raise ValueError(f"Labels must be integers or one-hot rows. Received: dtype={labels.dtype}")
    are_rows = labels.shape[1:] == (classes,)
    if (classes == 2 or are_rows) and np.isin(labels, (-1, 1)).all():
        labels = (labels > 0).astype("int64")
    if are_rows:
        if not (np.isin(labels, (0, 1)).all() and (labels.sum(1) == 1).all()):
            raise ValueError("Each row of one-hot labels must hold one 1, and else 0.")
        return labels.argmax(1)
    if labels.shape[1:] not in ((), (1,)):
        raise ValueError(
            f"Labels must have shape (samples,) or, one-hot, (samples, {classes}). "
            f"Received: y of shape {labels.shape}"
        )
    labels = labels.reshape(-1)
    wrong = ~np.isin(labels, np.arange(classes))
    if wrong.any():
        raise ValueError(
            f"Labels must be integers from 0 to {classes - 1}, the model's classes. "
            f"Received: label {labels[wrong][0]}"
        )
    return labels.astype("int64")
