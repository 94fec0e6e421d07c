"""A class for each pixel."""

import dataclasses
import functools

import keras
import numpy as np

from keras_lipconv import losses
from keras_lipconv.certification import SegmentationCertificate
from keras_lipconv.certification.certificates.masks import certificates_at
from keras_lipconv.certification.head import read_pixels
from keras_lipconv.data import MaskedImages
from keras_lipconv.data.targets.facts import TargetFacts
from keras_lipconv.tasks.arrays import Arrays, ArrayTask
from keras_lipconv.tasks.base import Source
from keras_lipconv.tasks.findings import Picture, Section
from keras_lipconv.tasks.margin_losses import margin_loss
from keras_lipconv.tasks.scores import Score, Scores
from keras_lipconv.utils.aliases import Config
from keras_lipconv.utils.tables import Table, percent

# The label that `load_masks` gives a pixel of no class.
_VOID = 255
# An image's pixels share one bound, so their margins are far smaller than a classifier's.
_TEMPERATURE = 0.02
_PROBABILITIES = (keras.activations.softmax, keras.activations.sigmoid)


class Segmentation(ArrayTask):
    """Certified are the share of right pixels and the IoU, under one change of the whole image."""

    name = "segmentation"
    advice = (
        "In Python, `keras_lipconv.data.load_masks` reads folders of images and masks, and "
        "`keras_lipconv.evaluate(model, data, task='segmentation')` certifies a model on those or "
        "on `(images, masks)`. To train one, such as a `models.LipUNet`, call "
        "`compile_with_recipe` with that task, and then `fit`."
    )

    def read(
        self, model: keras.Model, source: Source, input_max: float | None, reading: Config
    ) -> tuple[keras.Model, Arrays]:
        if not isinstance(source, MaskedImages):
            return super().read(model, source, input_max, reading)
        model, data = super().read(model, (source.images, source.masks), input_max, reading)
        return model, dataclasses.replace(data, names=source.files, are_pixels=True)

    def evaluate(
        self,
        model: keras.Model,
        data: Arrays,
        epsilons: dict[str, float],
        *,
        threshold: float | None = None,
        show_progress: bool = False,
    ) -> Scores:
        void = _void_label(model, data)
        at_each = certificates_at(model, data.x, data.y, list(epsilons.values()), void, threshold)
        found = dict(zip(epsilons, at_each, strict=True))
        first = at_each[0]  # The clean figures are the same at every radius.
        accuracies = {name: each.certified_accuracy for name, each in found.items()}
        overlaps = {name: _mean(each.certified_iou) for name, each in found.items()}
        picture = Picture(
            "Some images, each pixel's class, and its radius", functools.partial(first.plot, data.x)
        )
        return Scores(
            data,
            epsilons,
            scores=[
                Score("accuracy", "pixels right", first.accuracy, accuracies),
                Score("mean_iou", "mean IoU", _mean(first.iou), overlaps),
            ],
            lipschitz_bound=first.lipschitz_bound,
            certificates=found,
            columns={
                f"most pixels turned at {name}": each.flips.tolist() for name, each in found.items()
            },
            report=[
                Section("IoU of each class", [_class_table(first, found)]),
                Section("Each pixel's radius", [picture]),
            ],
        )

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
            return margin_loss(name, radius, _TEMPERATURE, ignore_class=_VOID)
        void = _void_among(frozen.output_shape[-1])
        loss = margin_loss(name, radius, _TEMPERATURE, ignore_class=void)
        if read_pixels(frozen).answer.squash in _PROBABILITIES:
            return losses.AdaptedLoss(loss, to_logits=True)
        return loss

    def metrics(self, frozen: keras.Model | None = None) -> list[keras.Metric | str]:
        if frozen is None or frozen.output_shape[-1] == 1:
            return []  # Keras's metrics for one output would count the void pixels.
        classes = frozen.output_shape[-1]
        void = _void_among(classes)
        return [keras.metrics.MeanIoU(classes, "mean_iou", ignore_class=void, sparse_y_pred=False)]


def _void_label(model: keras.Model, data: Arrays) -> int | None:
    outputs = model(data.x[:1], training=False)
    return _void_among(keras.tree.flatten(outputs)[0].shape[-1])


def _void_among(classes: int) -> int | None:
    """Return the label of void pixels, unless there are so many classes that it is one of them."""
    if classes > _VOID:
        return None
    return _VOID


def _mean(by_class: np.ndarray) -> float:
    """A class that no mask has is NaN, and does not count."""
    return float(np.nanmean(by_class))


def _class_table(
    first: SegmentationCertificate, found: dict[str, SegmentationCertificate]
) -> Table:
    rows = []
    for index in np.flatnonzero(~np.isnan(first.iou)):
        certified = [percent(each.certified_iou[index]) for each in found.values()]
        rows.append([str(index), percent(first.iou[index]), *certified])
    return Table(["class", "clean", *(f"certified {name}" for name in found)], rows)
