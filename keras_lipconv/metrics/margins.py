"""Radii from a model's outputs, in tensors, for a reading that may change after compilation."""

import math
from typing import NamedTuple

import ml_dtypes
import numpy as np
from keras import activations, ops

from keras_lipconv.certification.answers import SQUASH_ERROR, Answer
from keras_lipconv.ops import margins
from keras_lipconv.ops.tensors import dtype_of
from keras_lipconv.utils.aliases import Tensor

_INVERSES = {
    activations.sigmoid: lambda p: ops.log(p) - ops.log(1 - p),
    activations.tanh: ops.arctanh,
    activations.softsign: lambda p: p / (1 - ops.abs(p)),
}
# A variable holds numbers, so a squash is stored as its place here.
_SQUASHES = (None, activations.softmax, activations.log_softmax, *_INVERSES)


class Reading(NamedTuple):
    """A bound from the input to the logits, and how the outputs follow from those."""

    bound: float
    answer: Answer

    def encode(self) -> np.ndarray:
        """Return the numbers that `radii` takes."""
        squash = _SQUASHES.index(self.answer.squash)
        threshold = self.answer.threshold or 0.0
        return np.array([self.bound, squash, threshold, self.answer.multilabel], "float32")


UNKNOWN = Reading(math.nan, Answer(2))


def radii(targets: Tensor, y_pred: Tensor, reading: Tensor) -> Tensor:
    """Return each sample's radius: 0 for a wrong answer, and NaN where there is no telling."""
    bound, squash, threshold, multilabel = ops.unstack(reading, 4)
    resolution = max(SQUASH_ERROR, float(ml_dtypes.finfo(dtype_of(y_pred)).eps))
    y_pred = ops.cast(y_pred, "float32")
    targets = ops.cast(targets, "float32")
    leads = _leads(y_pred, squash, threshold, resolution)
    if y_pred.shape[-1] == 1:
        distance = leads[..., 0] * (2 * targets[..., 1] - 1)
    else:
        by_label = ops.min(leads * (2 * targets - 1), -1)
        distance = ops.where(multilabel > 0, by_label, _class_distance(y_pred, targets, squash))
    found = ops.where(distance > 0, distance / bound, 0.0)
    is_unknown = ops.logical_or(ops.isnan(distance), ops.isnan(bound))
    return ops.where(is_unknown, math.nan, found)


def _leads(outputs: Tensor, squash: Tensor, threshold: Tensor, resolution: float) -> Tensor:
    """Return how far each logit lies above the one at which its output crosses the threshold."""
    leads = outputs - threshold
    # Near saturation, the inverse would turn an output's rounding into a large gain.
    drawn_in = outputs - ops.clip(leads, -resolution, resolution)
    for function, inverse in _INVERSES.items():
        unsquashed = inverse(drawn_in) - inverse(threshold)
        leads = ops.where(squash == _SQUASHES.index(function), unsquashed, leads)
    return leads


def _class_distance(outputs: Tensor, targets: Tensor, squash: Tensor) -> Tensor:
    """Return how far the logits must move for another class to tie with the true one."""
    logarithms = ops.log(ops.maximum(outputs, 1e-30))
    logits = ops.where(squash == _SQUASHES.index(activations.softmax), logarithms, outputs)
    margin = ops.sum(logits * targets, -1) - ops.max(margins.rivals(logits, targets), -1)
    has_one_class = ops.sum(ops.cast(targets > 0.5, "float32"), -1) == 1
    return ops.where(has_one_class, margin / math.sqrt(2), math.nan)
