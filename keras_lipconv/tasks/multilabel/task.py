"""How labels are trained for, and which module does each job with them."""

import keras

from keras_lipconv import losses
from keras_lipconv.certification import head
from keras_lipconv.data import ImageData
from keras_lipconv.data.targets.facts import TargetFacts
from keras_lipconv.data.targets.jobs import MULTILABEL
from keras_lipconv.data.unlabelled import Unlabelled
from keras_lipconv.export.radius import ExportedRadius
from keras_lipconv.tasks import prediction
from keras_lipconv.tasks.base import Question, Task
from keras_lipconv.tasks.margin_losses import margin_loss
from keras_lipconv.tasks.multilabel import attacking, scoring
from keras_lipconv.tasks.refining import Refinement
from keras_lipconv.tasks.robustness import Attack, Robustness
from keras_lipconv.tasks.scores import Scores
from keras_lipconv.utils.aliases import Config

_ANSWER = "A label is on if its output is above the threshold."


class Multilabel(Task):
    """A label is on if its output is above the threshold. Each has a radius, and so have all."""

    name = reads = MULTILABEL
    refines = True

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
        return scoring.scores(model, data, epsilons, refinement, threshold, show_progress)

    def loss(
        self,
        name: str,
        radius: float | None,
        temperature: float,
        frozen: keras.Model | None = None,
        targets: TargetFacts | None = None,
    ) -> keras.Loss:
        loss = margin_loss(name, radius, temperature, multi_label=True)
        if _ends_in_sigmoids(frozen):
            return losses.AdaptedLoss(loss, to_logits=True)
        return loss

    def metrics(self, frozen: keras.Model | None = None) -> list[keras.Metric | str]:
        threshold = 0.5 if _ends_in_sigmoids(frozen) else 0.0
        return [keras.metrics.BinaryAccuracy(threshold=threshold)]

    def predict(
        self, model: keras.Model, samples: Unlabelled, question: Question
    ) -> prediction.Prediction:
        question.refuse_epsilon(self.name)
        return prediction.predict(
            model, samples, question.threshold, "multilabel", question.method, question.box
        )

    def attack(
        self, model: keras.Model, data: ImageData, attack: Attack, verbose: bool = False
    ) -> Robustness:
        attack.require_computed_bound(self.name)
        attack, split = self.begin_attack(data, attack, verbose)
        return attacking.measure(model, split, attack, verbose)

    def exported_certificate(
        self, model: keras.Model, frozen: keras.Model, question: Question
    ) -> ExportedRadius:
        question.refuse_epsilon(self.name)
        return ExportedRadius(model, frozen, question.threshold, "multilabel")

    def export_metadata(
        self, model: keras.Model, frozen: keras.Model, question: Question
    ) -> Config:
        answer = head.read(model, frozen, question.threshold, "multilabel").answer
        return {"task": self.name, "answer": _ANSWER, "threshold": answer.threshold}


def _ends_in_sigmoids(frozen: keras.Model | None) -> bool:
    return frozen is not None and head.last_squash(frozen) is keras.activations.sigmoid
