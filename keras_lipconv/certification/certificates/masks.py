"""How many pixels of a segmentation an attack can turn."""

import dataclasses
import os

import keras
import numpy as np

from keras_lipconv.certification import outputs, samples
from keras_lipconv.certification.certificates import radius_picture
from keras_lipconv.certification.certificates.pixel_logits import (
    PixelLogits,
    PixelModel,
    Tally,
    mean_over_images,
)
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
    epsilon = arguments.number("epsilon", epsilon)
    pixel_model = PixelModel(model, threshold, rounding)
    images = []
    for inputs, labels in outputs.of_one_shape(model, x, masks, batch_size):
        for index, logits in enumerate(pixel_model(inputs)):
            mask = None if labels is None else labels[index]
            images.append(_certified(logits, mask, ignore_class, epsilon))
    predictions, radii, tallies = zip(*images, strict=True)
    counted = sum(tally.counted for tally in tallies)
    if not counted:
        raise ValueError(f"Every pixel of `masks` has the ignored label {ignore_class}.")
    right = sum(tally.right for tally in tallies)
    flips = np.concatenate([tally.flips for tally in tallies])
    return SegmentationCertificate(
        predictions=np.stack(predictions),
        radii=np.stack(radii),
        flips=flips,
        accuracy=right / counted,
        certified_accuracy=(right - int(flips.sum())) / counted,
        iou=mean_over_images([tally.iou for tally in tallies]),
        certified_iou=mean_over_images([tally.certified_iou[0] for tally in tallies]),
        epsilon=epsilon,
        lipschitz_bound=pixel_model.prepared.bound,
    )


def _certified(
    logits: PixelLogits, mask: np.ndarray | None, ignored: int | None, epsilon: float
) -> tuple[np.ndarray, np.ndarray, Tally]:
    """Return one image's classes, their radii, and how they compare with its mask."""
    predicted, radii = logits.answers()
    if mask is None:
        true = np.where(predicted == ignored, -1, predicted)
    else:
        true = logits.true_classes(mask, ignored, None)
    radii[(true != predicted) & (true >= 0)] = 0
    return predicted, radii, logits.tally(true, [epsilon])
