"""The steps that are linear, or linear with a constant added."""

import math
from collections.abc import Sequence

import numpy as np

from keras_lipconv.certification.local.operators import Gather, Operator
from keras_lipconv.certification.local.steps.base import Advice, Carried, Floor, Rows, Step, total
from keras_lipconv.ops.norms import SLACK
from keras_lipconv.utils.aliases import Shape


class Affine(Step):
    """An operator of norm at most `bound`, and then a constant."""

    def __init__(self, operator: Operator, bound: float, constant: np.ndarray | None = None):
        self.operator = operator
        self.bound = float(bound) * SLACK
        self._constant = constant if constant is not None and constant.any() else None

    def __call__(self, inputs: Sequence[Rows]) -> Rows:
        (x,) = inputs
        y = self.operator(x)
        if self._constant is None:
            return y
        return y + self._constant.astype(y.dtype)

    def carry(self, inputs: Sequence[Rows], floor: Floor, free: Rows) -> Carried:
        slope = self.operator.transposed(floor.slope)
        return Carried([Floor(slope, floor.curvature * (self.bound * self.bound))])


class Move(Affine):
    """Picks values. Each is charged for its own copies, so slices that are apart never add up."""

    takes_each_curvature = True

    def __init__(self, gather: Gather, constant: np.ndarray | None = None):
        most = int(gather.counts.max(initial=0))
        super().__init__(gather, math.sqrt(most), constant)
        self._counts = np.repeat(gather.counts, gather.width)
        if (gather.counts == most).all():
            self._counts = self._counts[:1]

    def carry(self, inputs: Sequence[Rows], floor: Floor, free: Rows) -> Carried:
        if floor.curvature.shape[1] == 1:
            curvature = floor.curvature * self._counts.astype(floor.curvature.dtype)
        else:
            curvature = self.operator.transposed(floor.curvature)
        return Carried([Floor(self.operator.transposed(floor.slope), curvature)])


class Run(Step):
    """Affine steps in a row, with a bound for their product."""

    def __init__(self, parts: Sequence[Affine], bound: float):
        self._parts = parts
        self.bound = float(bound) * SLACK

    @property
    def magnitude(self) -> float:
        return math.prod(part.bound for part in self._parts)

    def __call__(self, inputs: Sequence[Rows]) -> Rows:
        (x,) = inputs
        for part in self._parts:
            x = part([x])
        return x

    def carry(self, inputs: Sequence[Rows], floor: Floor, free: Rows) -> Carried:
        slope = floor.slope
        for part in reversed(self._parts):
            slope = part.operator.transposed(slope)
        return Carried([Floor(slope, floor.curvature * (self.bound * self.bound))])


class Join(Step):
    """Several inputs in one row."""

    takes_each_curvature = True

    def __call__(self, inputs: Sequence[Rows]) -> Rows:
        return np.concatenate(inputs, axis=1)

    def carry(self, inputs: Sequence[Rows], floor: Floor, free: Rows) -> Carried:
        ends = np.cumsum([x.shape[1] for x in inputs])[:-1]
        slopes = np.split(floor.slope, ends, axis=1)
        if floor.curvature.shape[1] == 1:
            return Carried([Floor(slope, floor.curvature) for slope in slopes])
        curvatures = np.split(floor.curvature, ends, axis=1)
        return Carried(list(map(Floor, slopes, curvatures)))


class Sum(Step):
    """A weighted sum of inputs with these shapes, which broadcast.

    Its free values are the inputs' shares in Cauchy-Schwarz, which is tight where they are in
    proportion to the changes that the inputs bring.
    """

    def __init__(self, weights: Sequence[float], shapes: Sequence[Shape]):
        self._weights = [float(weight) for weight in weights]
        samples = [shape[1:] for shape in shapes]
        self._shape = np.broadcast_shapes(*samples)
        self._shapes = [(1,) * (len(self._shape) - len(sample)) + sample for sample in samples]
        copies = [math.prod(self._shape) / math.prod(sample) for sample in samples]
        self._gains = np.abs(self._weights) * np.sqrt(copies) * SLACK
        self.bound = float(np.linalg.norm(self._gains))

    def __call__(self, inputs: Sequence[Rows]) -> Rows:
        count = len(inputs[0])
        output = np.zeros((count, *self._shape), inputs[0].dtype)
        for x, weight, shape in zip(inputs, self._weights, self._shapes, strict=True):
            output += weight * x.reshape(count, *shape)
        return output.reshape(count, -1)

    def carry(self, inputs: Sequence[Rows], floor: Floor, free: Rows) -> Carried:
        count = len(free)
        slope = floor.slope.reshape(count, *self._shape)
        curvatures = floor.curvature * self._factors(free)
        floors = []
        for index, shape in enumerate(self._shapes):
            copied = tuple(axis for axis, size in enumerate(shape, 1) if size == 1)
            own = self._weights[index] * slope.sum(copied).reshape(count, -1)
            floors.append(Floor(own, curvatures[:, index, None]))
        return Carried(floors)

    def error(self, errors: Sequence[Rows]) -> Rows:
        return np.hstack(errors) @ self._gains[:, None]

    def _factors(self, shares: Rows) -> Rows:
        """The output's squared change is at most the sum of these times the inputs'."""
        gains = self._gains.astype(shares.dtype)
        return gains * gains * (total(shares) / shares)

    def start(self, floor: Floor, reaches: Sequence[Rows]) -> Rows:
        changes = np.hstack(reaches) * self._gains.astype(floor.slope.dtype)
        return changes + 1e-6 * total(changes)

    def advice(
        self, carried: Carried, free: Rows, shift: Rows | None, variances: Sequence[Rows]
    ) -> Advice:
        terms = self._factors(free) * np.hstack(variances)
        variance = total(terms)
        return Advice(variance, terms - variance * free / total(free))
