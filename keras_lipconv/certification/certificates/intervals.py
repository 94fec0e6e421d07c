"""How far a model's numbers can move: for regression, denoising and embeddings."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import keras
import numpy as np

from keras_lipconv.certification import outputs
from keras_lipconv.certification.samples import Labels, Samples
from keras_lipconv.utils import arguments


@dataclasses.dataclass(frozen=True, eq=False)
class Intervals:
    """What `certify_regression` returns. It bounds the model's output, and not the true value.

    Attributes:
        outputs: The model's outputs.
        lower: The least that each can become under a change of L2 norm up to `epsilon`.
        upper: The most.
        reach: For each sample, the most that all its outputs can move together, in the L2 norm.
        epsilon: As given.
        lipschitz_bound: The bound from the input to the output.
        rmse: The root of the mean squared error, or `None` without targets.
        certified_rmse: The most that an attack can make of that.

    Example:
        >>> model = keras.Sequential([keras.Input((1,)), keras.layers.Rescaling(2.0)])
        >>> found = certify_regression(model, [[1.0]], [3.0], epsilon=0.5)
        >>> found.rmse, round(found.certified_rmse, 3)
        (1.0, 2.0)
    """

    outputs: np.ndarray = dataclasses.field(repr=False)
    lower: np.ndarray = dataclasses.field(repr=False)
    upper: np.ndarray = dataclasses.field(repr=False)
    reach: np.ndarray = dataclasses.field(repr=False)
    epsilon: float
    lipschitz_bound: float
    rmse: float | None
    certified_rmse: float | None


def certify_regression(
    model: keras.Model,
    x: Samples,
    y: Labels = None,
    *,
    epsilon: float,
    batch_size: int = 32,
    rounding: str = "modelled",
) -> Intervals:
    """Compute an interval for each output, which no change of L2 norm up to `epsilon` can leave.

    Args:
        model: Any Keras model with one input and one output, of any shape.
        x: As in `certify`, like `batch_size` and `rounding`.
        y: The true values, if you want the errors.
        epsilon: The radius, in the units of `x`.

    Returns:
        `Intervals`, with the outputs and their lower and upper limits.

    Raises:
        NoBoundError: A layer or an op has no known bound.

    Example:
        >>> model = keras.Sequential([keras.Input((1,)), keras.layers.Rescaling(2.0)])
        >>> found = certify_regression(model, np.array([[1.0]]), epsilon=0.5)
        >>> found.lower.round(3).tolist(), found.upper.round(3).tolist()
        ([[1.0]], [[3.0]])
    """
    (intervals,) = intervals_at(model, x, y, [epsilon], batch_size, rounding)
    return intervals


def intervals_at(
    model: keras.Model,
    x: Samples,
    y: Labels,
    epsilons: Sequence[float],
    batch_size: int = 32,
    rounding: str = "modelled",
) -> list[Intervals]:
    """Do what `certify_regression` does at each radius, with one bound and one pass."""
    epsilons = [arguments.number("epsilon", epsilon) for epsilon in epsilons]
    batches: list[list[_Batch]] = [[] for _ in epsilons]
    errors: list[list[tuple[float, float]]] = [[] for _ in epsilons]
    for bounded, inputs, values, targets in outputs.run(model, x, y, batch_size, rounding):
        for index, epsilon in enumerate(epsilons):
            batch = _intervals(bounded, inputs, values, epsilon)
            batches[index].append(batch)
            if targets is not None:
                errors[index].append(_squared_errors(batch, targets))
    return [_joined(*parts, bounded.bound) for parts in zip(batches, errors, epsilons, strict=True)]


def _joined(
    batches: list["_Batch"], errors: list[tuple[float, float]], epsilon: float, bound: float
) -> Intervals:
    values = np.concatenate([batch.values for batch in batches])
    half_widths = np.concatenate([batch.half_widths for batch in batches])
    rmse = None
    certified_rmse = None
    if errors:
        rmse, certified_rmse = np.sqrt(np.sum(errors, 0) / values.size).tolist()
    return Intervals(
        outputs=values,
        lower=values - half_widths,
        upper=values + half_widths,
        reach=np.concatenate([batch.reach for batch in batches]),
        epsilon=epsilon,
        lipschitz_bound=bound,
        rmse=rmse,
        certified_rmse=certified_rmse,
    )


class _Batch(NamedTuple):
    """Outputs, how far each can move alone, and how far a sample's can move together."""

    values: np.ndarray
    half_widths: np.ndarray
    reach: np.ndarray


def _intervals(
    bounded: outputs.Outputs, inputs: np.ndarray, values: np.ndarray, epsilon: float
) -> _Batch:
    reach = bounded.reach(inputs, epsilon)
    half_widths = np.expand_dims(reach, tuple(range(1, values.ndim)))
    if values.ndim == 2:  # One output may be less steep than all together.
        rounding = bounded.allowance.slope * epsilon + 2 * bounded.allowance(inputs)
        half_widths = np.fmin(half_widths, bounded.slopes() * epsilon + rounding[:, None])
    return _Batch(values, half_widths, reach)


def _squared_errors(batch: _Batch, targets: np.ndarray) -> tuple[float, float]:
    """Return their sum as it is, and at its worst within both the intervals and the ball."""
    values = batch.values
    fits = np.squeeze(targets[0]).shape == np.squeeze(values[0]).shape
    if not fits or targets.dtype.kind not in "biuf" or not np.isfinite(targets).all():
        raise ValueError(
            f"`y` must hold finite numbers, for each sample of shape {values.shape[1:]}. "
            f"Received: {targets.dtype} of shape {targets.shape[1:]}"
        )
    misses = np.abs(values - targets.reshape(values.shape))
    axes = tuple(range(1, values.ndim))
    clean = np.sum(misses**2, axes)
    within_intervals = np.sum((misses + batch.half_widths) ** 2, axes)
    within_ball = (np.sqrt(clean) + batch.reach) ** 2
    return clean.sum(), np.minimum(within_intervals, within_ball).sum()
