"""A Fourier transform, a matrix for each band of frequencies, and the way back.

The channels lie last. Between the two transforms the rows lie next to them, so that each stage is
a few large products.
"""

import abc
import functools
import itertools
import math
from collections.abc import Sequence

import numpy as np

from keras_lipconv.certification.local.operators.base import Constant, Operator, in_parts
from keras_lipconv.certification.local.operators.composition import Chain
from keras_lipconv.certification.local.operators.convolutions import shifted
from keras_lipconv.certification.local.operators.products import GroupedMatrix
from keras_lipconv.ops.bands.plan import BandPlan
from keras_lipconv.ops.padding import halves, torus_size
from keras_lipconv.utils.aliases import Shape


class _OnSpectrum(Operator):
    """The transform and the way back, around what a subclass does to the coefficients.

    Args:
        stages: As in a `BandPlan`, like `spacings`.
        pixels: How many the torus has.
        values_per_row: The most that a row takes as coefficients.
    """

    def __init__(
        self, stages: Sequence[np.ndarray], spacings: Shape, pixels: int, values_per_row: int
    ):
        self._stages = list(zip(map(Constant, stages), spacings, strict=True))
        self._pixels = pixels
        self._values_per_row = values_per_row

    @abc.abstractmethod
    def _mix(self, coefficients: np.ndarray, transposed: bool) -> np.ndarray:
        """Multiply an array of shape (coefficients, rows, channels) by the matrices."""

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        apply = functools.partial(self._apply, transposed=False)
        return in_parts(apply, rows, self._values_per_row)

    def transposed(self, rows: np.ndarray) -> np.ndarray:
        apply = functools.partial(self._apply, transposed=True)
        return in_parts(apply, rows, self._values_per_row)

    def _apply(self, rows: np.ndarray, transposed: bool) -> np.ndarray:
        x = rows.reshape(len(rows), self._pixels, -1).swapaxes(0, 1)
        for stage, spacing in self._stages:
            x = _apply_stage(stage.like(rows), x, spacing)
        x = self._mix(x, transposed)
        for stage, spacing in reversed(self._stages):
            x = _apply_stage(stage.like(rows).swapaxes(-1, -2), x, spacing)
        return x.swapaxes(0, 1).reshape(len(rows), -1)


def _apply_stage(stage: np.ndarray, x: np.ndarray, spacing: int) -> np.ndarray:
    """Mix the places of the first axis that lie `spacing` apart."""
    *stack, _, columns = stage.shape
    _, rows, channels = x.shape
    product = stage @ x.reshape(-1, *stack, columns, spacing * rows * channels)
    return product.reshape(-1, rows, channels)


class Bands(_OnSpectrum):
    """The circular convolution of a band layer.

    Args:
        plan: That of the torus.
        stages: Those of the plan, as they are applied.
        matrices: For each band of the plan, a real or complex (groups, inputs, outputs).
        pixels: How many the torus has.
    """

    def __init__(
        self,
        plan: BandPlan,
        stages: Sequence[np.ndarray],
        matrices: Sequence[np.ndarray],
        pixels: int,
    ):
        groups, inputs, outputs = matrices[0].shape
        self._channels = groups * inputs
        self._filters = groups * outputs
        widest = max(self._channels, self._filters)
        super().__init__(stages, plan.spacings, pixels, sum(plan.sizes) * widest)
        order = np.arange(sum(plan.sizes)) if plan.order is None else plan.order
        places = iter(np.split(order, list(itertools.accumulate(plan.sizes))[:-1]))
        self._real: list[tuple[np.ndarray, Operator]] = []
        self._complex: list[tuple[np.ndarray, np.ndarray, Operator, Operator]] = []
        for band, matrix in zip(plan.bands, matrices, strict=True):
            real = GroupedMatrix(matrix.real)
            if band.imag is None:
                self._real.append((next(places), real))
            else:
                self._complex.append((next(places), next(places), real, GroupedMatrix(matrix.imag)))

    def _mix(self, coefficients: np.ndarray, transposed: bool) -> np.ndarray:
        width = self._channels if transposed else self._filters
        mixed = np.empty((*coefficients.shape[:2], width), coefficients.dtype)

        def product(matrix: Operator, places: np.ndarray) -> np.ndarray:
            apply = matrix.transposed if transposed else matrix
            return apply(coefficients[places]).reshape(len(places), -1, width)

        for places, real in self._real:
            mixed[places] = product(real, places)
        for cosines, sines, real, imag in self._complex:
            if transposed:  # Exchanging the two conjugates the matrix.
                cosines, sines = sines, cosines
            mixed[cosines] = product(real, cosines) + product(imag, sines)
            mixed[sines] = product(real, sines) - product(imag, cosines)
        return mixed


class Frequencies(_OnSpectrum):
    """The circular convolution of a `FrequencyConv2D`.

    Args:
        stages: Those of the half spectrum, as they are applied.
        matrices: Real or complex, of shape (frequencies, inputs, outputs).
        torus: Its height and width.
    """

    def __init__(self, stages: Sequence[np.ndarray], matrices: np.ndarray, torus: Shape):
        count, inputs, outputs = matrices.shape
        self._width = torus[1]
        values_per_row = 2 * count * max(inputs, outputs)
        super().__init__(stages, (self._width, 1), math.prod(torus), values_per_row)
        by_place = matrices.reshape(-1, 1, self._width, inputs, outputs)
        self._real = Constant(by_place.real)
        self._imag = Constant(by_place.imag)

    def _mix(self, coefficients: np.ndarray, transposed: bool) -> np.ndarray:
        real = self._real.like(coefficients)
        imag = self._imag.like(coefficients)
        cosines, sines = 0, 1
        if transposed:  # Exchanging the two conjugates the matrix.
            real = real.swapaxes(-1, -2)
            imag = imag.swapaxes(-1, -2)
            cosines, sines = sines, cosines
        parts = coefficients.reshape(-1, 2, self._width, *coefficients.shape[1:])
        mixed = parts @ real
        crossed = parts @ imag
        mixed[:, cosines] += crossed[:, sines]
        mixed[:, sines] -= crossed[:, cosines]
        return mixed.reshape(*coefficients.shape[:2], -1)


def on_torus(
    circular: Operator, sizes: Shape, spans: Shape, padding: str, channels: int, filters: int
) -> Operator:
    """Give a circular convolution another padding, as `ops.padding.on_torus` does."""
    if padding == "circular":
        return circular
    torus = torus_size(sizes, spans, padding)
    border = [halves(span - 1)[0] for span in spans]
    pad = shifted(sizes, [-before for before in border], torus, channels)
    if padding == "valid":
        kept = tuple(size - span + 1 for size, span in zip(sizes, spans, strict=True))
        crop = shifted(torus, [2 * before for before in border], kept, filters)
    else:
        crop = shifted(torus, border, sizes, filters)
    return Chain(pad, circular, crop)
