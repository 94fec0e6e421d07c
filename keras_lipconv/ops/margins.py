"""The margin of a classifier's logits, shared by the losses and the metrics."""

import math

from keras import ops

from keras_lipconv.ops.tensors import dtype_of
from keras_lipconv.utils.aliases import Tensor


def logits_and_targets(y_true: Tensor, y_pred: Tensor) -> tuple[Tensor, Tensor]:
    """Return logits and one-hot targets of shape (batch, classes).

    One logit f becomes (-f, f) / sqrt(2), which has the same Lipschitz constant. In one-hot
    labels, and for two classes, -1 stands for 0. Any other label out of range gives NaN targets,
    since a compiled step cannot raise.
    """
    if y_pred.shape[-1] == 1:
        y_pred = ops.concatenate([-y_pred, y_pred], -1) * (1 / math.sqrt(2))
    classes = y_pred.shape[-1]
    y_true = ops.cast(y_true, dtype_of(y_pred))
    one_hot = len(y_true.shape) == 2 and y_true.shape[-1] == classes
    if one_hot or classes == 2:
        y_true = ops.where(y_true == -1, ops.zeros_like(y_true), y_true)
    if one_hot:
        return y_pred, y_true
    if len(y_true.shape) > 1 and tuple(y_true.shape[1:]) != (1,):
        raise ValueError(
            f"Labels must have shape (batch,) or, one-hot, (batch, {classes}). "
            f"Received: y_true of shape {tuple(y_true.shape)}"
        )
    indices = ops.cast(ops.arange(classes), dtype_of(y_pred))
    targets = ops.cast(ops.reshape(y_true, (-1, 1)) == indices, dtype_of(y_pred))
    return y_pred, targets / ops.sum(targets, axis=-1, keepdims=True)


def margin(y_true: Tensor, y_pred: Tensor) -> Tensor:
    """Return the true class's logit minus the largest other one."""
    logits, targets = logits_and_targets(y_true, y_pred)
    others = ops.where(targets > 0.5, ops.full_like(logits, -math.inf), logits)
    return ops.sum(logits * targets, axis=-1) - ops.max(others, axis=-1)
