"""A model's numbers against the true ones, as they are and at their worst."""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import keras
import numpy as np

from keras_lipconv.certification import columns
from keras_lipconv.certification.certificates.intervals import Spread
from keras_lipconv.certification.outputs import Outputs, Prepared
from keras_lipconv.data import ImageData, Split
from keras_lipconv.data.images import units
from keras_lipconv.tasks import scores as scored
from keras_lipconv.tasks.columns import ColumnUnits
from keras_lipconv.tasks.findings import Example, Gallery, Picture, Section
from keras_lipconv.tasks.regression import scatter
from keras_lipconv.tasks.scores import Figures, Score, Scores
from keras_lipconv.utils import progress
from keras_lipconv.utils.tables import bound_text

# Up to so many outputs each get a row of the table, and their columns in `radii.csv`.
_LISTED = 8
_DRAWN = 4


class Errors(NamedTuple):
    """Some samples' errors. The first axis is that of the samples, and a map counts as one output.

    Attributes:
        outputs: Of shape (samples, outputs). For a map, its mean.
        targets: The same of the true values.
        target_squares: The sum of the squares by which a map's true values differ from their mean.
        sizes: How many values each of a sample's outputs stands for.
        clean: Each output's squared error.
        worst: Its most, with a last axis for the radii.
        worst_together: The most of a sample's sum of those, at each radius.
        half_widths: Of each output's interval, at each radius.
        reach: How far a sample's outputs can move together, at each radius.
    """

    outputs: np.ndarray
    targets: np.ndarray
    target_squares: np.ndarray
    sizes: np.ndarray
    clean: np.ndarray
    worst: np.ndarray
    worst_together: np.ndarray
    half_widths: np.ndarray
    reach: np.ndarray

    @classmethod
    def joined(cls, parts: Sequence["Errors"]) -> "Errors":
        """Return those of all these samples."""
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def rmse(self, squares: np.ndarray) -> float:
        """Return the root of the mean over all values, from the samples' sums of squares."""
        return float(np.sqrt(squares.sum() / (self.sizes.sum() * self.outputs.shape[1])))


def scores(
    network: keras.Model, data: ImageData, epsilons: dict[str, float], show_progress: bool
) -> Scores:
    """Certify the numbers of every split."""
    model = Prepared(network)
    splits = scored.splits_of(data)
    errors = {}
    with progress.bar("Certifying", sum(map(len, splits.values())), show_progress) as bar:
        for name, split in splits.items():
            parts = []
            for batch in scored.batches_of(split):
                parts.append(errors_of(model, batch, epsilons))
                bar.update(len(batch))
            errors[name] = Errors.joined(parts)
    test = errors[data.test_name]
    names = _output_names(data, test)
    by_split = {name: _figures(splits[name], own, names, epsilons) for name, own in errors.items()}
    if len(data.test.target_shape) == 3 and data.are_pixels:
        section = Section("Some images", _galleries(model, data.test.subset(slice(_DRAWN))))
    else:
        intervals = (test.targets, test.outputs, test.half_widths[..., 0])
        draw = functools.partial(scatter.write, names, *intervals)
        caption = f"Each bar is the output's interval at the radius {next(iter(epsilons))}."
        section = Section(
            "Outputs against targets", [Picture("Outputs and targets", draw), caption]
        )
    by_column = column_units(network, model.for_batch(data.test.images([0])))
    return Scores(data, epsilons, by_split, model.bound, [section], column_units=by_column)


def column_units(network: keras.Model, bounded: Outputs) -> ColumnUnits | None:
    """Return what a radius is in each column, for a model of a table with titles."""
    return ColumnUnits.of(network, lambda width: columns.factors(bounded, of_margins=False))


def errors_of(
    model: Prepared, batch: Split, epsilons: dict[str, float], x: np.ndarray | None = None
) -> Errors:
    """Return those of a few samples, or of `x` in their place. Radii are in their files' units."""
    if x is None:
        x = batch.images(slice(None))
    bounded = model.for_batch(x)
    values = bounded(x)
    radii = [units.input_radii(np.array(each), batch.stretches) for each in epsilons.values()]
    spreads = [Spread.of(bounded, x, values, own) for own in radii]
    return Errors.joined([_errors(*pair) for pair in _with_targets(spreads, batch)])


def rmse_score(errors: Errors, epsilons: dict[str, float]) -> Score:
    """Return the RMSE over all outputs."""
    worst = dict(zip(epsilons, map(errors.rmse, errors.worst_together.T), strict=True))
    return Score("rmse", "RMSE", errors.rmse(errors.clean), worst, _rmse_text)


def _rmse_text(rmse: float) -> str:
    """Round up, and write amounts such as prices in full."""
    if 1e4 <= rmse < 1e12:
        return f"{math.ceil(rmse):,}"
    return bound_text(rmse)


def _with_targets(spreads: list[Spread], batch: Split) -> Iterator[tuple[list[Spread], np.ndarray]]:
    """Yield the batch with its targets, or each image alone at the size of its file."""
    if not batch.has_own_targets:
        yield spreads, batch.targets(slice(None))
        return
    for position in range(len(batch)):
        target = batch.own_target(position)
        yield [each.enlarged(position, target.shape[:-1]) for each in spreads], target[None]


def _errors(spreads: list[Spread], targets: np.ndarray) -> Errors:
    first = spreads[0]
    count = len(targets)
    misses = first.misses(targets)
    # A row has a figure for each of its outputs, and a map one for all.
    shape = (count, -1, 1) if first.values.ndim <= 2 else (count, 1, -1)
    targets = targets.astype("float64").reshape(shape)
    misses = misses.reshape(shape)
    half_widths = np.stack([each.half_widths.reshape(count, -1) for each in spreads], -1)
    half_widths = np.broadcast_to(half_widths, (*misses.shape[:2], len(spreads)))
    together = np.stack([each.worst_squares(misses) for each in spreads], -1)
    worst = together[:, None] if misses.shape[1] == 1 else (misses + half_widths) ** 2
    return Errors(
        outputs=first.values.reshape(shape).mean(2),
        targets=targets.mean(2),
        target_squares=targets.var(2) * targets.shape[2],
        sizes=np.full(count, targets.shape[2]),
        clean=np.square(misses).sum(2),
        worst=worst,
        worst_together=together,
        half_widths=half_widths,
        reach=np.stack([each.reach for each in spreads], -1),
    )


def _output_names(data: ImageData, errors: Errors) -> Sequence[str]:
    count = errors.outputs.shape[1]
    if errors.sizes.max() > 1:
        return ["the mean of each map"]
    if len(data.class_names) == count:
        return data.class_names
    return [str(index) for index in range(count)]


def _figures(
    split: Split, errors: Errors, names: Sequence[str], epsilons: dict[str, float]
) -> Figures:
    found = [rmse_score(errors, epsilons)]
    if 1 < len(names) <= _LISTED:
        for index, name in enumerate(names):
            clean, *worst = np.sqrt(
                [errors.clean[:, index].mean(), *errors.worst[:, index].mean(0)]
            )
            certified = dict(zip(epsilons, worst, strict=True))
            found.append(Score(f"rmse of {name}", f"RMSE of {name}", clean, certified, _rmse_text))
    found += _explained(errors, epsilons)
    return Figures(split, found, _columns(errors, names, epsilons))


def _explained(errors: Errors, epsilons: dict[str, float]) -> list[Score]:
    """Return R squared, as the mean over the outputs whose targets vary, if any do."""
    sizes = errors.sizes[:, None]
    mean = np.average(errors.targets, 0, errors.sizes)
    totals = (errors.target_squares + sizes * (errors.targets - mean) ** 2).sum(0)
    varies = (np.ptp(errors.targets, axis=0) > 0) | errors.target_squares.any(0)
    if not varies.any():
        return []

    def explained(squares: np.ndarray) -> float:
        return float(np.mean(1 - squares.sum(0)[varies] / totals[varies]))

    certified = {name: explained(errors.worst[..., row]) for row, name in enumerate(epsilons)}
    return [Score("r2", "R squared", explained(errors.clean), certified)]


def _columns(
    errors: Errors, names: Sequence[str], epsilons: dict[str, float]
) -> dict[str, list[float]]:
    """Return a few outputs' intervals. Of several, also return how far they can move together."""
    found = {}
    is_map = errors.sizes.max() > 1
    if is_map or len(names) > 1:
        found["rmse"] = np.sqrt(errors.clean.mean(1) / errors.sizes)
        for row, radius in enumerate(epsilons):
            found[f"largest L2 change at {radius}"] = errors.reach[:, row]
    if not is_map and len(names) <= _LISTED:
        for index, name in enumerate(names):
            of = f" of {name}" if len(names) > 1 else ""
            outputs = errors.outputs[:, index]
            found[f"target{of}"] = errors.targets[:, index]
            found[f"output{of}"] = outputs
            for row, radius in enumerate(epsilons):
                found[f"lower{of} at {radius}"] = outputs - errors.half_widths[:, index, row]
                found[f"upper{of} at {radius}"] = outputs + errors.half_widths[:, index, row]
    return {title: values.tolist() for title, values in found.items()}


def _galleries(model: Prepared, few: Split) -> list[Gallery]:
    x, targets = few.arrays()
    outputs = model.for_batch(x)(x)
    low = min(targets.min(), 0)
    span = max(targets.max(), 1) - low
    rows = {"Inputs": x, "Outputs": (outputs - low) / span, "Targets": (targets - low) / span}
    names = [few.name(position) for position in range(len(few))]
    return [
        Gallery(
            [Example(image, "", "", name) for image, name in zip(own, names, strict=True)], title
        )
        for title, own in rows.items()
    ]
