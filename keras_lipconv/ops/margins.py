"""The margin of a classifier's logits, shared by the losses and the metrics."""

import math

from keras import ops

from keras_lipconv.utils.aliases import Tensor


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


def positive_part(x: Tensor) -> Tensor:
    """Return max(x, 0). Unlike relu, it keeps a NaN on every backend."""
    return 0.5 * (x + ops.abs(x))
