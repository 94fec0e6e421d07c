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
        second = np.abs(logits).argmin(1)
    elif answer.outputs == 1:
        predicted = (logits[:, 0] > 0).astype("int64")
        second = 1 - predicted
    else:
        predicted = logits.argmax(1)
        second = _margins(answer, logits, predicted).argmin(1)
    errors = _errors(bounded, inputs)
    each = _each(bounded, answer, logits, predicted, errors)
    by_label = each if answer.multilabel else None
    return Radii(predicted, second, each.min(1), float(errors.max()), by_label)


def by_margin(
    bounded: Outputs, answer: Answer, inputs: np.ndarray, logits: np.ndarray, predicted: np.ndarray
) -> np.ndarray:
    """Return the radius within which each rival, or each label, leaves these answers alone."""
    return _each(bounded, answer, logits, predicted, _errors(bounded, inputs))


def _margins(answer: Answer, logits: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    if answer.threshold is not None:
        return np.where(predicted.reshape(logits.shape), logits, -logits)
    rows = np.arange(len(logits))
    margins = logits[rows, predicted][:, None] - logits
    margins[rows, predicted] = np.inf
    return margins


def _errors(bounded: Outputs, inputs: np.ndarray) -> np.ndarray:
    """A margin is the difference of two logits, rounded at x and again at the changed x."""
    return 2 * math.sqrt(2) * bounded.allowance(inputs)


def _each(
    bounded: Outputs, answer: Answer, logits: np.ndarray, predicted: np.ndarray, errors: np.ndarray
) -> np.ndarray:
    with np.errstate(invalid="ignore", divide="ignore"):
        spare = _margins(answer, logits, predicted) - errors[:, None] - answer.tie
        each = np.where(spare > 0, spare / rates(bounded, answer, predicted), 0.0)
    return np.nan_to_num(each, posinf=np.inf)
