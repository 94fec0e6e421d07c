"""Several labels for each sample, each of which is on or off."""

import keras
import numpy as np

from keras_lipconv import losses
from keras_lipconv.certification import Certificate
from keras_lipconv.certification.box import Limits
from keras_lipconv.certification.head import last_squash
from keras_lipconv.data.targets.facts import TargetFacts
from keras_lipconv.data.unlabelled import Unlabelled
from keras_lipconv.export.radius import ExportedRadius
from keras_lipconv.tasks import findings, prediction, refining
from keras_lipconv.tasks.arrays import Arrays, ArrayTask
from keras_lipconv.tasks.margin_losses import margin_loss
from keras_lipconv.tasks.refining import GLOBAL, Refined, Refinement
from keras_lipconv.tasks.scores import Score, Scores
from keras_lipconv.utils.tables import Table, percent


class Multilabel(ArrayTask):
    """A label is on if its output is above the threshold. A radius holds for all labels at once."""

    name = "multilabel"
    advice = (
        "`predict` and `export` take it. In Python, "
        "`keras_lipconv.evaluate(model, (x, y), task='multilabel')` certifies a model on arrays, "
        "and `keras_lipconv.attacks.audit` attacks it. To train one, call `compile_with_recipe` "
        "with that task, and then `fit`."
    )

    def evaluate(
        self,
        model: keras.Model,
        data: Arrays,
        epsilons: dict[str, float],
        *,
        threshold: float | None = None,
        show_progress: bool = False,
    ) -> Scores:
        return self.evaluate_refined(model, data, epsilons, GLOBAL, threshold=threshold)

    def evaluate_refined(
        self,
        model: keras.Model,
        data: Arrays,
        epsilons: dict[str, float],
        refinement: Refinement,
        *,
        threshold: float | None = None,
        show_progress: bool = False,
    ) -> Scores:
        certifier = refinement.certifier(model, threshold, "multilabel")
        found = certifier.up_to(-1, data.x, data.y).unrefined()

        def search(positions: np.ndarray, enough: np.ndarray) -> np.ndarray:
            return certifier.up_to(enough, data.x[positions], data.y[positions]).radii

        refined = None
        if refinement.is_on:
            refined = Refined.of(found, search, epsilons, refinement, show_progress)
            frozen = certifier.inference_model(data.x.shape[1:])
            refined = refined.with_attack(
                model, frozen, lambda rows: data.x[rows], threshold, "multilabel", show_progress
            )
        certified = {name: found.certified_accuracy(epsilon) for name, epsilon in epsilons.items()}
        labels, predictions = _as_rows(found)
        names = prediction.class_names(model, labels.shape[1])[-labels.shape[1] :]
        return Scores(
            data,
            epsilons,
            scores=[Score("accuracy", "every label right", found.accuracy, certified)],
            lipschitz_bound=found.lipschitz_bound,
            certificates=dict.fromkeys(epsilons, found),
            columns={
                "label": [prediction.label_names(names, row) for row in labels],
                "prediction": [prediction.label_names(names, row) for row in predictions],
                "radius": found.radii.tolist(),
            },
            report=[
                refining.curve_section({"test": found.radii}, epsilons, "test", refined),
                findings.Section("Labels", [_label_table(names, labels, predictions)]),
            ],
            refined=refined,
        )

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
        self,
        model: keras.Model,
        samples: Unlabelled,
        threshold: float | None,
        method: str,
        box: Limits | None,
    ) -> prediction.Prediction:
        return prediction.predict(model, samples, threshold, "multilabel", method, box)

    def exported_radius(
        self, model: keras.Model, frozen: keras.Model, threshold: float | None
    ) -> ExportedRadius:
        return ExportedRadius(model, frozen, threshold, "multilabel")


def _ends_in_sigmoids(frozen: keras.Model | None) -> bool:
    return frozen is not None and last_squash(frozen) is keras.activations.sigmoid


def _as_rows(found: Certificate) -> tuple[np.ndarray, np.ndarray]:
    """Return the true and the predicted labels with a column each, even if there is only one."""
    count = len(found.radii)
    return np.asarray(found.labels).reshape(count, -1), found.predictions.reshape(count, -1)


def _label_table(names: tuple[str, ...], labels: np.ndarray, predictions: np.ndarray) -> Table:
    rows = []
    for name, true, predicted in zip(names, labels.T, predictions.T, strict=True):
        accuracy = percent(np.mean(true == predicted))
        rows.append([name, f"{true.sum():,}", f"{predicted.sum():,}", accuracy])
    return Table(["label", "samples with it", "predicted", "right"], rows)
