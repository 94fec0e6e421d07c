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
from keras_lipconv.certification.box import Limits
from keras_lipconv.certification.head import gives_probabilities
from keras_lipconv.data import ImageData, MaskedImages
from keras_lipconv.data.batches import channel_statistics
from keras_lipconv.data.images import photos
from keras_lipconv.data.targets.facts import TargetFacts
from keras_lipconv.data.unlabelled import Unlabelled
from keras_lipconv.export.radius import ExportedRadius
from keras_lipconv.models import catalogue
from keras_lipconv.models.families import smoothlipnet
from keras_lipconv.tasks import class_data, prediction
from keras_lipconv.tasks.base import Source, Task
from keras_lipconv.tasks.class_evaluation import ClassEvaluation
from keras_lipconv.tasks.epsilons import EPSILONS, SIGNALS_READ, for_rows, for_signals
from keras_lipconv.tasks.margin_losses import margin_loss
from keras_lipconv.tasks.refining import GLOBAL, Refinement
from keras_lipconv.tasks.robustness import NORMS, Attack, Robustness, measure_robustness
from keras_lipconv.utils import progress
from keras_lipconv.utils.aliases import Config, Shape

# On images this small, LipConvNet certifies as many as SmoothLipNet, in less time.
_TINY_SIDE = 8

_FGSM_EPSILONS = {f"{levels}/255": levels / 255 for levels in (1, 2, 4, 8, 16)}


class Classification(Task[ImageData]):
    """The answer is the largest output, or whether a lone output is above its threshold."""

    name = "classification"
    # How `predict` and an export read the outputs.
    _reading: ClassVar[TaskName | None] = "classification"

    def read(
        self, model: keras.Model, source: Source, input_max: float | None, reading: Config
    ) -> tuple[keras.Model, ImageData]:
        if isinstance(source, MaskedImages):
            raise ValueError('These are images with masks. Pass `task="segmentation"`.')
        data = class_data.read(model, source, reading)
        white = class_data.white_of(model, source, data, input_max)
        return class_data.on_data(model, data, white), data

    def describe(self, data: ImageData, in_full: bool = False) -> str:
        return class_data.describe(data, in_full)

    def default_epsilons(self, data: ImageData) -> dict[str, float]:
        if not data.are_signals:
            return EPSILONS
        if data.preparation:  # Each number has a deviation of 1.
            return for_rows([1.0])
        split = next(iter(data.splits.values()))
        if data.noun == "row":
            _, deviations = channel_statistics(split)
            return for_rows(deviations)
        x, _ = split.sample(SIGNALS_READ).arrays()
        return for_signals(x)

    def evaluate(
        self,
        model: keras.Model,
        data: ImageData,
        epsilons: dict[str, float],
        *,
        threshold: float | None = None,
        show_progress: bool = False,
    ) -> ClassEvaluation:
        return ClassEvaluation.of(model, data, epsilons, GLOBAL, threshold, show_progress)

    def evaluate_refined(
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

    def default_model(self, data: ImageData, unlabelled: int = 0) -> str:
        if data.are_signals:
            return catalogue.SIGNAL_DEFAULTS[data.noun]
        if max(data.image_shape[:2]) <= _TINY_SIDE:
            return "lipconvnet-5"
        if photos.are_few(data, unlabelled):
            return "widelipnet-3"
        best = [family for family in catalogue.CATALOGUE.values() if family.recommended][-1]
        if best.name == "smoothlipnet":
            return smoothlipnet.preset_for(data.image_shape)
        return best.name

    def own_loss(self, loss: keras.Loss | str, outputs: int) -> keras.Loss | str:
        loss = keras.tree.flatten(loss)[0]
        if outputs == 1 or takes_indices(loss, outputs):
            return loss
        return losses.AdaptedLoss(loss, one_hot=True)

    def require_bound(self, model: keras.Model, input_shape: Shape) -> keras.Model:
        certifier = Certifier(model)
        certifier.logits_model(input_shape)
        return certifier.inference_model(input_shape)

    def validation(
        self, data: ImageData, epsilon: float | None = None
    ) -> list[keras.callbacks.Callback]:
        if not data.validation:
            return []
        if epsilon is None:
            epsilon = min(self.default_epsilons(data).values())
        return [Certify(data.validation, epsilon=epsilon, task="classification")]

    def epoch_figures(self, logs: Mapping[str, float]) -> str:
        figures = f"loss {logs['loss']:.3g}, accuracy {logs.get('accuracy', math.nan):.1%}"
        if "val_certified_accuracy" in logs:
            figures += f", validation {logs['val_accuracy']:.1%}"
            figures += f" ({logs['val_certified_accuracy']:.1%} certified)"
        return figures

    def predict(
        self,
        model: keras.Model,
        samples: Unlabelled,
        threshold: float | None,
        method: str,
        box: Limits | None,
    ) -> prediction.Prediction:
        return prediction.predict(model, samples, threshold, self._reading, method, box)

    def attack(
        self, model: keras.Model, data: ImageData, attack: Attack, verbose: bool = False
    ) -> Robustness:
        epsilons = attack.epsilons or self._attacked_epsilons(data, attack.name)
        split = data.test.sample(attack.count, attack.seed)
        how = f"{NORMS[attack.name]} {attack.name.upper()}"
        progress.say(f"Attacking {len(split):,} {data.noun}s with {how}.", verbose)
        attack = dataclasses.replace(attack, epsilons=epsilons)
        return measure_robustness(model, split, attack, verbose and progress.is_watched())

    def exported_radius(
        self, model: keras.Model, frozen: keras.Model, threshold: float | None
    ) -> ExportedRadius:
        return ExportedRadius(model, frozen, threshold, self._reading)

    def _attacked_epsilons(self, data: ImageData, attack: str) -> dict[str, float]:
        if attack == "fgsm" and not data.are_signals:
            return _FGSM_EPSILONS
        return self.default_epsilons(data)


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
