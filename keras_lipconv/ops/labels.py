"""Class labels in any of their forms, read as one row of targets for each sample."""

from typing import NamedTuple

from keras import ops

from keras_lipconv.ops.checks import refuse_where
from keras_lipconv.ops.tensors import at_least_float32, dtype_of
from keras_lipconv.utils.aliases import Tensor

# Soft labels that were rounded, even to bfloat16, add up to 1 within this.
_ROUNDING = 0.01


class Labels(NamedTuple):
    """The labels of a batch. A sample is whatever has a row of logits, so it may be a pixel.

    Attributes:
        targets: One row for each sample, with two columns for one logit. It holds zeros where the
            sample is left out or has no weight.
        weights: Each sample's weight, which is 0 where it is left out.
        left_out: For each sample, whether its label is the ignored one, or wrong.
        multi_label: Whether each logit answers a question of its own. It is a tensor where the
            values decide that.
        any_wrong: Whether a label is wrong. That is an error wherever the backend can raise one.
    """

    targets: Tensor
    weights: Tensor
    left_out: Tensor
    multi_label: bool | Tensor
    any_wrong: Tensor


def read_labels(
    y_true: Tensor,
    y_pred: Tensor,
    weights: Tensor,
    ignore_class: int | None = None,
    multi_label: bool = False,
) -> Labels:
    """Read class indices, or rows with a value for each class, as the labels of these logits.

    Args:
        y_true: The labels. For two classes, and in rows, -1 may take the place of 0 throughout.
        y_pred: The logits, along the last axis.
        weights: One for each sample. Where it is 0, the label may be anything.
        ignore_class: The label of the samples to leave out.
        multi_label: Take the labels as multi-label even if no row has several ones.
    """
    labels = at_least_float32(y_true)
    logits = y_pred.shape[-1]
    classes = max(logits, 2)
    multi_label = multi_label and logits > 1

    if len(labels.shape) == len(y_pred.shape):
        if labels.shape[-1] == classes:
            return _read_rows(labels, logits, ignore_class, multi_label, weights)
        if labels.shape[-1] == 1:
            labels = labels[..., 0]
    if len(labels.shape) != len(y_pred.shape) - 1:
        sizes = "".join(f" {size}," for size in y_pred.shape[1:-1])
        raise ValueError(
            f"Labels must have shape (batch,{sizes}) or, one-hot, (batch,{sizes} {classes}). "
            f"Received: y_true of shape {tuple(labels.shape)}"
        )
    return _read_indices(labels, classes, ignore_class, multi_label, weights)


def _read_indices(
    indices: Tensor, classes: int, ignore_class: int | None, multi_label: bool, weights: Tensor
) -> Labels:
    ignored = ops.zeros_like(indices, dtype="bool")
    if ignore_class is not None:
        ignored = indices == ignore_class
    wanted = (weights != 0) & ~ignored

    rule = f"Labels must be whole numbers from 0 to {classes - 1}"
    if classes == 2:
        indices = _signs_as_bits(indices, wanted)
        rule += ", or else all -1 and 1"
    rule += ". To leave the samples with another label out, give it as `ignore_class`."

    matches = indices[..., None] == ops.cast(ops.arange(classes), dtype_of(indices))
    wrong = wanted & ~ops.any(matches, axis=-1)
    targets = ops.cast(matches & wanted[..., None], dtype_of(indices))
    any_wrong = refuse_where(wrong, indices, rule)
    left_out = ignored | wrong
    weights = ops.where(left_out, ops.zeros_like(weights), weights)
    return Labels(targets, weights, left_out, multi_label, any_wrong)


def _read_rows(
    rows: Tensor, logits: int, ignore_class: int | None, multi_label: bool | Tensor, weights: Tensor
) -> Labels:
    has_column = ignore_class is not None and 0 <= ignore_class < rows.shape[-1]
    if ignore_class is None:
        ignored = ops.zeros_like(rows[..., 0], dtype="bool")
    elif has_column:
        ignored = rows[..., ignore_class] > 0.5
    else:
        ignored = ops.all(rows == ignore_class, axis=-1)
    wanted = (weights != 0) & ~ignored

    rows = _signs_as_bits(rows, wanted[..., None])
    in_range = (rows >= -_ROUNDING) & (rows <= 1 + _ROUNDING)
    out_of_range = wanted[..., None] & ~in_range
    rule = "Rows of labels must hold values from 0 to 1, or else only -1 and 1."
    any_wrong = refuse_where(out_of_range, rows, rule)
    wrong = ops.any(out_of_range, axis=-1)
    wanted = wanted & ~wrong

    totals = ops.sum(rows, axis=-1)
    several = wanted & (totals > 1 + _ROUNDING)
    if logits == 1:
        rule = "One logit chooses between two classes, so a row of labels must add up to 1."
        any_wrong = any_wrong | refuse_where(several, totals, rule)
        wrong = wrong | several
    elif not multi_label:
        multi_label = ops.any(several)

    # One-hot encoding turns a label that is out of range into a row of zeros.
    no_class = (totals == 0) & ops.logical_not(multi_label)
    if ignore_class is not None and not has_column:
        ignored = ignored | no_class
    else:
        rule = (
            "A one-hot row must add up to 1. To leave rows with no class out, set `ignore_class` "
            "to a number that is no class. If a sample may have no label, set `multi_label=True`."
        )
        any_wrong = any_wrong | refuse_where(wanted & no_class, totals, rule)
        wrong = wrong | (wanted & no_class)

    targets = ops.where((wanted & ~wrong)[..., None], rows, ops.zeros_like(rows))
    left_out = ignored | wrong
    weights = ops.where(left_out, ops.zeros_like(weights), weights)
    return Labels(targets, weights, left_out, multi_label, any_wrong)


def _signs_as_bits(labels: Tensor, wanted: Tensor) -> Tensor:
    """Turn -1 into 0, unless there is a 0 too: then -1 is a third label, and out of range."""
    are_signs = ~ops.any(wanted & (labels == 0))
    return ops.where(are_signs & (labels == -1), ops.zeros_like(labels), labels)
