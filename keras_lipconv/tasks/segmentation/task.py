"""How masks are trained for, and which module does each job with them."""

import dataclasses

import keras

from keras_lipconv import losses
from keras_lipconv.certification.certificates.pixel_logits import PixelModel
from keras_lipconv.certification.head import read_pixels
from keras_lipconv.data import ImageData
from keras_lipconv.data.targets.facts import TargetFacts
from keras_lipconv.data.targets.jobs import SEGMENTATION, VOID
from keras_lipconv.data.unlabelled import Unlabelled
from keras_lipconv.export.radius import ExportedPixelRadii
from keras_lipconv.models import pixels
from keras_lipconv.models.recipes import Recipe
from keras_lipconv.tasks.base import Question, Task
from keras_lipconv.tasks.margin_losses import margin_loss
from keras_lipconv.tasks.refining import Refinement
from keras_lipconv.tasks.robustness import Attack, Robustness
from keras_lipconv.tasks.scores import Scores
from keras_lipconv.tasks.segmentation import attacking, scoring
from keras_lipconv.tasks.segmentation.masks import Masks
from keras_lipconv.utils.aliases import Config, Shape

# An image's pixels share one bound, so their margins are far smaller than a classifier's.
_TEMPERATURE = 0.02
_PROBABILITIES = (keras.activations.softmax, keras.activations.sigmoid)
_ANSWER = (
    "Scale the outputs bilinearly to the image's own size. A pixel's class is then its largest "
    "output, or with one output whether that is above the threshold."
)


class Segmentation(Task):
    """Certified are the share of right pixels and the IoU, under one change of the whole image."""

    name = reads = SEGMENTATION
    figure = "mean_iou"
    figure_title = "mean IoU"

    def evaluate(
        self,
        model: keras.Model,
        data: ImageData,
        epsilons: dict[str, float],
        refinement: Refinement,
        *,
        threshold: float | None = None,
        show_progress: bool = False,
    ) -> Scores:
        return scoring.scores(PixelModel(model, threshold), data, epsilons, show_progress)

    def adapted(self, recipe: Recipe) -> Recipe:
        return dataclasses.replace(recipe, offset=None, temperature=_TEMPERATURE)

    def loss(
        self,
        name: str,
        radius: float | None,
        temperature: float,
        frozen: keras.Model | None = None,
        targets: TargetFacts | None = None,
    ) -> keras.Loss:
        if radius is None and name == "offset_cross_entropy":
            radius = 0.0  # The default margin is one for a whole image.
        if frozen is None:
            return margin_loss(name, radius, temperature, ignore_class=VOID)
        void = scoring.void_among(frozen.output_shape[-1])
        loss = margin_loss(name, radius, temperature, ignore_class=void)
        if read_pixels(frozen).answer.squash in _PROBABILITIES:
            return losses.AdaptedLoss(loss, to_logits=True)
        return loss

    def metrics(self, frozen: keras.Model | None = None) -> list[keras.Metric | str]:
        if frozen is None or frozen.output_shape[-1] == 1:
            return []  # Keras's metrics for one output would count the void pixels.
        classes = frozen.output_shape[-1]
        void = scoring.void_among(classes)
        return [keras.metrics.MeanIoU(classes, "mean_iou", ignore_class=void, sparse_y_pred=False)]

    def require_outputs(self, shape: Shape, targets: TargetFacts) -> None:
        if shape[-1:] == (1,):  # One logit tells two classes apart.
            shape = (*shape[:-1], 2)
        super().require_outputs(shape, targets)

    def predict(self, model: keras.Model, samples: Unlabelled, question: Question) -> Masks:
        question.require_global(self.name)
        return Masks.of(model, samples, question.threshold, question.epsilon_for(model))

    def attack(
        self, model: keras.Model, data: ImageData, attack: Attack, verbose: bool = False
    ) -> Robustness:
        attack.require_plain(self.name)
        attack, split = self.begin_attack(data, attack, verbose)
        return attacking.measure(model, data, split, attack, verbose)

    def exported_certificate(
        self, model: keras.Model, frozen: keras.Model, question: Question
    ) -> ExportedPixelRadii:
        question.refuse_epsilon(self.name)
        return ExportedPixelRadii(frozen, question.threshold)

    def export_metadata(
        self, model: keras.Model, frozen: keras.Model, question: Question
    ) -> Config:
        info = pixels.data_info(model)
        legend = info.legend if info else None
        return {
            "task": self.name,
            "answer": _ANSWER,
            "threshold": read_pixels(frozen, question.threshold).answer.threshold,
            "mask_values": legend["values"] if legend else None,
        }
