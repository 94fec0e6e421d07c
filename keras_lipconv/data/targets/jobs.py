"""The jobs that data can be read for, and which of them some targets are meant for."""

import collections
from collections.abc import Iterable

import numpy as np

CLASSIFICATION = "classification"
MULTILABEL = "multilabel"
SEGMENTATION = "segmentation"
REGRESSION = "regression"
JOBS = (CLASSIFICATION, MULTILABEL, SEGMENTATION, REGRESSION)

# The class of a pixel that belongs to none.
VOID = 255
# More different numbers than this may be measurements.
FEW_VALUES = 20


class OtherJobError(Exception):
    """The targets are plainly no classes, so the data are to be read again for this job."""

    def __init__(self, job: str):
        super().__init__(job)
        self.job = job


def question(finding: str, **meanings: str) -> ValueError:
    """Return the error that asks for the task. Each keyword is a job, and says when it is meant."""
    choices = [f'`task="{job}"` {meaning}' for job, meaning in meanings.items()]
    return ValueError(f"{finding} Give {', or '.join(choices)}.")


def may_be_measured(numbers: Iterable[int], are_called_classes: bool) -> bool:
    """Whether whole numbers could be ages or prices, and not only the codes of classes."""
    counts = collections.Counter(numbers)
    if len(counts) <= FEW_VALUES:
        return False
    if min(counts) in (0, 1) and max(counts) <= 1.1 * len(counts):
        return False
    rare = sum(count <= 2 for count in counts.values())
    return rare > len(counts) / 10 or not are_called_classes


def require_classes_in(y: np.ndarray, what: str) -> None:
    """Raise unless an array that is neither one-hot nor soft can only hold a class per sample."""
    if y.dtype.kind not in "biuf" or not np.isfinite(y).all():
        return
    are_whole = y.dtype.kind != "f" or bool((y == np.round(y)).all())
    if y.size == len(y):
        if not are_whole:
            _settle_fractions(y, what)
    elif y.ndim == 2:
        _settle_rows(y, are_whole, what)
    else:
        _settle_maps(y, are_whole, what)


def _settle_fractions(y: np.ndarray, what: str) -> None:
    if len(np.unique(y)) > min(FEW_VALUES, len(y) / 2):
        raise OtherJobError(REGRESSION)
    raise question(
        f"There are few different labels in {what}, but the label {y[y != np.round(y)][0]:g} is no "
        "whole number, as a class must be.",
        regression="if they are amounts",
    )


def _settle_rows(y: np.ndarray, are_whole: bool, what: str) -> None:
    if np.isin(y, (0, 1)).all():
        raise OtherJobError(MULTILABEL)
    if not are_whole and (y.min() < 0 or y.max() > 1):
        raise OtherJobError(REGRESSION)
    raise question(
        f"The labels of {what} are neither one class per sample, nor one-hot rows, nor rows of "
        "probabilities that add up to 1.",
        regression="if they are numbers to predict",
        segmentation="if they are a class for each step",
    )


def _settle_maps(y: np.ndarray, are_whole: bool, what: str) -> None:
    if not are_whole:
        raise OtherJobError(REGRESSION)
    classes = y[y != VOID]
    if classes.size and classes.min() >= 0 and classes.max() <= FEW_VALUES:
        raise OtherJobError(SEGMENTATION)
    raise question(
        f"The targets of {what} have the shape {y.shape[1:]}, and run from {y.min():g} to "
        f"{y.max():g}.",
        segmentation="if they are a class for each pixel",
        regression="if they are values to predict",
    )
