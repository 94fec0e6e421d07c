"""Which losses learn from probabilities.

The offset cross-entropy takes them as they are. It lowers each logit by the offset times that
class's probability, so it asks for the whole margin where the target is sure, and for none between
two classes that are equally likely. A hinge has no such form, and gets a drawn class.
"""

import keras

from keras_lipconv import losses
from keras_lipconv.tasks.classification import takes_indices

_CROSS_ENTROPIES = (losses.OffsetCrossEntropy, losses.TemperatureCrossEntropy)


def for_rows(loss: keras.Loss | str) -> keras.Loss | str:
    """Return the same loss in a form that takes probabilities, if it has one."""
    if isinstance(loss, losses.AdaptedLoss):
        if loss.one_hot:
            return loss.loss
        return losses.AdaptedLoss(for_rows(loss.loss), to_logits=loss.to_logits)
    is_sparse = isinstance(loss, keras.losses.SparseCategoricalCrossentropy)
    if is_sparse and loss.get_config()["from_logits"]:  # type: ignore[union-attr]
        return losses.TemperatureCrossEntropy(1.0)
    return loss


def takes_rows(model: keras.Model) -> bool:
    """Whether a compiled model is to get probabilities, and not classes."""
    outputs = model.output_shape[-1]
    loss = model.loss
    if isinstance(loss, losses.AdaptedLoss):
        loss = loss.loss
    if outputs == 1:
        return False
    if isinstance(loss, losses.ClassLoss):
        return isinstance(loss, _CROSS_ENTROPIES)
    return not takes_indices(loss, outputs)
