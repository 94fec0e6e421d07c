"""Where a change of length 1 can lie after linear maps and activations.

The step through an activation is that of ECLipsE-Fast, from "ECLipsE: Efficient Compositional
Lipschitz Constant Estimation for Deep Neural Networks", for any range of slopes. The proof is in
docs/evidence/proofs.md.
"""

import dataclasses
import functools
import math
from typing import NamedTuple

import numpy as np

from keras_lipconv.ops.norms import SLACK, spectral_norm

_EPSILON = float(np.finfo("float64").eps)


class Slopes(NamedTuple):
    """The range of an activation's slopes, in which `least` is at most half of `most` in size."""

    least: float
    most: float


@dataclasses.dataclass(frozen=True, eq=False)
class Ellipsoid:
    """The rows `scale * u @ F` with |u| <= 1, for a matrix F within `error` of `factor` in norm.

    Attributes:
        factor: A matrix. Until the first one is applied, a number or a diagonal stands for it.
        error: Covers the float64 products that gave `factor`.
        scale: Kept apart, so that no square of a long chain's gain overflows or vanishes.
    """

    factor: np.ndarray
    error: float = 0.0
    scale: float = 1.0

    @functools.cached_property
    def radius(self) -> float:
        """The length of the longest row, once a matrix has been applied."""
        return self.scale * (spectral_norm(self.factor) + self.error)

    def times(self, kernel: np.ndarray) -> "Ellipsoid":
        """Return the image under a number, a factor for each value, or a matrix."""
        peak = float(np.abs(kernel).max())
        scale = self.scale * peak * (1 + 2 * _EPSILON)
        if kernel.ndim == 0 or peak == 0:
            factor = self.factor if kernel.ndim < 2 else np.zeros((1, kernel.shape[1]))
            return Ellipsoid(factor, self.error, scale)
        kernel = kernel / peak
        if kernel.ndim == 1:
            factor = self.factor * kernel
            size = 1.0
        elif self.factor.ndim < 2:
            factor = self.factor.reshape(-1, 1) * kernel
            size = float(np.linalg.norm(kernel))
        else:
            factor = self.factor @ kernel
            size = float(np.linalg.norm(kernel))
        terms = len(kernel) if self.factor.ndim == kernel.ndim == 2 else 1
        rounding = (terms + 2) * _EPSILON * float(np.linalg.norm(self.factor))
        return Ellipsoid(factor, (self.error + rounding) * size, scale)

    def bent(self, slopes: Slopes) -> "Ellipsoid":
        """Return one that holds these rows with each value multiplied by any slope in the range."""
        squares, axes = np.linalg.eigh(self.factor.T @ self.factor)
        size = float(np.linalg.norm(self.factor))
        # This covers `error`, and the float64 errors of the product and of the eigensolver.
        excess = self.error * (2 * size + self.error) + len(self.factor) * _EPSILON * size**2
        excess += (SLACK - 1) * squares[-1] + 1e-300
        squares = np.maximum(squares, 0) + excess
        shares = squares / squares[-1]
        middle = (1 + slopes.least / slopes.most) / 2
        spread = 1 - middle
        # The divisor is at least 1/4 and the result between 1/4 and 1, so nothing cancels.
        lengths = np.sqrt(spread + middle**2 * shares / (1 - spread * shares))
        scale = self.scale * slopes.most * math.sqrt(squares[-1]) * SLACK
        return Ellipsoid(lengths[:, None] * axes.T, 0.0, scale)
