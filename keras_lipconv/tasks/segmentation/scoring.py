"""A model's masks against the true ones, each at the size of its own image."""

import functools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from keras_lipconv.certification.certificates import radius_picture
from keras_lipconv.certification.certificates.pixel_logits import (
    PixelLogits,
    PixelModel,
    Tally,
    mean_over_images,
)
from keras_lipconv.data import ImageData, Split
from keras_lipconv.data.images import units
from keras_lipconv.data.masks import mask_values
from keras_lipconv.data.targets.jobs import VOID
from keras_lipconv.data.targets.maps import nearest
from keras_lipconv.tasks import scores as scored
from keras_lipconv.tasks.findings import Picture, Section
from keras_lipconv.tasks.scores import Figures, Score, Scores
from keras_lipconv.utils import progress
from keras_lipconv.utils.tables import Table, percent

_DRAWN = 4
_IOU = (
    "A class's IoU is the mean over the images whose mask has that class, and the mean IoU is the "
    "mean over the classes. Void pixels do not count."
)
_RED = (
    "A pixel is red if it is wrong, or if its margin is below the allowance for rounding, which is "
    "up to {:.2g} here. That allowance is for all pixels together, so the figures above pay it "
    "only once."
)


class Compared(NamedTuple):
    """One image's logits, its true classes, and how the two compare."""

    logits: PixelLogits
    true: np.ndarray
    tally: Tally


def scores(
    model: PixelModel, data: ImageData, epsilons: dict[str, float], show_progress: bool
) -> Scores:
    """Certify the masks of every split."""
    require_same_classes(model, data)
    splits = scored.splits_of(data)
    tallies: dict[str, list[Tally]] = {name: [] for name in splits}
    with progress.bar("Certifying", sum(map(len, splits.values())), show_progress) as bar:
        for name, split in splits.items():
            for batch in scored.batches_of(split):
                tallies[name] += [each.tally for each in compared(model, batch, epsilons)]
                bar.update(len(batch))
    by_split = {name: _figures(splits[name], own, epsilons) for name, own in tallies.items()}
    classes = _class_table(data.class_names, tallies[data.test_name], epsilons)
    few = data.test.subset(slice(_DRAWN))
    draw = functools.partial(_draw, model, few)
    picture = Picture("Some images, each pixel's class, and its radius", draw)
    rounding = max(logits.rounding for logits in model(few.images(slice(None))))
    report = [
        Section("IoU of each class", [_IOU, classes]),
        Section("Each pixel's radius", [picture, _RED.format(rounding)]),
    ]
    return Scores(data, epsilons, by_split, model.prepared.bound, report)


def require_same_classes(model: PixelModel, data: ImageData) -> None:
    """Raise if the classes were numbered by the values in some files, and are not the model's."""
    if data.legend:
        (logits,) = model(data.test.images([0]))
        if logits.classes != len(data.class_names):
            raise mask_values.miscounted(len(data.class_names), logits.classes)


def compared(model: PixelModel, batch: Split, epsilons: dict[str, float]) -> Iterator[Compared]:
    """Yield each of a few images. The radii are in the units of its file."""
    radii = np.array(list(epsilons.values()))
    for position, logits in enumerate(model(batch.images(slice(None)))):
        mask = batch.own_target(position)
        size = mask.shape if batch.has_own_targets else None
        true = logits.true_classes(mask, void_among(logits.classes), size)
        around_input = units.input_radii(radii, [batch.stretches[position]])
        yield Compared(logits, true, logits.tally(true, around_input.tolist()))


def void_among(classes: int) -> int | None:
    """Return the label of void pixels, unless there are so many classes that it is one of them."""
    if classes > VOID:
        return None
    return VOID


def mean_iou(overlaps: Sequence[np.ndarray]) -> float:
    """Return the mean over images and then over classes. One that no mask has does not count."""
    return float(np.nanmean(mean_over_images(overlaps)))


def iou_score(tallies: Sequence[Tally], epsilons: dict[str, float]) -> Score:
    """Return the mean IoU of these images."""
    if not any(tally.counted for tally in tallies):
        raise ValueError(f"Every pixel of the masks is void, with the label {VOID}.")
    certified = {
        name: mean_iou([tally.certified_iou[row] for tally in tallies])
        for row, name in enumerate(epsilons)
    }
    return Score("mean_iou", "mean IoU", mean_iou([tally.iou for tally in tallies]), certified)


def _figures(split: Split, tallies: Sequence[Tally], epsilons: dict[str, float]) -> Figures:
    overlap = iou_score(tallies, epsilons)
    counted = sum(tally.counted for tally in tallies)
    right = sum(tally.right for tally in tallies)
    flips = dict(zip(epsilons, np.stack([tally.flips for tally in tallies], 1), strict=True))
    certified = {name: (right - int(own.sum())) / counted for name, own in flips.items()}
    columns: dict[str, Sequence[object]] = {
        f"most pixels turned at {name}": own.tolist() for name, own in flips.items()
    }
    columns["mean IoU"] = [mean_iou([tally.iou]) if tally.counted else "" for tally in tallies]
    accuracy = Score("accuracy", "pixels right", right / counted, certified)
    return Figures(split, [accuracy, overlap], columns)


def _class_table(
    names: Sequence[str], tallies: Sequence[Tally], epsilons: dict[str, float]
) -> Table:
    clean = mean_over_images([tally.iou for tally in tallies])
    certified = mean_over_images([tally.certified_iou for tally in tallies])
    rows = []
    for index in np.flatnonzero(~np.isnan(clean)).tolist():
        name = names[index] if index < len(names) else str(index)
        rows.append([name, *map(percent, [clean[index], *certified[:, index]])])
    return Table(["class", "clean", *(f"certified {name}" for name in epsilons)], rows)


def _draw(model: PixelModel, few: Split, path: Path) -> None:
    """Draw the images at the model's size, with a radius of 0 where a pixel is wrong."""
    classes = []
    radii = []
    for position, (logits, true, _) in enumerate(compared(model, few, {})):
        predicted, own = logits.answers()
        true = nearest(true, logits.size)
        own = units.source_radii(own, [few.stretches[position]])
        classes.append(predicted)
        radii.append(np.where((true == predicted) | (true < 0), own, 0))
    radius_picture.write(path, few.images(slice(None)), np.stack(classes), np.stack(radii))
