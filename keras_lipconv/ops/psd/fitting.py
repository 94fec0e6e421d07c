"""Factors whose PSD taps come closest to a kernel, or to its outputs. All in NumPy."""

import dataclasses

import numpy as np
import scipy.optimize

_STEPS = 150
# Holds the kernel to its target in the directions that the samples never show.
_RIDGE = 1e-3


def nearest_factors(taps: np.ndarray, rank: int) -> np.ndarray:
    """Return U for each N x M tap, with U[:N] U[:M]' near it. `rank` is at most min(N, M).

    For a square tap no PSD matrix of that rank is nearer. A corner has no closed form, and keeps
    the directions that hold the most of the tap.
    """
    wide = taps if taps.shape[-2] <= taps.shape[-1] else taps.swapaxes(-1, -2)
    square, rest = np.split(wide, [wide.shape[-2]], -1)
    symmetric = (square + square.swapaxes(-1, -2)) / 2
    values, vectors = np.linalg.eigh(symmetric)
    # A column of zeros would never get a gradient, so each keeps a trace.
    largest = max(np.abs(values).max(), np.abs(rest).max(initial=0))
    floor = 1e-6 * (largest or 1.0)
    if not rest.size:
        factors = vectors * np.sqrt(np.maximum(values, floor))[..., None, :]
        return factors[..., -rank:]

    held = np.concatenate([vectors * np.maximum(values, 0)[..., None, :], rest], -1)
    basis = np.linalg.svd(held, full_matrices=False)[0][..., :rank]
    values, turn = np.linalg.eigh(basis.swapaxes(-1, -2) @ symmetric @ basis)
    vectors = basis @ turn
    outer = rest.swapaxes(-1, -2) @ vectors
    # The outer rows are divided by these roots, and would be too large to train if they vanished.
    least = np.maximum(0.05 * np.linalg.norm(outer, axis=-2), floor)
    roots = np.sqrt(np.maximum(values, least))[..., None, :]
    return np.concatenate([vectors * roots, outer / roots], -2)


def corner_taps(factors: np.ndarray, inputs: int, outputs: int) -> np.ndarray:
    """Return U[:inputs] U[:outputs]' for each U."""
    return factors[..., :inputs, :] @ factors[..., :outputs, :].swapaxes(-1, -2)


@dataclasses.dataclass
class Moments:
    """Sums over the patches that a kernel sees and the outputs that it should give for them.

    Each patch has a 1 appended, for the bias.
    """

    gram: np.ndarray | float = 0.0
    cross: np.ndarray | float = 0.0
    energy: float = 0.0

    def add(self, patches: np.ndarray, outputs: np.ndarray) -> None:
        """Count a matrix of patches, one per row, and their outputs."""
        patches = np.pad(patches, [(0, 0), (0, 1)], constant_values=1)
        self.gram += (patches.T @ patches).astype("float64")
        self.cross += (patches.T @ outputs).astype("float64")
        self.energy += float(np.sum(np.square(outputs), dtype="float64"))

    def squared_error(self, taps: np.ndarray, bias: np.ndarray) -> float:
        """Return how far the outputs of these taps are from the wanted ones."""
        matrix = np.vstack([taps.reshape(-1, taps.shape[-1]), bias])
        return max(self.energy + np.sum(matrix * (self.gram @ matrix - 2 * self.cross)), 0.0)


def fitted_factors(
    start: np.ndarray, target: np.ndarray, moments: Moments, use_bias: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return the factors, from `start` on, and the bias that best give the outputs of `moments`.

    `target` is the old kernel, of shape (taps, N, M).
    """
    _, inputs, outputs = target.shape
    gram = np.array(moments.gram)
    cross = np.array(moments.cross)
    # The row of the appended 1 holds plain sums.
    count = gram[-1, -1]
    patch_sum = gram[-1, :-1]
    patch_mean = patch_sum / count
    output_mean = cross[-1] / count
    covariance = gram[:-1, :-1]
    wanted = cross[:-1]
    if use_bias:  # It takes care of the means, which leaves the taps the covariances.
        covariance = covariance - np.outer(patch_sum, patch_mean)
        wanted = wanted - np.outer(patch_sum, output_mean)

    # In these units the inputs and the old taps have size 1, whatever the model's are.
    unit = np.mean(np.diag(covariance)) or 1.0
    size = np.linalg.norm(target) or 1.0
    covariance = (covariance / unit + _RIDGE * np.eye(len(covariance))).astype("float32")
    wanted = (wanted / unit + _RIDGE * target.reshape(-1, outputs)) / size

    def loss_and_gradient(flat: np.ndarray) -> tuple[float, np.ndarray]:
        factors = flat.reshape(start.shape)
        matrix = corner_taps(factors, inputs, outputs).reshape(-1, outputs)
        excess = covariance @ matrix.astype("float32") - wanted
        by_tap = 2 * excess.reshape(target.shape)
        gradient = np.zeros_like(factors)
        gradient[:, :inputs] += by_tap @ factors[:, :outputs]
        gradient[:, :outputs] += by_tap.swapaxes(1, 2) @ factors[:, :inputs]
        return float(np.sum(matrix * (excess - wanted))), gradient.ravel()

    found = scipy.optimize.minimize(
        loss_and_gradient,
        start.ravel() / np.sqrt(size),
        jac=True,
        method="L-BFGS-B",
        options={"maxiter": _STEPS, "maxcor": 5, "gtol": 0},
    )
    factors = found.x.reshape(start.shape) * np.sqrt(size)
    if not use_bias:
        return factors, np.zeros(outputs)
    matrix = corner_taps(factors, inputs, outputs).reshape(-1, outputs)
    return factors, output_mean - patch_mean @ matrix
