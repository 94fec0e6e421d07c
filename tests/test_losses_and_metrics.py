import math

import keras
import numpy as np
import pytest

import keras_lipconv as klc
from keras_lipconv import callbacks, losses, metrics
from tests.oracles import array, model_of, normal

LOGITS = normal(16, 4)
LABELS = np.r_[LOGITS[:12].argmax(1), LOGITS[12:].argmin(1)]
MARGINS = np.array(
    [row[y] - np.delete(row, y).max() for row, y in zip(LOGITS, LABELS, strict=True)]
)
any_labels = pytest.mark.parametrize("y", [LABELS, LABELS[:, None], np.eye(4)[LABELS]])


@any_labels
def test_offset_cross_entropy(y):
    shifted = (LOGITS - 0.7 * np.eye(4)[LABELS]) / 0.25
    expected = 0.25 * np.mean(np.log(np.exp(shifted).sum(1)) - shifted[range(16), LABELS])
    assert float(losses.OffsetCrossEntropy(0.7, 0.25)(y, LOGITS)) == pytest.approx(
        expected, rel=1e-5
    )


@any_labels
def test_epsilon_margin(y):
    expected = np.maximum(math.sqrt(2) * 2 * 0.3 - MARGINS, 0).mean()
    assert float(losses.EpsilonMargin(0.3, 2.0)(y, LOGITS)) == pytest.approx(expected, rel=1e-5)


@any_labels
def test_metrics(y):
    radii = np.maximum(MARGINS, 0) / (math.sqrt(2) * 2)
    assert float(metrics.MeanRadius(2.0)(y, LOGITS)) == pytest.approx(radii.mean(), rel=1e-5)
    assert float(metrics.CertifiedAccuracy(0.2, 2.0)(y, LOGITS)) == np.mean(radii > 0.2)


def test_one_logit_has_radius_f_over_l():
    radius = metrics.MeanRadius(2.0)(np.array([0, 1, 1]), np.array([[-3.0], [1.0], [-1.0]]))
    assert float(radius) == pytest.approx((1.5 + 0.5 + 0) / 3)


def test_metrics_assume_no_bound():
    assert math.isnan(metrics.CertifiedAccuracy()(LABELS, LOGITS))


@pytest.mark.parametrize("loss", [losses.OffsetCrossEntropy(), losses.EpsilonMargin()])
def test_label_out_of_range_is_not_silent(loss):
    assert math.isnan(loss(np.array([4]), LOGITS[:1]))


def test_callbacks_use_the_bound_of_the_trained_weights():
    model = model_of((4,), keras.layers.Dense(4))
    tracked = [metrics.MeanRadius(name="radius")]
    model.compile(keras.optimizers.Adam(0.3), losses.OffsetCrossEntropy(), metrics=tracked)
    hooks = [callbacks.TrackBound(tracked), callbacks.Certify(LOGITS, LABELS, epsilon=0.1)]
    data = (LOGITS, LABELS)
    history = model.fit(*data, validation_data=data, epochs=3, callbacks=hooks, verbose=0).history
    bound = np.linalg.norm(array(model.layers[0].kernel), 2)
    assert history["lipschitz_bound"][-1] == pytest.approx(bound)
    expected = metrics.MeanRadius(bound)(LABELS, model(LOGITS))
    assert history["val_radius"][-1] == pytest.approx(float(expected), rel=1e-5)
    assert history["val_certified_accuracy"][-1] == klc.certify(model, *data).certified_accuracy(
        0.1
    )
    assert math.isnan(model.evaluate(*data, verbose=0)[1])  # No stale bound is left behind.
