"""How far the features of a softplus head can move before a margin falls to zero.

`certify` runs these formulas in NumPy, and an export holds them as `keras.ops`, so each takes the
module to compute with as `xp`. The proofs are in docs/evidence/proofs.md.
"""

import dataclasses
import functools
import math
from types import ModuleType
from typing import NamedTuple

import keras
import numpy as np

from keras_lipconv.certification.endings import Scaling
from keras_lipconv.certification.rounding_sums import FUNCTION_UNITS, matrix_product, steps
from keras_lipconv.ops.eigenvalues import largest_when_scaled
from keras_lipconv.ops.norms import SLACK
from keras_lipconv.ops.tensors import to_float64
from keras_lipconv.utils.aliases import Tensor

# The most eigenvalue problems times hidden units cubed, for one problem per pair of classes.
_PAIRS_BUDGET = 2e11
# Keeps quotients finite, and covers lengths whose squares float32 flushes to zero.
_TINY = 1e-12
# Covers other values that it flushes to zero.
_FLUSHED = 1e-30
# Each brings the multiplier of `reach` closer to its best value. A fourth gains under 0.1%.
_REFINEMENTS = 3


class SoftplusHead:
    """The logits softplus(z W + b) V' + b2, from two dense layers and any scaling after them.

    Attributes:
        kernel: W.
        bias: b.
        vectors: V, a row for each class. A single logit gets a row of zeros before it.
        last_bias: b2, likewise.
        bias_sizes: The sum of the sizes of all that b2 is made of.
        roundings: How often a logit is rounded after the last product.
        gram: W'W, or a little more.
        gram_error: Bounds the norm of that excess, and the float64 error of a product with it.
        norm: A bound on the norm of W.
    """

    def __init__(
        self, hidden: keras.layers.Dense, last: keras.layers.Dense, scaling: Scaling | None = None
    ):
        scaling = scaling or Scaling.of([], last.units)
        self.kernel = to_float64(hidden.kernel)
        self.bias = _bias_of(hidden)
        missing = int(last.units == 1)
        vectors = scaling.scale[:, None] * to_float64(last.kernel).T
        self.vectors = np.pad(vectors, [(missing, 0), (0, 0)])
        scaled_bias = scaling.scale * _bias_of(last)
        self.last_bias = np.pad(scaled_bias + scaling.shift, (missing, 0))
        self.bias_sizes = np.pad(np.abs(scaled_bias) + scaling.shift_size, (missing, 0))
        self.roundings = scaling.roundings
        gram = self.kernel.T @ self.kernel
        # On the diagonal, this outweighs the float64 errors of the matrix and of its products.
        excess = 1e-11 * np.trace(gram)
        self.gram = gram + excess * np.eye(hidden.units)
        self.gram_error = 2 * float(excess)
        self.norm = math.sqrt(self._largest(np.ones(hidden.units)))
        self._bends: dict[tuple[tuple[int, float], ...], float] = {}

    def _largest(self, weights: np.ndarray) -> float:
        """Bound the largest eigenvalue of W diag(max(weights, 0)) W'."""
        return float(largest_when_scaled(self.gram, [weights])[0])

    def bend(self, weights: np.ndarray) -> float:
        """The most that this weighted sum of the logits bends down, in any direction."""
        key = tuple((int(place), float(weights[place])) for place in np.flatnonzero(weights))
        if key not in self._bends:
            self._bends[key] = self._largest(-weights @ self.vectors) / 4
        return self._bends[key]

    @functools.cached_property
    def bends(self) -> np.ndarray:
        """The most that the margin from each class to each other bends down, in any direction."""
        classes, units = self.vectors.shape
        if classes**2 * units**3 <= _PAIRS_BUDGET:
            differences = (rival - own for own in self.vectors for rival in self.vectors)
            largest = largest_when_scaled(self.gram, differences).reshape(classes, classes)
        else:
            # max(a - b, 0) is at most max(a, 0) + max(-b, 0).
            centred = self.vectors - self.vectors.mean(0)
            as_own = largest_when_scaled(self.gram, -centred)
            as_rival = largest_when_scaled(self.gram, centred)
            largest = np.add.outer(as_own, as_rival)
        return largest / 4  # Softplus bends by at most 1/4.


def _bias_of(layer: keras.layers.Dense) -> np.ndarray:
    if layer.use_bias:
        return to_float64(layer.bias)
    return np.zeros(layer.units)


@dataclasses.dataclass(frozen=True)
class Drift:
    """Rounding moves a margin by at most `fixed + slope * d`, at a distance d from the features.

    Both have a row for each sample and a column for each rival class.
    """

    fixed: Tensor
    slope: Tensor


class _Sizes(NamedTuple):
    """For each margin's vector of weights on the hidden units.

    Attributes:
        peaks: Bounds its entries.
        lengths: The sum of the lengths of the class vectors that it is made of.
        gated_lengths: Its length once it is multiplied by the gates.
        sums: The error of the second product.
    """

    peaks: Tensor
    lengths: Tensor
    gated_lengths: Tensor
    sums: Tensor


class HeadRounding:
    """What rounding within a softplus head does to its margins.

    An error in a hidden unit reaches a margin through that unit's gate, which is often nearly
    shut. So this is far below the allowance that the head's Lipschitz bound would give.
    """

    def __init__(self, head: SoftplusHead, unit: float, worst_case: bool, dtype: str):
        features, units = head.kernel.shape
        # The excess covers the arithmetic in `dtype` that evaluates these bounds.
        unit *= 1 + 2.0**-7 + unit * steps(2 * (features + units) + 16)
        product = matrix_product(head.kernel, worst_case, head.norm)
        # Two more roundings allow for casts between the layers.
        self._per_feature = unit * (product.units + 2 * head.norm)
        self._per_bias = unit * (product.bias_units + 2) * float(np.linalg.norm(head.bias))
        self._softplus = unit * FUNCTION_UNITS
        self._last_sum = unit * steps(units + 3 + head.roundings)
        self._norm = head.norm * (1 + 2.0**-7)
        self._root_units = math.sqrt(units)
        self._vectors = head.vectors
        self._sizes = np.abs(head.vectors).T.astype(dtype)
        self._bias_sizes = head.bias_sizes.astype(dtype)
        self._lengths = (np.linalg.norm(head.vectors, axis=1) * (1 + 2.0**-7)).astype(dtype)
        self._peaks = np.abs(head.vectors - head.vectors.mean(0)).max(1).astype(dtype)

    def hidden_error(self, z: Tensor, xp: ModuleType) -> Tensor:
        """Bound the L2 error of each sample's z W + b, as a column."""
        return self._per_feature * (_length(z, xp)[:, None] + _TINY) + self._per_bias + _FLUSHED

    def peaks(self, own: Tensor, xp: ModuleType) -> Tensor:
        """Bound the largest entry of each difference of class vectors. `own` is one-hot."""
        return _with_own(self._peaks, own, xp)

    def lengths(self, own: Tensor, xp: ModuleType) -> Tensor:
        """Bound the length of each difference of class vectors."""
        return _with_own(self._lengths, own, xp)

    def drift(
        self,
        z: Tensor,
        arguments: Tensor,
        hidden: Tensor,
        own: Tensor,
        gated_lengths: Tensor,
        xp: ModuleType,
    ) -> Drift:
        """Bound what rounding does to each margin, at these features and around them.

        Args:
            z: The features.
            arguments: z W + b.
            hidden: Their softplus.
            own: The predicted classes, one-hot.
            gated_lengths: The length of each difference of class vectors, times the gates.
            xp: NumPy or `keras.ops`.
        """
        sums = _with_own(self._last_sums(hidden, xp), own, xp)
        sizes = _Sizes(self.peaks(own, xp), self.lengths(own, xp), gated_lengths, sums)
        return self._drift(z, arguments, sizes, xp)

    def drift_of_sums(
        self,
        z: np.ndarray,
        arguments: np.ndarray,
        hidden: np.ndarray,
        weights: np.ndarray,
        gated_lengths: np.ndarray,
    ) -> Drift:
        """Do what `drift` does, for one weighted sum of the logits in each row, in NumPy."""
        peaks = np.abs(weights @ self._vectors).max(1, keepdims=True)
        lengths = np.abs(weights) @ self._lengths[:, None]
        sums = np.sum(np.abs(weights) * self._last_sums(hidden, np), 1, keepdims=True)
        return self._drift(z, arguments, _Sizes(peaks, lengths, gated_lengths, sums), np)

    def _last_sums(self, hidden: Tensor, xp: ModuleType) -> Tensor:
        """Bound the error of the second product in each logit."""
        return self._last_sum * (xp.matmul(xp.abs(hidden), self._sizes) + self._bias_sizes)

    def _drift(self, z: Tensor, arguments: Tensor, sizes: _Sizes, xp: ModuleType) -> Drift:
        peaks, lengths, gated_lengths, sums = sizes
        error = self.hidden_error(z, xp)
        # The first product. A gate opens by at most a quarter of the change in its argument.
        fixed = error * (gated_lengths + peaks * error / 4)
        slope = error * peaks * self._norm / 4 + self._per_feature * lengths
        # Softplus and the second product, whose errors grow as the arguments move.
        growth = (self._softplus + self._last_sum) * (1 + self._softplus) * lengths
        softplus = self._softplus * (_length(arguments, xp)[:, None] + self._root_units)
        fixed = fixed + softplus * lengths * (1 + 2 * self._last_sum) + 2 * growth * error
        fixed = fixed + sums + _FLUSHED
        return Drift(fixed, slope + growth * (self._norm + self._per_feature))


def _length(x: Tensor, xp: ModuleType) -> Tensor:
    return xp.sqrt(xp.sum(x * x, -1))


def _with_own(values: Tensor, own: Tensor, xp: ModuleType) -> Tensor:
    """Add to each class's value that of the predicted class."""
    return xp.sum(own * values, 1, keepdims=True) + values


def steepness(
    differences: Tensor, gated: Tensor, pulls: Tensor, error: float, peaks: Tensor, xp: ModuleType
) -> tuple[Tensor, Tensor]:
    """Bound a margin's slope, and how far it can bend along its gradient g, as g'Hg.

    Args:
        differences: The predicted class's vector less the rival's, along the last axis.
        gated: The same times the gates. The gradient is W times this.
        pulls: `gated` times W'W.
        error: The most that `pulls` errs by, for a `gated` of length 1.
        peaks: Bounds the entries of `differences`.
        xp: NumPy or `keras.ops`.
    """
    length = _length(gated, xp)
    square = xp.maximum(xp.sum(pulls * gated, -1), 0.0) + error * length * length
    downward = xp.maximum(-differences, 0.0)
    root = xp.sqrt(xp.sum(downward * pulls * pulls, -1)) + xp.sqrt(peaks) * error * length
    return xp.sqrt(square), root * root / 4 + _FLUSHED


def plain_reach(spare: Tensor, slope: Tensor, bend: Tensor, xp: ModuleType) -> Tensor:
    """Return the d at which slope * d + bend * d^2 / 2 is `spare`."""
    slope = slope + _TINY
    return 2 * spare / (slope + xp.sqrt(slope * slope + 2 * bend * spare))


def reach(
    spare: Tensor, slope: Tensor, bend: Tensor, along: Tensor, drift: Tensor, xp: ModuleType
) -> Tensor:
    """Return a distance within which a margin falls by less than `spare`.

    It exceeds `plain_reach`, since a margin seldom bends most in the direction in which it falls
    fastest. Every positive `excess` gives a true distance, so the iteration need not converge.

    Args:
        spare: At least 0.
        slope: The length of the margin's gradient g.
        bend: The largest eigenvalue of the matrix H that bounds how it bends down.
        along: g'Hg.
        drift: A further fall for each unit of distance.
        xp: NumPy or `keras.ops`.
    """
    # No step may give NaN, since ONNX lets it through even a `where` that does not pick it.
    fall = spare + _TINY
    distance = plain_reach(fall, slope, bend, xp)
    slope = slope + _TINY
    pull = slope
    for _ in range(_REFINEMENTS):
        excess = xp.clip(pull / distance, 1e-24, 1e30)
        multiplier = bend + excess
        left = 2 * fall - (slope * slope + along / excess) / multiplier
        distance = xp.maximum(distance, xp.sqrt(xp.maximum(left, 0.0)) / xp.sqrt(multiplier))
        share = excess / multiplier
        pull = xp.sqrt((slope * share) * (slope * share) + along * (1 + share) / multiplier)
    # The fall is convex in the distance, so a part of the way costs at most that part of it.
    return distance * (spare / (fall + drift * distance))


def fall(
    distance: np.ndarray, slope: np.ndarray, bend: np.ndarray, along: np.ndarray
) -> np.ndarray:
    """Bound how far a margin can fall within a distance. It is the inverse of `reach`, in NumPy."""
    distance = distance + _TINY
    slope = slope + _TINY
    least = slope * distance + bend * distance * distance / 2
    pull = slope
    for _ in range(_REFINEMENTS):
        excess = pull / distance
        multiplier = bend + excess
        twice = (slope * slope + along / excess) / multiplier + multiplier * distance * distance
        least = np.fmin(least, twice / 2)
        share = excess / multiplier
        pull = np.sqrt((slope * share) ** 2 + along * (1 + share) / multiplier)
    return least * SLACK
