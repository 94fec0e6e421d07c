"""The margin of a classifier's logits, shared by the losses and the metrics."""

import math

from keras import ops

from keras_lipconv.ops.tensors import dtype_of
from keras_lipconv.utils.aliases import Tensor


def targets_for(y_true: Tensor, y_pred: Tensor) -> Tensor:
    """Return one-hot targets along the last axis of the logits, with two classes for one logit.

    In one-hot labels, and for two classes, -1 stands for 0. Any other label out of range gives NaN
    targets, since a compiled step cannot raise.
    """
    classes, rank = max(y_pred.shape[-1], 2), len(y_pred.shape)
    y_true = ops.cast(y_true, dtype_of(y_pred))
    last = y_true.shape[-1] if len(y_true.shape) == rank else None
    if last == classes or classes == 2:
        y_true = ops.where(y_true == -1, ops.zeros_like(y_true), y_true)
    if last == classes:
        return y_true
    if last != 1 and len(y_true.shape) != rank - 1:
        sizes = "".join(f" {size}," for size in y_pred.shape[1:-1])
        raise ValueError(
            f"Labels must have shape (batch,{sizes}) or, one-hot, (batch,{sizes} {classes}). "
            f"Received: y_true of shape {tuple(y_true.shape)}"
        )
    indices = ops.cast(ops.arange(classes), dtype_of(y_pred))
    targets = ops.cast((y_true if last else y_true[..., None]) == indices, dtype_of(y_pred))
    return targets / ops.sum(targets, axis=-1, keepdims=True)


def both_sides(y_pred: Tensor, scale: float = 1.0) -> Tensor:
    """Return several logits as they are, and one logit f as (-f, f) times `scale`."""
    if y_pred.shape[-1] > 1:
        return y_pred
    return ops.concatenate([-y_pred, y_pred], -1) * scale


def class_logits(y_pred: Tensor) -> Tensor:
    """Return one logit for each class, with the Lipschitz constant of `y_pred`."""
    return both_sides(y_pred, 1 / math.sqrt(2))


def rivals(logits: Tensor, targets: Tensor) -> Tensor:
    """Return the logits with the true class's at minus infinity."""
    return ops.where(targets > 0.5, ops.full_like(logits, -math.inf), logits)


def target_margin(targets: Tensor, y_pred: Tensor) -> Tensor:
    """Return the true class's logit minus the largest other one, for one-hot targets."""
    logits = class_logits(y_pred)
    own = ops.sum(logits * targets, axis=-1)
    return own - ops.max(rivals(logits, targets), axis=-1)


def margin(y_true: Tensor, y_pred: Tensor) -> Tensor:
    """Return `target_margin` for labels in any form."""
    return target_margin(targets_for(y_true, y_pred), y_pred)


def positive_part(x: Tensor) -> Tensor:
    """Return max(x, 0). Unlike relu, it keeps a NaN on every backend."""
    return 0.5 * (x + ops.abs(x))
