"""Upper bounds on the largest eigenvalues of many scalings of one matrix, in NumPy float64.

Lanczos steps guess each value, and a Cholesky factorisation proves that the guess is high enough.
That takes a fraction of an eigensolver's time. The proof is in docs/evidence/proofs.md.
"""

import itertools
from collections.abc import Iterable

import numpy as np

from keras_lipconv.ops.norms import SLACK

# Below this side, or for one matrix alone, an eigensolver is as quick.
_LEAST_SIDE = 128
_STEPS = 36
_ROWS_AT_ONCE = 128
# A guess is raised by this factor, since it comes from below.
_MARGIN = 1 + 1e-8
_EPSILON = float(np.finfo("float64").eps)


def largest_when_scaled(gram: np.ndarray, weights: Iterable[np.ndarray]) -> np.ndarray:
    """Bound the largest eigenvalue of R gram R, with R = diag(sqrt(max(w, 0))), for each row w.

    Example:
        >>> largest_when_scaled(np.eye(2), np.array([[3.0, 2.0], [-1.0, -2.0]])).round(6).tolist()
        [3.0, 0.0]
    """
    bounds = []
    pending = iter(weights)
    while rows := list(itertools.islice(pending, _ROWS_AT_ONCE)):
        roots = np.sqrt(np.maximum(rows, 0))
        guesses = np.zeros(len(roots))
        if len(gram) >= _LEAST_SIDE and len(rows) > 1:
            guesses = _MARGIN * _guesses(gram, roots)
        for row, guess in zip(roots, guesses.tolist(), strict=True):
            used = np.flatnonzero(row)
            matrix = gram[used].take(used, 1)
            matrix *= row[used, None]
            matrix *= row[used]
            bounds.append(_largest(matrix, guess) * SLACK)
    return np.array(bounds)


def _largest(matrix: np.ndarray, guess: float) -> float:
    side = len(matrix)
    if guess > 0 and _is_above(guess, matrix):
        # This covers the factorisation's own rounding.
        return guess * (1 + side * (side + 1) * _EPSILON)
    return float(np.linalg.eigvalsh(matrix).max(initial=0))


def _is_above(value: float, matrix: np.ndarray) -> bool:
    """Whether value * I - matrix is positive definite."""
    difference = -matrix
    difference[np.diag_indices(len(matrix))] += value
    try:
        factor = np.linalg.cholesky(difference)
    except np.linalg.LinAlgError:
        return False
    return bool(np.isfinite(factor.diagonal()).all())


def _guesses(gram: np.ndarray, roots: np.ndarray) -> np.ndarray:
    """Return each row's largest Ritz value. Nothing rests on it but speed."""
    tridiagonal = np.zeros((len(roots), _STEPS + 1, _STEPS))
    following = roots * np.random.default_rng(0).normal(size=len(gram))
    vectors = np.zeros_like(roots)
    with np.errstate(all="ignore"):
        lengths = np.linalg.norm(following, axis=1, keepdims=True)
        for step in range(_STEPS):
            earlier = vectors
            vectors = following / np.maximum(lengths, 1e-300)
            following = roots * ((roots * vectors) @ gram) - lengths * earlier
            diagonal = np.sum(following * vectors, 1, keepdims=True)
            following -= diagonal * vectors
            lengths = np.linalg.norm(following, axis=1, keepdims=True)
            tridiagonal[:, step : step + 2, step] = np.hstack([diagonal, lengths])
    tridiagonal[~np.isfinite(tridiagonal).all((1, 2))] = 0
    return np.linalg.eigvalsh(tridiagonal[:, :_STEPS], "L")[:, -1]
