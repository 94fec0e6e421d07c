"""What every form says of itself, and the one way in which its factors are fitted."""

import abc
import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import keras
import numpy as np
import scipy.optimize

from keras_lipconv.conversion.linear import Linear
from keras_lipconv.conversion.regression import Problem
from keras_lipconv.utils.aliases import Shape

Factors: TypeAlias = list[np.ndarray]

# A CPU computes this many channels at once, so fewer take as long.
LANES = 16
# Reading or writing a value takes about as long as this many products.
_MOVING = 8


class Form(abc.ABC):
    """One way to write the kernel of one layer with fewer weights.

    Attributes:
        name: What the report calls it.
        starts_well: Whether the error of its `starts` is near its least already.
    """

    name: str
    starts_well = False

    def __init__(self, linear: Linear):
        self.linear = linear

    @classmethod
    def of(cls, linear: Linear) -> Sequence["Form"]:
        """Return the forms of this class that a layer can take."""
        return [cls(linear)]

    @property
    @abc.abstractmethod
    def weights_per_rank(self) -> int:
        """The weights in its factors at rank 1."""

    @property
    def highest_rank(self) -> int:
        """The highest rank at which it has fewer weights than the layer, which may be 0."""
        spare = self.linear.layer.count_params() - self.linear.outputs - 1
        return max(spare // self.weights_per_rank, 0)

    def weights(self, rank: int) -> int:
        """Return the weights of its `layers`, which have a bias."""
        return rank * self.weights_per_rank + self.linear.outputs

    @abc.abstractmethod
    def work(self, rank: int) -> float:
        """Return an estimate of the time for one place of the output, in products."""

    @abc.abstractmethod
    def starts(self, problem: Problem, ranks: Sequence[int]) -> list[Factors]:
        """Return the factors that a closed formula gives, for each of these ranks."""

    @abc.abstractmethod
    def kernel(self, factors: Factors) -> np.ndarray:
        """Return the (features, outputs) matrix that the factors stand for."""

    @abc.abstractmethod
    def improved(self, problem: Problem, factors: Factors, steps: int) -> Factors:
        """Return the factors after at most this many steps of descent."""

    @abc.abstractmethod
    def layers(self, factors: Factors, bias: np.ndarray, input_shape: Shape) -> list[keras.Layer]:
        """Return the built layers that, in a row, take the old one's place."""


class Whole(Form):
    """The kernel as it is. It is fitted all the same, to make up for the layers before it."""

    name = "whole"

    @property
    def weights_per_rank(self) -> int:
        return self.linear.features * self.linear.outputs

    def weights(self, rank: int) -> int:
        return int(self.linear.layer.count_params())

    def work(self, rank: int) -> float:
        return convolution_work(self.linear.taps, self.linear.inputs, self.linear.outputs)

    def starts(self, problem: Problem, ranks: Sequence[int]) -> list[Factors]:
        return [[problem.best_whole()] for _ in ranks]

    def kernel(self, factors: Factors) -> np.ndarray:
        return factors[0]

    def improved(self, problem: Problem, factors: Factors, steps: int) -> Factors:
        return factors

    def layers(self, factors: Factors, bias: np.ndarray, input_shape: Shape) -> list[keras.Layer]:
        return [
            self.linear.like(input_shape, factors[0], bias if self.linear.layer.use_bias else None)
        ]


def convolution_work(taps: Shape, inputs: int, outputs: int) -> float:
    """Return `Form.work` for a plain convolution."""
    return math.prod(taps) * _in_lanes(inputs) * _in_lanes(outputs) + moving_work(inputs + outputs)


def moving_work(values: int) -> float:
    """Return `Form.work` for reading or writing this many values."""
    return _MOVING * _in_lanes(values)


def _in_lanes(channels: int) -> int:
    return LANES * math.ceil(channels / LANES)


def descend(
    problem: Problem,
    start: Factors,
    kernel: Callable[[Factors], np.ndarray],
    pull_back: Callable[[Factors, np.ndarray], Factors],
    steps: int,
) -> Factors:
    """Return the factors whose `kernel` loses least, as L-BFGS finds them from `start`.

    `pull_back` turns the gradient of the kernel into those of the factors.
    """
    first_loss, _ = problem.loss_and_gradient(kernel(start))
    if not steps or first_loss <= 0:
        return start
    # In these units the first loss and the factors have size 1, whatever the model's are.
    unit = float(np.linalg.norm(_flat(start))) or 1.0
    ends = np.cumsum([factor.size for factor in start])

    def factors_at(point: np.ndarray) -> Factors:
        parts = np.split((unit * point).astype("float32"), ends[:-1])
        return [part.reshape(factor.shape) for part, factor in zip(parts, start, strict=True)]

    def loss_and_gradient(point: np.ndarray) -> tuple[float, np.ndarray]:
        factors = factors_at(point)
        loss, gradient = problem.loss_and_gradient(kernel(factors))
        return loss / first_loss, _flat(pull_back(factors, gradient)) * (unit / first_loss)

    options = {"maxiter": steps, "maxcor": 5, "gtol": 0, "ftol": 1e-5}
    found = scipy.optimize.minimize(
        loss_and_gradient, _flat(start) / unit, jac=True, method="L-BFGS-B", options=options
    )
    return factors_at(found.x)


def _flat(factors: Factors) -> np.ndarray:
    return np.concatenate([factor.ravel() for factor in factors], dtype="float64")


def balanced_svd(matrices: np.ndarray, ranks: Sequence[int]) -> list[Factors]:
    """Return, for each rank, the L and R of equal size for which L R' is nearest to each matrix."""
    left, values, right = np.linalg.svd(matrices, full_matrices=False)
    roots = np.sqrt(values)[..., None, :]
    factors = left * roots, right.swapaxes(-1, -2) * roots
    return [[factor[..., :rank] for factor in factors] for rank in ranks]
