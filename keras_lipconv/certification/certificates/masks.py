"""How many pixels of a segmentation an attack can turn."""

import dataclasses
import math
import os
from typing import Any

import keras
import numpy as np

from keras_lipconv.certification import head, outputs, samples
from keras_lipconv.certification.answers import Answer, class_indices
from keras_lipconv.certification.certificates import radius_picture
from keras_lipconv.utils import arguments


@dataclasses.dataclass(frozen=True, eq=False)
class SegmentationCertificate:
    """What `certify_segmentation` returns.

    Attributes:
        predictions: Each pixel's class.
        radii: For each pixel, the L2 change of the whole image that it withstands; 0 if wrong.
        flips: For each image, the most right pixels that one change up to `epsilon` can turn wrong.
        accuracy: The share of all pixels that are right.
        certified_accuracy: The least that an attack on every image can leave of it.
        iou: For each class, intersection over union: the mean over the images whose mask has that
            class, or NaN if none has.
        certified_iou: The least that an attack on that class can leave of it.
        epsilon: As given.
        lipschitz_bound: The bound from the image to all its logits.

    Example:
        >>> model = keras.Sequential([keras.Input((1, 2, 1)), keras.layers.Identity()])
        >>> found = certify_segmentation(model, [[[[0.3], [-0.4]]]], [[[1, 0]]], 0.45)
        >>> found.radii.astype(float).round(3).tolist(), found.flips.tolist()
        ([[[0.3, 0.4]]], [1])
    """

    predictions: np.ndarray = dataclasses.field(repr=False)
    radii: np.ndarray = dataclasses.field(repr=False)
    flips: np.ndarray = dataclasses.field(repr=False)
    accuracy: float
    certified_accuracy: float
    iou: np.ndarray
    certified_iou: np.ndarray
    epsilon: float
    lipschitz_bound: float

    def plot(self, x: Any, path: str | os.PathLike, count: int = 4) -> None:
        """Write a PNG of the first images of `x`, with their classes and each pixel's radius."""
        shape = (*self.radii.shape[1:], None)
        images, _ = next(samples.batches(x, None, shape, arguments.integer("count", count, 1, 32)))
        radius_picture.write(path, images, self.predictions, self.radii)


def certify_segmentation(
    model: keras.Model,
    x: Any,
    masks: Any,
    epsilon: float,
    *,
    ignore_class: int | None = None,
    batch_size: int = 8,
    threshold: float | None = None,
    rounding: str = "modelled",
) -> SegmentationCertificate:
    """Compute the pixel accuracy and IoU that survive any change of L2 norm up to `epsilon`.

    All of an image's logits together move by at most L * epsilon, so an attack cannot turn every
    pixel that it could turn alone. That budget is spent here on the cheapest ones.

    Args:
        model: From images, sequences or volumes to one logit or several per pixel, channels last.
            A final softmax or sigmoid is looked through.
        x: Samples of one size, as in `certify`, like the arguments not listed here.
        masks: Each pixel's label, in any form that `certify` takes. `None` takes those of a data
            set `x`, or else the model's own predictions.
        epsilon: The radius for a whole image, in the units of `x`.
        ignore_class: A label whose pixels do not count, such as 255.

    Returns:
        A `SegmentationCertificate`, with clean and certified figures and each pixel's radius.

    Raises:
        NoBoundError: A layer or an op has no known bound.

    Example:
        >>> model = keras.Sequential([keras.Input((1, 4, 1)), keras.layers.Identity()])
        >>> found = certify_segmentation(model, np.ones((1, 1, 4, 1)), np.ones((1, 1, 4)), 1.5)
        >>> found.accuracy, found.certified_accuracy
        (1.0, 0.5)
    """
    epsilon = arguments.number("epsilon", epsilon)
    answers: list[Answer] = []

    def logits_of(frozen: keras.Model) -> keras.Model:
        classifier = head.read_pixels(frozen, threshold)
        answers.append(classifier.answer)
        return classifier.logits

    predictions, radii, flips, overlaps, right, counted = [], [], [], [], 0, 0
    for bounded, inputs, batch, labels in outputs.run(
        model, x, masks, batch_size, rounding, logits_of
    ):
        rounded, budgets = bounded.reach(inputs, 0.0), bounded.reach(inputs, epsilon) ** 2
        for index, logits in enumerate(batch):
            predicted, distances = _distances(logits.reshape(-1, logits.shape[-1]), answers[0].tie)
            classes = distances.shape[1]
            true = np.where(predicted == ignore_class, -1, predicted)
            if labels is not None:
                true = _classes(labels[index], logits.shape[:-1], classes, ignore_class)
            nearest, is_right = distances.min(1), predicted == true
            spare = np.where(is_right | (true < 0), nearest - rounded[index], 0.0)
            with np.errstate(divide="ignore", invalid="ignore"):
                radius = np.where(spare > 0, spare / (bounded.bound + bounded.allowance.slope), 0)
            # Downward, so that storing it in half the room cannot enlarge it.
            radii.append(np.nextafter(radius.astype("float32"), 0).reshape(logits.shape[:-1]))
            predictions.append(predicted.astype("int32").reshape(logits.shape[:-1]))
            flips.append(len(_totals(nearest[is_right], budgets[index])) - 1)
            overlaps.append(_overlaps(predicted, true, distances, budgets[index]))
            right, counted = right + int(is_right.sum()), counted + int((true >= 0).sum())
    if not counted:
        raise ValueError(f"Every pixel of `masks` has the ignored label {ignore_class}.")
    iou, certified_iou = np.ma.masked_invalid(overlaps).mean(0).filled(np.nan).T
    maps = np.stack(predictions), np.stack(radii), np.array(flips)
    accuracies = right / counted, (right - sum(flips)) / counted
    return SegmentationCertificate(*maps, *accuracies, iou, certified_iou, epsilon, bounded.bound)


def _distances(logits: np.ndarray, tie: float) -> tuple[np.ndarray, np.ndarray]:
    """Return each pixel's class, and how far its logits must move for each other one to tie."""
    if logits.shape[1] == 1:
        predicted = (logits[:, 0] > 0).astype("int64")
        distances = np.abs(logits).repeat(2, 1) - tie
    else:
        predicted = logits.argmax(1)
        distances = (logits.max(1)[:, None] - logits - tie) / math.sqrt(2)
    distances = np.maximum(distances, 0)
    distances[np.arange(len(logits)), predicted] = np.inf
    return predicted, distances


def _classes(
    mask: np.ndarray, sizes: tuple[int, ...], classes: int, ignored: int | None
) -> np.ndarray:
    """Return a mask's class indices in a row, with -1 for what is ignored."""
    if mask.shape not in (sizes, (*sizes, 1), (*sizes, classes)):
        raise ValueError(
            f"A mask must have the shape {sizes} of the model's output, or be one-hot with "
            f"{classes} classes. Received: shape {mask.shape}"
        )
    labels = mask.reshape(math.prod(sizes), -1)
    if labels.shape[1] == 1:
        counts = labels[:, 0] != ignored
    else:  # A void pixel's one-hot row is empty, or holds the ignored label throughout.
        is_empty = (labels == 0).all(1) | (labels == ignored).all(1)
        counts = ~is_empty if ignored is not None else np.ones(len(labels), bool)
    true = np.full(len(labels), -1)
    true[counts] = class_indices(labels[counts], classes)
    true[true == ignored] = -1
    return true


def _totals(distances: np.ndarray, budget: float) -> np.ndarray:
    """Return what it costs to turn the cheapest 0, 1, 2, ... pixels, as far as the budget goes."""
    costs = distances**2 * (1 - 1e-7)  # This outweighs the rounding of a long sum.
    totals = np.r_[0.0, np.cumsum(np.sort(costs[costs <= budget]))]
    return totals[totals <= budget]


def _overlaps(
    predicted: np.ndarray, true: np.ndarray, distances: np.ndarray, budget: float
) -> np.ndarray:
    """Return each class's IoU, and its least over all ways to share out the budget."""
    found = np.full((distances.shape[1], 2), np.nan)
    for index in np.unique(true[true >= 0]):
        inside, claimed = true == index, predicted == index
        outside = ~inside & ~claimed & (true >= 0)
        hits, union = (inside & claimed).sum(), (true >= 0).sum() - outside.sum()
        losses = _totals(distances[inside & claimed].min(1), budget)
        gains = _totals(distances[outside, index], budget)
        added = np.searchsorted(gains, budget - losses, "right") - 1
        found[index] = hits / union, np.min((hits - np.arange(len(losses))) / (union + added))
    return found
