"""Masks and images at another size than the model's, against explicit matrices and worst cases."""

import itertools

import numpy as np
import pytest
from PIL import Image

from keras_lipconv.certification.certificates import enlarging
from keras_lipconv.certification.certificates.enlarging import Enlargement
from keras_lipconv.certification.certificates.pixel_logits import PixelLogits

RANDOM = np.random.default_rng(0)


def matrix_of(enlargement, old):
    count = np.prod(old)
    return enlargement(np.eye(count).reshape(*old, count)).reshape(-1, count)


@pytest.mark.parametrize("size", [(8, 10), (7, 13), (3, 2), (4, 31), (4, 5)])
def test_the_norm_bounds_the_matrix_and_each_row_is_a_mean(size):
    enlargement = Enlargement((4, 5), size)
    matrix = matrix_of(enlargement, (4, 5))
    assert 1 <= enlargement.norm / np.linalg.norm(matrix, 2) * (1 + 1e-12) < 1.45
    assert matrix.min() >= 0 and np.allclose(matrix.sum(1), 1)
    np.testing.assert_allclose(enlargement.weights_of((2, 1)).ravel(), matrix[2 * size[1] + 1])


def test_enlarging_is_pillows_bilinear():
    values = RANDOM.random((4, 5), "float32")
    expected = Image.fromarray(values).resize((13, 9), Image.Resampling.BILINEAR)
    found = Enlargement((4, 5), (9, 13))(values[..., None])[..., 0]
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_strips_give_the_figures_of_the_whole(monkeypatch):
    logits = PixelLogits(RANDOM.normal(size=(5, 6, 3)), 1.0, 1e-3, 0.0)
    true = RANDOM.integers(-1, 3, (17, 14))
    whole = logits.tally(true, [0.2, 1.0])
    monkeypatch.setattr(enlarging, "_VALUES_AT_ONCE", 100)
    for own, expected in zip(logits.tally(true, [0.2, 1.0]), whole, strict=True):
        np.testing.assert_array_equal(own, expected)
    assert 0 < whole.flips[0] < whole.flips[1] < whole.right


def test_no_change_of_the_small_logits_beats_the_figures_of_the_large_mask():
    logits = PixelLogits(np.array([[[0.3], [-0.5]]]), 1.0, 0.0, 0.0)
    mask, radii = logits.answers((3, 9))
    for epsilon in (0.05, 0.2, 0.45):
        certified = logits.tally(mask, [epsilon])
        most = 0
        for angle, share in itertools.product(np.linspace(0, 2 * np.pi, 90), (0.5, 1)):
            change = share * epsilon * np.array([np.cos(angle), np.sin(angle)]).reshape(1, 2, 1)
            changed = PixelLogits(logits.logits + change, 1.0, 0.0, 0.0)
            after = changed.tally(mask, [])
            most = max(most, mask.size - after.right)
            assert (after.iou >= certified.certified_iou[0]).all()
            assert (radii[changed.answers((3, 9))[0] != mask] <= epsilon).all()
        assert most <= certified.flips[0] < mask.size
    assert most > mask.size / 4
