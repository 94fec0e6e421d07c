"""One class for each sample."""

import math
from collections.abc import Mapping

import keras
import numpy as np

from keras_lipconv import losses
from keras_lipconv.callbacks import Certify
from keras_lipconv.certification import Certifier
from keras_lipconv.certification.head import gives_probabilities
from keras_lipconv.data import ImageData
from keras_lipconv.models import catalogue
from keras_lipconv.tasks import evaluation
from keras_lipconv.tasks.base import Task
from keras_lipconv.utils.aliases import Shape


class Classification(Task):
    """The answer is the largest output, or whether a lone output is above its threshold."""

    name = "classification"

    def default_model(self, data: ImageData) -> str:
        return catalogue.DEFAULTS[data.noun]

    def loss(
        self, name: str, radius: float | None, temperature: float, frozen: keras.Model | None = None
    ) -> keras.Loss:
        loss = margin_loss(name, radius, temperature)
        if frozen is None:
            return loss
        if frozen.output_shape[-1] == 1 and name == "cross_entropy":
            loss = keras.losses.BinaryCrossentropy(from_logits=True)
        if gives_probabilities(frozen):
            return losses.AdaptedLoss(loss, to_logits=True)
        return loss

    def own_loss(self, loss: keras.Loss | str, outputs: int) -> keras.Loss | str:
        loss = keras.tree.flatten(loss)[0]
        if outputs == 1 or _takes_indices(loss, outputs):
            return loss
        return losses.AdaptedLoss(loss, one_hot=True)

    def metrics(self, frozen: keras.Model | None = None) -> list[keras.Metric | str]:
        if frozen is None or frozen.output_shape[-1] > 1 or gives_probabilities(frozen):
            return ["accuracy"]
        return [keras.metrics.BinaryAccuracy("accuracy", threshold=0.0)]

    def require_bound(self, model: keras.Model, input_shape: Shape) -> None:
        Certifier(model).logits_model(input_shape)

    def validation(self, data: ImageData) -> list[keras.callbacks.Callback]:
        if not data.validation:
            return []
        epsilon = min(self.default_epsilons(data).values())
        return [Certify(data.validation, epsilon=epsilon, task="classification")]

    def epoch_figures(self, logs: Mapping[str, float]) -> str:
        figures = f"loss {logs['loss']:.3g}, accuracy {logs.get('accuracy', math.nan):.1%}"
        if "val_certified_accuracy" in logs:
            figures += f", validation {logs['val_accuracy']:.1%}"
            figures += f" ({logs['val_certified_accuracy']:.1%} certified)"
        return figures

    def default_epsilons(self, data: ImageData) -> dict[str, float]:
        return evaluation.default_epsilons(data)

    def evaluate(
        self,
        model: keras.Model,
        data: ImageData,
        epsilons: dict[str, float],
        *,
        threshold: float | None = None,
        show_progress: bool = False,
    ) -> evaluation.Evaluation:
        return evaluation.evaluate(model, data, epsilons, show_progress, threshold)


def margin_loss(name: str, radius: float | None, temperature: float) -> keras.Loss:
    """Return a loss that asks for the margin of this radius, or else for its default one."""
    if name == "cross_entropy":
        if radius is not None:
            raise ValueError("Plain cross-entropy has no `train_radius`. Choose another `loss`.")
        return keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    if name == "hkr":
        return losses.HKR() if radius is None else losses.HKR(margin=math.sqrt(2) * radius)
    if name == "epsilon_margin":
        return losses.EpsilonMargin() if radius is None else losses.EpsilonMargin(radius)
    if radius is None:
        return losses.OffsetCrossEntropy(temperature=temperature)
    return losses.OffsetCrossEntropy(math.sqrt(2) * radius, temperature)


def _takes_indices(loss: keras.Loss | str, outputs: int) -> bool:
    """Whether a loss takes class indices, which is what every batch here holds."""
    # One sample more than there are outputs, so that no loss broadcasts by accident.
    indices = keras.ops.convert_to_tensor(np.zeros(outputs + 1, "int32"))
    logits = keras.ops.convert_to_tensor(np.ones((outputs + 1, outputs), "float32"))
    try:
        keras.losses.get(loss)(indices, logits)
    except Exception:  # Each loss and backend has errors of its own.
        return False
    return True
