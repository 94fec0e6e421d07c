"""One layer as a least-squares problem: from the patches that it gets to the outputs it owes."""

import functools
from typing import NamedTuple

import numpy as np
import scipy.linalg

# Holds the kernel to the old one in the directions that the samples never show.
_RIDGE = 1e-3
# So much more for each feature there is to a row, since few rows show few directions.
_RIDGE_OF_FEW_ROWS = 0.1


class Rows(NamedTuple):
    """Patches, one to a row, and the outputs that a layer should give for them."""

    patches: np.ndarray
    outputs: np.ndarray


class _Moments:
    """The mean products of patches with themselves, and with what a change of kernel is to add."""

    def __init__(self, patches: np.ndarray, lacking: np.ndarray):
        self.patches = patches
        self.lacking = lacking
        self.cross = patches.T @ lacking / len(patches)
        self.is_wide = patches.shape[1] > len(patches)

    @functools.cached_property
    def gram(self) -> np.ndarray:
        return self.patches.T @ self.patches / len(self.patches)

    def times(self, matrix: np.ndarray) -> np.ndarray:
        """Return `gram @ matrix`. After a `Flatten`, `gram` itself may not fit in memory."""
        if self.is_wide:
            return self.patches.T @ (self.patches @ matrix) / len(self.patches)
        return self.gram @ matrix

    def regression(self, ridge: float) -> np.ndarray:
        """Return the change of kernel that adds most of what is lacking."""
        if not self.is_wide:
            return _solve(self.gram, ridge, self.cross)
        count = len(self.patches)
        by_row = _solve(self.patches @ self.patches.T / count, ridge, self.lacking / count)
        return self.patches.T @ by_row


def _solve(gram: np.ndarray, ridge: float, right: np.ndarray) -> np.ndarray:
    damped = gram.astype("float64") + ridge * np.eye(len(gram))
    return scipy.linalg.lu_solve(scipy.linalg.lu_factor(damped), right).astype("float32")


class Problem:
    """How well any kernel would do in a layer's place. Kernels are (features, outputs) matrices.

    Args:
        kernel: The old one.
        seen: The rows to fit.
        unseen: The rows on which `error` is measured.
        use_bias: Whether a bias takes care of the means.
        sensitivity: An error e in one row of outputs counts as e' sensitivity e.

    Attributes:
        old: The old kernel.
        ideal: The best kernel of any form.
    """

    def __init__(
        self,
        kernel: np.ndarray,
        seen: Rows,
        unseen: Rows,
        use_bias: bool = True,
        sensitivity: np.ndarray | None = None,
    ):
        outputs = kernel.shape[-1]
        self.old = kernel.reshape(-1, outputs).astype("float32")
        if sensitivity is None:
            sensitivity = np.eye(outputs)
        self.sensitivity = sensitivity.astype("float32")
        self._patch_mean = _mean(seen.patches) * use_bias
        self._output_mean = _mean(seen.outputs) * use_bias
        self.output_variances = seen.outputs.var(0)
        self._seen = self._moments(seen)
        self._unseen = self._moments(unseen)
        self._energy = self._mean_square(unseen.outputs)
        self._old_error = self._mean_square(self._unseen.lacking)

        rows, features = seen.patches.shape
        variance = float(np.mean(np.square(self._seen.patches))) or 1.0
        self._ridge = variance * (_RIDGE + _RIDGE_OF_FEW_ROWS * features / rows)
        self.ideal = self.old + self._seen.regression(self._ridge)

    def _moments(self, rows: Rows) -> _Moments:
        patches = rows.patches - self._patch_mean
        return _Moments(patches, rows.outputs - self._output_mean - patches @ self.old)

    def _mean_square(self, outputs: np.ndarray) -> float:
        return inner(outputs @ self.sensitivity, outputs) / len(outputs)

    def covariance(self) -> np.ndarray:
        """Return that of the patches, with the ridge."""
        gram = self._seen.gram
        return gram + self._ridge * np.eye(len(gram), dtype="float32")

    def covariance_times(self, matrix: np.ndarray) -> np.ndarray:
        """Return `covariance() @ matrix`."""
        return self._seen.times(matrix) + self._ridge * matrix

    def loss_and_gradient(self, kernel: np.ndarray) -> tuple[float, np.ndarray]:
        """Return what a kernel loses on the seen rows beyond the ideal one, and its gradient."""
        excess = (kernel - self.ideal).astype("float32")
        pulled = self.covariance_times(excess) @ self.sensitivity
        return inner(excess, pulled), 2 * pulled

    def bias(self, kernel: np.ndarray) -> np.ndarray:
        """Return the best bias for a kernel."""
        return self._output_mean - self._patch_mean @ kernel

    def error(self, kernel: np.ndarray) -> float:
        """Return the mean squared error on the unseen rows, of a kernel with its `bias`."""
        change = (kernel - self.old).astype("float32")
        pulled = self._unseen.times(change) - 2 * self._unseen.cross
        return max(self._old_error + inner(change @ self.sensitivity, pulled), 0.0)

    def best_whole(self) -> np.ndarray:
        """Return the ideal kernel, unless the old one does better on the unseen rows."""
        return min(self.old, self.ideal, key=self.error)

    def relative(self, error: float) -> float:
        """Return such an error as a share of the size of the outputs."""
        return float(np.sqrt(error / (self._energy or 1.0)))


def _mean(rows: np.ndarray) -> np.ndarray:
    return rows.mean(0, "float64").astype("float32")


def inner(first: np.ndarray, second: np.ndarray) -> float:
    """Return the sum of the products of two arrays."""
    return float(np.sum(first * second, dtype="float64"))
