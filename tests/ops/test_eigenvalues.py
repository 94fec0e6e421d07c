import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keras_lipconv.ops import eigenvalues


def case(seed, rank, scale=1.0):
    random = np.random.default_rng(seed)
    kernel = scale * random.normal(size=(rank, 130))
    weights = random.normal(size=(5, 130))
    weights[0] = -1
    weights[1, 1:] = 0
    scaled = kernel * np.sqrt(np.maximum(weights, 0))[:, None]
    return kernel.T @ kernel, weights, np.linalg.norm(scaled, 2, (1, 2)) ** 2


@settings(max_examples=12)
@given(st.integers(0, 999), st.sampled_from([1, 5, 200]), st.sampled_from([0, 1e-100, 1, 1e100]))
def test_the_bounds_lie_just_above_an_svd(seed, rank, scale):
    gram, weights, truth = case(seed, rank, scale)
    bounds = eigenvalues.largest_when_scaled(gram, weights)
    assert (truth <= bounds).all() and (bounds <= truth * (1 + 1e-7)).all()


@pytest.mark.parametrize("factor", [0.5, 1 - 1e-7, np.nan, np.inf])
def test_no_bound_rests_on_a_guess(monkeypatch, factor):
    gram, weights, truth = case(0, 200)
    with np.errstate(invalid="ignore"):
        monkeypatch.setattr(eigenvalues, "_guesses", lambda *_: factor * truth)
        bounds = eigenvalues.largest_when_scaled(gram, weights)
    assert (truth <= bounds).all() and (bounds <= truth * (1 + 1e-7)).all()


def test_good_guesses_spare_the_eigensolver(monkeypatch):
    gram, weights, _ = case(0, 200)
    sides = []
    solve = np.linalg.eigvalsh
    monkeypatch.setattr(np.linalg, "eigvalsh", lambda a, *b: sides.append(a.ndim) or solve(a, *b))
    eigenvalues.largest_when_scaled(gram, weights[2:])
    assert sides == [3]
