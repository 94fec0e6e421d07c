"""One class for each sample."""

import dataclasses
import math
from collections.abc import Mapping
from typing import ClassVar

import keras
import numpy as np

from keras_lipconv import losses
from keras_lipconv.callbacks import Certify
from keras_lipconv.certification import Certifier
from keras_lipconv.certification.answers import TaskName
from keras_lipconv.certification.head import gives_probabilities
from keras_lipconv.data import ImageData, Split
from keras_lipconv.data.targets.facts import TargetFacts
from keras_lipconv.data.targets.jobs import CLASSIFICATION
from keras_lipconv.data.unlabelled import Unlabelled
from keras_lipconv.export.radius import ExportedRadius
from keras_lipconv.tasks import prediction
from keras_lipconv.tasks.base import Question, Task
from keras_lipconv.tasks.class_evaluation import ClassEvaluation
from keras_lipconv.tasks.margin_losses import margin_loss
from keras_lipconv.tasks.refining import Refinement
from keras_lipconv.tasks.robustness import Attack, Robustness, measure_robustness
from keras_lipconv.utils import progress
from keras_lipconv.utils.aliases import Shape

_FGSM_EPSILONS = {f"{levels}/255": levels / 255 for levels in (1, 2, 4, 8, 16)}


class Classification(Task):
    """The answer is the largest output, or whether a lone output is above its threshold."""

    name = reads = CLASSIFICATION
    refines = True
    # How `predict` and an export read the outputs.
    _reading: ClassVar[TaskName | None] = "classification"

    def evaluate(
        self,
        model: keras.Model,
        data: ImageData,
        epsilons: dict[str, float],
        refinement: Refinement,
        *,
        threshold: float | None = None,
        show_progress: bool = False,
    ) -> ClassEvaluation:
        return ClassEvaluation.of(model, data, epsilons, refinement, threshold, show_progress)

    def loss(
        self,
        name: str,
        radius: float | None,
        temperature: float,
        frozen: keras.Model | None = None,
        targets: TargetFacts | None = None,
    ) -> keras.Loss:
        loss = margin_loss(name, radius, temperature)
        if frozen is None:
            return loss
        if frozen.output_shape[-1] == 1 and name == "cross_entropy":
            loss = keras.losses.BinaryCrossentropy(from_logits=True)
        if gives_probabilities(frozen):
            return losses.AdaptedLoss(loss, to_logits=True)
        return loss

    def metrics(self, frozen: keras.Model | None = None) -> list[keras.Metric | str]:
        if frozen is None or frozen.output_shape[-1] > 1 or gives_probabilities(frozen):
            return ["accuracy"]
        return [keras.metrics.BinaryAccuracy("accuracy", threshold=0.0)]

    def own_loss(self, loss: keras.Loss | str, outputs: int) -> keras.Loss | str:
        loss = keras.tree.flatten(loss)[0]
        if outputs == 1 or takes_indices(loss, outputs):
            return loss
        return losses.AdaptedLoss(loss, one_hot=True)

    def require_bound(self, model: keras.Model, input_shape: Shape) -> keras.Model:
        certifier = Certifier(model)
        certifier.logits_model(input_shape)
        return certifier.inference_model(input_shape)

    def _validation(
        self, data: ImageData, split: Split, epsilon: float
    ) -> keras.callbacks.Callback:
        return Certify(split, epsilon=epsilon, task="classification")

    def epoch_figures(self, logs: Mapping[str, float]) -> str:
        figures = f"loss {logs['loss']:.3g}, accuracy {logs.get('accuracy', math.nan):.1%}"
        if "val_certified_accuracy" in logs:
            figures += f", validation {logs['val_accuracy']:.1%}"
            figures += f" ({logs['val_certified_accuracy']:.1%} certified)"
        return figures

    def predict(
        self, model: keras.Model, samples: Unlabelled, question: Question
    ) -> prediction.Prediction:
        question.refuse_epsilon(self.name)
        return prediction.predict(
            model, samples, question.threshold, self._reading, question.method, question.box
        )

    def attack(
        self, model: keras.Model, data: ImageData, attack: Attack, verbose: bool = False
    ) -> Robustness:
        if attack.name == "fgsm" and data.are_pixels and not attack.epsilons:
            attack = dataclasses.replace(attack, epsilons=_FGSM_EPSILONS)
        attack, split = self.begin_attack(data, attack, verbose)
        return measure_robustness(model, split, attack, verbose and progress.is_watched())

    def exported_certificate(
        self, model: keras.Model, frozen: keras.Model, question: Question
    ) -> ExportedRadius:
        question.refuse_epsilon(self.name)
        return ExportedRadius(model, frozen, question.threshold, self._reading)


class ClassesOrLabels(Classification):
    """The task of a user's model if they name none.

    It is classification, unless the model's loss or its last layer says that each output is a
    label of its own. That shows only once the model is frozen, so `certify` decides it.
    """

    _reading = None


def takes_indices(loss: keras.Loss | str, outputs: int) -> bool:
    """Whether a loss takes class indices."""
    # One sample more than there are outputs, so that no loss broadcasts by accident.
    indices = keras.ops.convert_to_tensor(np.zeros(outputs + 1, "int32"))
    logits = keras.ops.convert_to_tensor(np.ones((outputs + 1, outputs), "float32"))
    try:
        keras.losses.get(loss)(indices, logits)
    except Exception:  # Each loss and backend has errors of its own.
        return False
    return True
