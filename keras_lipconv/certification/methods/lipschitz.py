"""Radii as each margin over a bound on how fast it can shrink."""

import math

import numpy as np

from keras_lipconv.certification.answers import Answer
from keras_lipconv.certification.methods.base import Radii
from keras_lipconv.certification.outputs import Outputs


def rates(bounded: Outputs, answer: Answer, predicted: np.ndarray) -> np.ndarray:
    """Bound how fast the margin from each of these classes to every class can shrink.

    Where each output is a label, it is how fast each logit can move.
    """
    if answer.threshold is None:
        exact = bounded.margin_slopes(predicted)
    else:
        exact = np.tile(bounded.slopes(), (len(predicted), 1))
    return exact + math.sqrt(2) * bounded.allowance.slope


def radii(bounded: Outputs, answer: Answer, inputs: np.ndarray, logits: np.ndarray) -> Radii:
    """Return the radii of these inputs, from the logits that were computed for them."""
    if answer.multilabel:
        predicted = (logits > 0).astype("int64")
        margins = np.abs(logits)
        second = margins.argmin(1)
    elif answer.outputs == 1:
        predicted = (logits[:, 0] > 0).astype("int64")
        margins = np.abs(logits)
        second = 1 - predicted
    else:
        predicted = logits.argmax(1)
        margins = logits.max(1, keepdims=True) - logits
        margins[np.arange(len(logits)), predicted] = np.inf
        second = margins.argmin(1)
    # A margin is the difference of two logits, rounded at x and again at the changed x.
    errors = 2 * math.sqrt(2) * bounded.allowance(inputs)
    with np.errstate(invalid="ignore", divide="ignore"):
        spare = margins - errors[:, None] - answer.tie
        each = np.where(spare > 0, spare / rates(bounded, answer, predicted), 0.0)
    least = np.nan_to_num(each.min(1), posinf=np.inf)
    return Radii(predicted, second, least, float(errors.max()))
