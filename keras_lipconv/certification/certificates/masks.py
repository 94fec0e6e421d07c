"""How many pixels of a segmentation an attack can turn."""

import dataclasses
import math
import os
from collections.abc import Sequence
from typing import NamedTuple

import keras
import numpy as np

from keras_lipconv.certification import head, outputs, samples
from keras_lipconv.certification.answers import Answer, class_indices
from keras_lipconv.certification.certificates import radius_picture
from keras_lipconv.certification.samples import Labels, Samples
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

    def plot(self, x: Samples, path: str | os.PathLike, count: int = 4) -> None:
        """Write a PNG of the first images of `x`, with their classes and each pixel's radius."""
        shape = (*self.radii.shape[1:], None)
        count = arguments.integer("count", count, 1, 32)
        images, _ = next(samples.batches(x, None, shape, count))
        radius_picture.write(path, images, self.predictions, self.radii)


def certify_segmentation(
    model: keras.Model,
    x: Samples,
    masks: Labels,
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
    (certificate,) = certificates_at(
        model, x, masks, [epsilon], ignore_class, threshold, batch_size, rounding
    )
    return certificate


def certificates_at(
    model: keras.Model,
    x: Samples,
    masks: Labels,
    epsilons: Sequence[float],
    ignore_class: int | None,
    threshold: float | None,
    batch_size: int = 8,
    rounding: str = "modelled",
) -> list[SegmentationCertificate]:
    """Do what `certify_segmentation` does at each radius, with one bound and one pass."""
    epsilons = [arguments.number("epsilon", epsilon) for epsilon in epsilons]
    answers: list[Answer] = []

    def logits_of(frozen: keras.Model) -> keras.Model:
        classifier = head.read_pixels(frozen, threshold)
        answers.append(classifier.answer)
        return classifier.logits

    by_radius: list[list[_Image]] = [[] for _ in epsilons]
    for bounded, inputs, batch, labels in outputs.run(
        model, x, masks, batch_size, rounding, logits_of
    ):
        rounded = bounded.reach(inputs, 0.0)
        slope = bounded.bound + bounded.allowance.slope
        for images, epsilon in zip(by_radius, epsilons, strict=True):
            reach = bounded.reach(inputs, epsilon)
            for index, logits in enumerate(batch):
                mask = None if labels is None else labels[index]
                moves = _Moves(rounded[index], reach[index], slope, answers[0].tie)
                images.append(_certify_image(logits, mask, ignore_class, moves))
    return [
        _joined(images, epsilon, bounded.bound, ignore_class)
        for images, epsilon in zip(by_radius, epsilons, strict=True)
    ]


def _joined(
    images: list["_Image"], epsilon: float, bound: float, ignore_class: int | None
) -> SegmentationCertificate:
    counted = sum(image.counted for image in images)
    if not counted:
        raise ValueError(f"Every pixel of `masks` has the ignored label {ignore_class}.")
    right = sum(image.right for image in images)
    flips = np.array([image.flips for image in images])
    overlaps = np.ma.masked_invalid([image.overlaps for image in images]).mean(0).filled(np.nan)
    return SegmentationCertificate(
        predictions=np.stack([image.predictions for image in images]),
        radii=np.stack([image.radii for image in images]),
        flips=flips,
        accuracy=right / counted,
        certified_accuracy=(right - int(flips.sum())) / counted,
        iou=overlaps[:, 0],
        certified_iou=overlaps[:, 1],
        epsilon=epsilon,
        lipschitz_bound=bound,
    )


class _Moves(NamedTuple):
    """How far all of one image's logits can move together, in the L2 norm."""

    by_rounding: float
    at_epsilon: float
    per_input: float
    tie: float


class _Image(NamedTuple):
    """One image's part of the certificate. `right` and `counted` are numbers of pixels."""

    predictions: np.ndarray
    radii: np.ndarray
    flips: int
    overlaps: np.ndarray
    right: int
    counted: int


def _certify_image(
    logits: np.ndarray, mask: np.ndarray | None, ignored: int | None, moves: _Moves
) -> _Image:
    sizes = logits.shape[:-1]
    predicted, distances = _distances(logits.reshape(-1, logits.shape[-1]), moves.tie)
    if mask is None:
        true = np.where(predicted == ignored, -1, predicted)
    else:
        true = _classes(mask, sizes, distances.shape[1], ignored)
    nearest = distances.min(1)
    is_right = predicted == true
    spare = np.where(is_right | (true < 0), nearest - moves.by_rounding, 0.0)
    with np.errstate(divide="ignore", invalid="ignore"):
        radii = np.where(spare > 0, spare / moves.per_input, 0)
    budget = moves.at_epsilon**2
    return _Image(
        predictions=predicted.astype("int32").reshape(sizes),
        # Downward, so that storing it in half the room cannot enlarge it.
        radii=np.nextafter(radii.astype("float32"), 0).reshape(sizes),
        flips=len(_totals(nearest[is_right], budget)) - 1,
        overlaps=_overlaps(predicted, true, distances, budget),
        right=int(is_right.sum()),
        counted=int((true >= 0).sum()),
    )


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
    if ignored is None:
        counts = np.ones(len(labels), bool)
    elif labels.shape[1] == 1:
        counts = labels[:, 0] != ignored
    else:  # A void pixel's one-hot row is empty, or holds the ignored label throughout.
        counts = ~((labels == 0).all(1) | (labels == ignored).all(1))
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
        inside = true == index
        claimed = predicted == index
        outside = ~inside & ~claimed & (true >= 0)
        hits = (inside & claimed).sum()
        union = (true >= 0).sum() - outside.sum()
        losses = _totals(distances[inside & claimed].min(1), budget)
        gains = _totals(distances[outside, index], budget)
        added = np.searchsorted(gains, budget - losses, "right") - 1
        found[index, 0] = hits / union
        found[index, 1] = np.min((hits - np.arange(len(losses))) / (union + added))
    return found
