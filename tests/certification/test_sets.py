"""Prediction sets from a smooth head and from the local method, against a search of each disc."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from keras import layers

from keras_lipconv.certification import calibrate
from keras_lipconv.certification.certificates import scores as score_bounds
from keras_lipconv.certification.methods import softplus_head
from tests.oracles import array, model_of, normal

DISC = np.outer(np.linspace(0, 1, 6), np.exp(1j * np.linspace(0, 2 * np.pi, 120))).ravel()


def network(body, activation, outputs, *ending):
    model = model_of((2,), body, layers.Dense(12, activation), layers.Dense(outputs), *ending)
    model.set_weights([normal(*weight.shape, seed=i) for i, weight in enumerate(model.weights)])
    return model


def scores_of(model, x):
    logits = array(model(x.reshape(-1, 2))).reshape(*x.shape[:-1], -1)
    if logits.shape[-1] == 1:
        return np.concatenate([-logits, logits], -1)
    return logits - logits.mean(-1, keepdims=True)


def labelled(model, count):
    x = 3 * normal(count, 2, seed=5)
    return x, scores_of(model, x).argmax(1)


def reachable(model, x, sets, box=(-np.inf, np.inf)):
    """Whether some point within epsilon of each sample brings each class to the cutoff."""
    points = x[:, None] + sets.epsilon * np.stack([DISC.real, DISC.imag], 1)
    return scores_of(model, np.clip(points, *box)).max(1) >= sets.cutoff


@pytest.mark.parametrize(("outputs", "scale"), [(1, 1.0), (4, [2.0, -1.0, 1.0, 0.5])])
def test_a_smooth_head_gives_smaller_sets_that_lack_no_reachable_class(outputs, scale, monkeypatch):
    model = network(layers.Rescaling(0.5), "softplus", outputs, layers.Rescaling(scale, 0.25))
    x, y = labelled(model, 299)
    sets = calibrate(model, x, y, 0.7, epsilon=0.6)
    exact = np.sort(scores_of(model, x)[range(299), y])[89]
    assert exact - 1e-3 < sets.cutoff < exact
    found, needed = sets.predict(x, batch_size=100), reachable(model, x, sets)
    assert (found >= needed).all()

    monkeypatch.setattr(score_bounds, "curvature_of", lambda *_: None)
    plain = calibrate(model, x, y, 0.7, epsilon=0.6).predict(x)
    assert (found > needed).sum() < 0.3 * (plain > needed).sum()


@given(
    seed=st.integers(0, 999),
    distance=st.sampled_from([0.0, 1e-3, 1.0, 100.0]),
    rank=st.sampled_from([1, 2]),
)
def test_the_fall_covers_that_of_a_quadratic_in_every_direction(seed, distance, rank):
    gradient = normal(2, seed=seed).astype(float)
    root = normal(2, rank, seed=seed + 1).astype(float)
    hessian = root @ root.T
    changes = distance * np.stack([DISC.real, DISC.imag], 1)
    worst = np.max(np.sum(changes @ hessian * changes, 1) / 2 - changes @ gradient)
    slope, bend = np.linalg.norm(gradient), np.linalg.eigvalsh(hessian)[-1]
    found = softplus_head.fall(np.array(distance), slope, bend, gradient @ hessian @ gradient)
    assert worst <= found
    if rank == 1:  # Then each eigenvalue is 0 or the largest, where the chord gives nothing away.
        assert found <= 1.01 * worst + 1e-9


@pytest.mark.parametrize(
    ("activation", "outputs", "box"),
    [
        ("relu", 4, None),
        ("softplus", 1, (-2.0, 2.0)),
        pytest.param("relu", 1, (-2.0, 2.0), marks=pytest.mark.exhaustive),
        pytest.param("softplus", 4, None, marks=pytest.mark.exhaustive),
    ],
)
def test_local_sets_are_smaller_and_lack_no_reachable_class(activation, outputs, box):
    model = network(layers.Dense(8, "relu"), activation, outputs)
    limits = box or (-np.inf, np.inf)
    x = np.clip(labelled(model, 49)[0], *limits)
    y = scores_of(model, x).argmax(1)
    plain = calibrate(model, x, y, 0.7, epsilon=0.6)
    sets = calibrate(model, x, y, 0.7, epsilon=0.6, method="local", box=box)
    found = sets.predict(x)
    assert sets.cutoff == plain.cutoff
    assert (reachable(model, x, sets, limits) <= found).all() and (found <= plain.predict(x)).all()
    assert found.sum() < plain.predict(x).sum()


def test_the_method_and_the_box_are_checked():
    model = model_of((2,), layers.Identity())
    x, y = np.full((9, 2), 0.5), np.zeros(9)
    with pytest.raises(ValueError, match="method"):
        calibrate(model, x, y, epsilon=0.1, method="exact")
    with pytest.raises(ValueError, match='`box` needs `method="local"`'):
        calibrate(model, x, y, epsilon=0.1, box=(0, 1))
    with pytest.raises(ValueError, match="Sample 0 is outside `box`"):
        calibrate(model, x + 1, y, epsilon=0.1, method="local", box=(0, 1))
    sets = calibrate(model, x, y, epsilon=0.1, method="local", box=(0, 1))
    with pytest.raises(ValueError, match="Sample 9 is outside `box`"):
        sets.predict(np.r_[x, -x], batch_size=4)
