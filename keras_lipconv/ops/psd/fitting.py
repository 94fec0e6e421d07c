"""Factors whose PSD taps come closest to a kernel. All in NumPy."""

import numpy as np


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
