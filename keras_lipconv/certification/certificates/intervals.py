"""How far a model's numbers can move: for regression, denoising and embeddings."""

import dataclasses
from typing import NamedTuple

import keras
import numpy as np

from keras_lipconv.certification import outputs
from keras_lipconv.certification.certificates.enlarging import Enlargement
from keras_lipconv.certification.samples import Labels, Samples
from keras_lipconv.utils import arguments
from keras_lipconv.utils.aliases import Shape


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
    epsilon = arguments.number("epsilon", epsilon)
    spreads = []
    errors = []
    for bounded, inputs, values, targets in outputs.run(model, x, y, batch_size, rounding):
        spreads.append(Spread.of(bounded, inputs, values, epsilon))
        if targets is not None:
            misses = spreads[-1].misses(targets)
            errors.append([np.sum(misses**2), spreads[-1].worst_squares(misses).sum()])
    values, half_widths, reach = map(np.concatenate, zip(*spreads, strict=True))
    rmse = None
    certified_rmse = None
    if errors:
        rmse, certified_rmse = np.sqrt(np.sum(errors, 0) / values.size).tolist()
    return Intervals(
        outputs=values,
        lower=values - half_widths,
        upper=values + half_widths,
        reach=reach,
        epsilon=epsilon,
        lipschitz_bound=bounded.bound,
        rmse=rmse,
        certified_rmse=certified_rmse,
    )


class Spread(NamedTuple):
    """A batch's outputs, how far each can move alone, and how far a sample's can move together."""

    values: np.ndarray
    half_widths: np.ndarray
    reach: np.ndarray

    @classmethod
    def of(
        cls,
        bounded: outputs.Outputs,
        inputs: np.ndarray,
        values: np.ndarray,
        epsilon: float | np.ndarray,
    ) -> "Spread":
        """Return it for one radius, or for one per sample."""
        radii = np.broadcast_to(epsilon, len(inputs))
        rounding = bounded.reach(inputs, 0.0)
        half_widths = cls.slopes(bounded) * radii[:, None] + rounding[:, None]
        if values.ndim != 2:
            half_widths = half_widths.reshape(-1, *[1] * (values.ndim - 1))
        reach = (bounded.bound + bounded.allowance.slope) * radii + rounding
        return cls(values, half_widths, reach)

    @staticmethod
    def slopes(bounded: outputs.Outputs) -> np.ndarray:
        """Bound how fast each computed output of a row can move, or any one of a map."""
        slopes = np.array([bounded.bound])
        if len(bounded.model.outputs[0].shape) == 2:  # One may be less steep than all together.
            slopes = np.fmin(slopes, bounded.slopes())
        return slopes + bounded.allowance.slope

    def enlarged(self, index: int, size: Shape) -> "Spread":
        """Return that of one sample, whose map is scaled to another size."""
        enlargement = Enlargement(self.values.shape[1:-1], size)
        half_width, reach = enlargement.moves(self.values[index], float(self.reach[index]))
        values = enlargement(self.values[index])[None]
        return Spread(values, np.full([1] * values.ndim, half_width), np.array([reach]))

    def holds(self, others: np.ndarray) -> np.ndarray:
        """Return, for each sample, whether these other outputs are within its limits."""
        moves = np.abs(others - self.values)
        is_each_inside = _rows(moves <= self.half_widths).all(1)
        return is_each_inside & (np.linalg.norm(_rows(moves), axis=1) <= self.reach)

    def misses(self, targets: np.ndarray) -> np.ndarray:
        """Return how far each output is from its target."""
        values = self.values
        fits = np.squeeze(targets[0]).shape == np.squeeze(values[0]).shape
        if not fits or targets.dtype.kind not in "biuf" or not np.isfinite(targets).all():
            raise ValueError(
                f"`y` must hold finite numbers, for each sample of shape {values.shape[1:]}. "
                f"Received: {targets.dtype} of shape {targets.shape[1:]}"
            )
        return np.abs(values - targets.reshape(values.shape))

    def worst_squares(self, misses: np.ndarray) -> np.ndarray:
        """Return each sample's largest sum of squared errors, within its intervals and its ball."""
        within_intervals = np.sum((_rows(misses) + _rows(self.half_widths)) ** 2, 1)
        within_ball = (np.linalg.norm(_rows(misses), axis=1) + self.reach) ** 2
        return np.minimum(within_intervals, within_ball)


def _rows(values: np.ndarray) -> np.ndarray:
    return values.reshape(len(values), -1)
