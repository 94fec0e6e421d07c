"""The losses against loops."""

import math

import keras
import numpy as np
import pytest
from scipy.special import logsumexp

import keras_lipconv as klc
from keras_lipconv import losses
from tests import oracles

LABELS, WEIGHTS = np.array([0, 1, 2, 1, 1, 0, 2]), np.array([1, 2, 0, 3, 1, 1, 4.0])


def gap(y, f, w):
    sides = [(y == c, y != c, f[:, c]) for c in range(f.shape[1])]
    return np.mean(
        [np.average(v[a], weights=w[a]) - np.average(v[b], weights=w[b]) for a, b, v in sides]
    )


def hinge(label, row):
    others = [max(0.4 + value, 0) for index, value in enumerate(row) if index != label]
    return (max(0.4 - row[label], 0) * len(others) + sum(others)) / len(row)


def soft(label, row):
    rival = 0.3 * logsumexp(np.delete(row, label) / 0.3)
    return rival - row[label] + 5 * (max(0.4 - row[label], 0) + max(0.4 + rival, 0)) / 2


def mean(each, y, f, w):
    return np.average([each(*pair) for pair in zip(y, f, strict=True)], weights=w)


def entropy(label, row, scale):
    return 0.3 * (logsumexp(scale * row / 0.3) - scale * row[label] / 0.3)


def offset_entropy(label, row):
    shifted = row - 0.7 * np.eye(len(row))[label]
    return entropy(label, shifted, 1)


CASES = {
    "kr": (losses.KR(), lambda *a: -gap(*a)),
    "hinge": (losses.Hinge(0.8), lambda *a: mean(hinge, *a)),
    "hkr": (losses.HKR(5, 0.8), lambda *a: 5 * mean(hinge, *a) - gap(*a)),
    "soft": (losses.HKR(5, 0.8, 0.3), lambda *a: mean(soft, *a)),
    "entropy": (losses.TemperatureCrossEntropy(0.3), None),
}
EACH = pytest.mark.parametrize(("loss", "oracle"), CASES.values(), ids=list(CASES))


@EACH
@pytest.mark.parametrize("logits", [1, 2, 3])
def test_any_labels_and_weights_give_the_loops_value(loss, oracle, logits):
    classes, f = max(logits, 2), oracles.normal(7, logits)
    y, both = LABELS % classes, np.c_[-f, f] if logits == 1 else f
    oracle = oracle or (lambda *a: mean(lambda *b: entropy(*b, min(logits / 2, 1)), *a))
    hot = np.eye(classes)[y]
    forms = [y, y[:, None], hot, 2 * hot - 1] + [2 * y - 1] * (classes == 2)
    loss = keras.losses.deserialize(keras.losses.serialize(loss))
    for labels in forms:
        assert float(loss(labels, f)) == pytest.approx(oracle(y, both, np.ones(7)), 1e-5)
        # Keras divides by the count, and not by the weights' sum.
        expected = oracle(y, both, WEIGHTS) * WEIGHTS.mean()
        assert float(loss(labels, f, WEIGHTS)) == pytest.approx(expected, 1e-5)
    assert float(loss(y[None], f[None])) == pytest.approx(float(loss(y, f)), 1e-5)


@EACH
@pytest.mark.parametrize("logits", [1, 3])
def test_one_class_is_finite_and_a_wrong_label_is_not(loss, oracle, logits):
    f = 100 * oracles.normal(4, logits)
    assert np.isfinite(oracles.gradient(lambda f: loss(np.ones(4), f), f)).all()
    assert np.isfinite(float(loss(np.ones(4), f))) and np.isnan(float(loss(np.full(4, 7), f)))


def test_fit_the_metrics_and_certify_take_signs_and_weights():
    keras.utils.set_random_seed(0)
    y = np.tile([-1, 1], 32)
    x = (0.3 * oracles.normal(64, 2) + y[:, None]).astype("float32")
    model = klc.models.LipMLP(1, width=4, input_shape=(2,))
    metric = klc.metrics.CertifiedAccuracy(0.3, lipschitz_bound=1.0)
    model.compile(keras.optimizers.Adam(0.05), losses.HKR(), metrics=[metric])
    model.fit(x, y, sample_weight=2.0 + y, epochs=20, verbose=0)
    certified = klc.certify(model, x, y).certified_accuracy(0.3)
    assert model.evaluate(x, y, verbose=0)[1] == certified > 0.95


@pytest.mark.parametrize("y", [LABELS, LABELS[:, None], np.eye(3)[LABELS]])
def test_offset_cross_entropy_and_epsilon_margin(y):
    f, ones = oracles.normal(7, 3), np.ones(7)

    def short(label, row):
        return max(math.sqrt(2) * 2 * 0.3 - row[label] + np.delete(row, label).max(), 0)

    expected = mean(offset_entropy, LABELS, f, ones)
    assert float(losses.OffsetCrossEntropy(0.7, 0.3)(y, f)) == pytest.approx(expected, 1e-5)
    expected = mean(short, LABELS, f, ones)
    assert float(losses.EpsilonMargin(0.3, 2.0)(y, f)) == pytest.approx(expected, 1e-5)
