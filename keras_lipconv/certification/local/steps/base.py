"""`Step`: one function through which a bound on a margin is carried back.

Every array here has a row for each margin. A tensor is flat, and a number is a column.
"""

import abc
from collections.abc import Sequence
from typing import ClassVar, NamedTuple, TypeAlias

import numpy as np

Rows: TypeAlias = np.ndarray


def dot(first: Rows, second: Rows) -> Rows:
    """Return the product of each row with the same row of `second`, as a column."""
    count = len(first)
    return np.einsum("ij,ij->i", first.reshape(count, -1), second.reshape(count, -1))[:, None]


def length(rows: Rows) -> Rows:
    """Return the L2 norm of each row, as a column."""
    return np.sqrt(dot(rows, rows))


def total(rows: Rows) -> Rows:
    """Return the sum of each row, as a column."""
    return rows.reshape(len(rows), -1).sum(1, keepdims=True)


class Floor(NamedTuple):
    """The function `slope . d - curvature |d|^2 / 2` of a tensor's change d.

    A margin is never below a constant plus the floors of the tensors that it has been carried to.

    Attributes:
        slope: In the shape of the tensor.
        curvature: At least 0. A column, or for a while one for each value.
    """

    slope: Rows
    curvature: Rows

    def even(self) -> "Floor":
        """Return a floor that is no higher, with one curvature for all values."""
        return Floor(self.slope, self.curvature.max(1, keepdims=True))

    def without(self, shift: Rows) -> tuple["Floor", Rows]:
        """Measure d from a point that is `shift` further back. Return the floor and a constant."""
        pull = self.curvature * shift
        constant = -dot(self.slope, shift) - dot(pull, shift) / 2
        return Floor(self.slope + pull, self.curvature), constant


class Worst(NamedTuple):
    """The random change of a step's input, with mean 0, at which its offset is reached.

    It only guides the search.

    Attributes:
        spent: Its variance.
        moved: The mean change of the output.
        passed: The variance of that.
    """

    spent: Rows
    moved: Rows
    passed: Rows | float = 0.0


class Carried(NamedTuple):
    """Floors for a step's inputs. With `offset` added, they never exceed that of its output."""

    floors: Sequence[Floor]
    offset: Rows | float = 0.0
    worst: Worst | None = None


class Advice(NamedTuple):
    """What a step tells the search.

    Attributes:
        variance: How much of an attack's squared length can reach the output as noise.
        direction: Positive for each free value that should grow, and negative for the others.
    """

    variance: Rows
    direction: Rows


class Step(abc.ABC):
    """A function in exact arithmetic, and a way to carry a floor from its output to its inputs.

    `carry` must hold for any positive free values. `start` and `advice` only serve the search.

    Attributes:
        bound: Its Lipschitz bound, for all inputs together.
        takes_each_curvature: Whether `carry` takes a floor with a curvature for each value.
    """

    bound: float = 1.0
    takes_each_curvature: ClassVar[bool] = False

    @abc.abstractmethod
    def __call__(self, inputs: Sequence[Rows]) -> Rows:
        """Return the output, in the dtype of the inputs."""

    @abc.abstractmethod
    def carry(self, inputs: Sequence[Rows], floor: Floor, free: Rows) -> Carried:
        """Carry back a floor for every change from these inputs, and from their output."""

    @property
    def magnitude(self) -> float:
        """The most by which its parts stretch an input, to which their rounding is relative."""
        return self.bound

    def error(self, errors: Sequence[Rows]) -> Rows:
        """Bound how far the output moves, if each input moves this far."""
        return self.bound * length(np.hstack(errors))

    def start(self, floor: Floor, reaches: Sequence[Rows]) -> Rows:
        """Return first free values, from a guess at how far each input can move."""
        return floor.slope[:, :0]

    def advice(
        self, carried: Carried, free: Rows, shift: Rows | None, variances: Sequence[Rows]
    ) -> Advice:
        """Say how to improve the free values, given how much noise can reach each input."""
        return Advice(self.bound * self.bound * sum(variances[1:], variances[0]), free)


class Bend(Step):
    """A function of one input that is not linear.

    Its free value a is added to the curvature. A larger a costs radius, and makes the offset less
    negative. The point from which its output's change is measured may be shifted too.
    """

    @abc.abstractmethod
    def value(self, x: Rows) -> Rows:
        """Return the output."""

    @abc.abstractmethod
    def back(self, x: Rows, floor: Floor, added: Rows) -> tuple[Rows, Rows, Worst]:
        """Return the input's slope and the offset, for a curvature of c bound^2 + `added`."""

    @abc.abstractmethod
    def shift(self, x: Rows, floor: Floor, added: Rows) -> Rows:
        """Return the shift that equals the output's worst mean change, for a floor about it."""

    def __call__(self, inputs: Sequence[Rows]) -> Rows:
        (x,) = inputs
        return self.value(x)

    def carry(self, inputs: Sequence[Rows], floor: Floor, free: Rows) -> Carried:
        (x,) = inputs
        slope, offset, worst = self.back(x, floor, free)
        curvature = floor.curvature * (self.bound * self.bound) + free
        return Carried([Floor(slope, curvature)], offset, worst)

    def start(self, floor: Floor, reaches: Sequence[Rows]) -> Rows:
        # A curvature of this size costs about as much radius as the slope does.
        natural = self.bound * length(floor.slope) / reaches[0]
        present = floor.curvature * (self.bound * self.bound)
        return np.maximum(0.5 * natural - present, 0.1 * natural)

    def advice(
        self, carried: Carried, free: Rows, shift: Rows | None, variances: Sequence[Rows]
    ) -> Advice:
        assert carried.worst is not None
        spent, moved, passed = carried.worst
        if shift is not None:
            moved = moved - shift
        left = variances[0] - spent
        return Advice(self.bound * self.bound * left + passed + dot(moved, moved), -left)
