"""The losses against loops."""

import math

import keras
import numpy as np
import pytest
from scipy.special import logsumexp

import keras_lipconv as klc
from keras_lipconv import losses
from tests import oracles
from tests.oracles import array, model_of, normal

LABELS = np.array([0, 1, 2, 1, 1, 0, 2])
WEIGHTS = np.array([1, 2, 0, 3, 1, 1, 4.0])
ONES = np.ones(7)
SEVERAL = np.array([[1, 1, 0], [0, 0, 0], [1, 0, 0], [1, 1, 1], [0, 1, 0], [0, 0, 1], [1, 0, 1]])


def sides(f, scale=1.0):
    if f.shape[1] > 1:
        return f
    return scale * np.c_[-f, f]


def mean(each, y, f, w):
    return np.average([each(*pair) for pair in zip(y, f, strict=True)], weights=w)


def kr(y, f, w):
    gaps = []
    for index, values in enumerate(sides(f).T):
        own = y == index
        inside = np.average(values[own], weights=w[own])
        gaps.append(inside - np.average(values[~own], weights=w[~own]))
    return -np.mean(gaps)


def hinge(y, f, w):
    def each(label, row):
        others = np.maximum(0.4 + np.delete(row, label), 0)
        return (max(0.4 - row[label], 0) * len(others) + sum(others)) / len(row)

    return mean(each, y, sides(f), w)


def hkr(y, f, w):
    return 5 * hinge(y, f, w) + kr(y, f, w)


def soft_hkr(y, f, w):
    def each(label, row):
        rival = 0.3 * logsumexp(np.delete(row, label) / 0.3)
        return rival - row[label] + 5 * (max(0.4 - row[label], 0) + max(0.4 + rival, 0)) / 2

    return mean(each, y, sides(f), w)


def entropy_of(label, row):
    return 0.3 * logsumexp(row / 0.3) - row[label]


def entropy(y, f, w):
    return mean(entropy_of, y, sides(f, 0.5), w)


def offset_entropy(y, f, w):
    logits = sides(f, 0.5**0.5)
    return mean(entropy_of, y, logits - 0.7 * np.eye(logits.shape[1])[y], w)


def epsilon_margin(y, f, w):
    def each(label, row):
        return max(math.sqrt(2) * 2 * 0.3 - row[label] + np.delete(row, label).max(), 0)

    return mean(each, y, sides(f, 0.5**0.5), w)


CASES = {
    kr: lambda **options: losses.KR(**options),
    hinge: lambda **options: losses.Hinge(0.8, **options),
    hkr: lambda **options: losses.HKR(5, 0.8, **options),
    soft_hkr: lambda **options: losses.HKR(5, 0.8, 0.3, **options),
    entropy: lambda **options: losses.TemperatureCrossEntropy(0.3, **options),
    offset_entropy: lambda **options: losses.OffsetCrossEntropy(0.7, 0.3, **options),
    epsilon_margin: lambda **options: losses.EpsilonMargin(0.3, 2.0, **options),
}
each_loss = pytest.mark.parametrize("oracle", CASES)


def loss_for(oracle, **options):
    """Return the loss that `oracle` describes, as it comes back from its config."""
    return keras.losses.deserialize(keras.losses.serialize(CASES[oracle](**options)))


def assert_close(loss, expected):
    assert float(loss) == pytest.approx(expected, rel=1e-5, abs=1e-6)


def test_every_loss_has_a_case():
    assert {type(make()).__name__ for make in CASES.values()} == set(losses.__all__)


@each_loss
@pytest.mark.parametrize("logits", [1, 2, 3])
def test_any_labels_and_weights_give_the_loops_value(oracle, logits):
    classes = max(logits, 2)
    f = normal(7, logits)
    y = LABELS % classes
    hot = np.eye(classes)[y]
    forms = [y, y[:, None], hot, 2 * hot - 1]
    if classes == 2:
        forms.append(2 * y - 1)
    loss = loss_for(oracle)
    for labels in forms:
        assert_close(loss(labels, f), oracle(y, f, ONES))
        # Keras divides by the count, and not by the weights' sum.
        assert_close(loss(labels, f, WEIGHTS), oracle(y, f, WEIGHTS) * WEIGHTS.mean())
    assert_close(loss(y[None], f[None]), oracle(y, f, ONES))


@each_loss
@pytest.mark.parametrize("logits", [1, 3])
def test_a_batch_of_one_class_or_of_none_is_finite(oracle, logits):
    f = 100 * normal(4, logits)
    loss = loss_for(oracle, ignore_class=255)
    assert np.isfinite(float(loss(np.ones(4), f)))
    assert np.isfinite(oracles.gradient(lambda f: loss(np.ones(4), f), f)).all()
    assert float(loss(np.full(4, 255), f)) == 0
    assert not array(oracles.gradient(lambda f: loss(np.full(4, 255), f), f)).any()


@pytest.mark.parametrize("void", [255, -1])
def test_a_void_label_needs_ignore_class(void):
    y = np.array([0, 1, void])
    f = np.array([[2.0, 0.0], [0.0, 1.0], [5.0, 0.0]])
    assert round(float(losses.TemperatureCrossEntropy(1, ignore_class=void)(y, f)), 4) == 0.2201
    with pytest.raises(ValueError, match=f"from 0 to 1.*`ignore_class`. Received: {void}"):
        losses.TemperatureCrossEntropy(1)(y, f)


@pytest.mark.parametrize(
    "reduction", ["sum_over_batch_size", "sum", "mean_with_sample_weight", None]
)
@pytest.mark.parametrize("void", [255, -1, 0])
def test_ignored_pixels_reduce_as_in_keras(void, reduction):
    y = np.array([[[0, 1, void], [2, 2, 1]], [[void, void, 1], [0, 2, 1]]])
    f = normal(2, 2, 3, 3)
    options = {"ignore_class": void, "reduction": reduction}
    ours = losses.TemperatureCrossEntropy(1, **options)
    theirs = keras.losses.SparseCategoricalCrossentropy(from_logits=True, **options)
    per_pixel = np.abs(normal(2, 2, 3, seed=1))
    per_image = np.array([0.5, 3.0])
    for given, spread in [
        (None, None),
        (per_pixel, per_pixel),
        (per_pixel[..., None], per_pixel),
        (per_image, per_image[:, None, None]),
    ]:
        np.testing.assert_allclose(array(ours(y, f, given)), array(theirs(y, f, spread)), 1e-5)


@each_loss
@pytest.mark.parametrize(("logits", "void"), [(1, 255), (2, -1), (3, 255)])
def test_ignored_samples_are_as_good_as_absent(oracle, logits, void):
    classes = max(logits, 2)
    y = LABELS % classes
    f = normal(7, logits)
    more_f = np.r_[f, np.full((2, logits), np.nan, "float32")]
    hot = np.eye(classes)[y]
    loss = loss_for(oracle, ignore_class=void)
    for labels in [
        np.r_[y, void, void],
        np.r_[hot, np.zeros((2, classes))],
        np.r_[hot, np.full((2, classes), void)],
    ]:
        assert_close(loss(labels, more_f), oracle(y, f, ONES))
        weighted = loss(labels, more_f, np.r_[WEIGHTS, 5, 0])
        assert_close(weighted, oracle(y, f, WEIGHTS) * WEIGHTS.mean())


@each_loss
def test_a_real_class_is_ignored_in_one_hot_rows_too(oracle):
    f = normal(7, 3)
    kept = LABELS != 0
    expected = float(loss_for(oracle)(LABELS[kept], f[kept]))
    for labels in (LABELS, np.eye(3)[LABELS]):
        assert_close(loss_for(oracle, ignore_class=0)(labels, f), expected)


@each_loss
def test_masked_steps_are_as_good_as_absent(oracle):
    f = normal(7, 3)
    padded = keras.layers.Masking()(np.r_[f, np.ones((1, 3)), np.zeros((2, 3))][None])
    labels = np.r_[LABELS, 255, 1, 99][None]
    assert_close(loss_for(oracle, ignore_class=255)(labels, padded), oracle(LABELS, f, ONES))


def test_a_label_without_weight_is_not_read():
    f = normal(7, 3)
    weighted = losses.HKR(5, 0.8)(np.where(WEIGHTS, LABELS, 255), f, WEIGHTS)
    assert_close(weighted, hkr(LABELS, f, WEIGHTS) * WEIGHTS.mean())


@pytest.mark.parametrize(
    ("labels", "logits", "message"),
    [
        ([0, 3], 3, "from 0 to 2.*Received: 3"),
        ([1, -1], 3, "from 0 to 2.*Received: -1"),
        ([0, 0.5], 1, "whole numbers.*Received: 0.5"),
        ([0, math.nan], 3, "whole numbers"),
        ([[1, 0, 0], [0, 255, 0]], 3, "values from 0 to 1.*Received: 255"),
        ([[1, 0, 0], [0, -1, 1]], 3, "values from 0 to 1.*Received: -1"),
        ([[1, 0, 0], [0, 0, 0]], 3, "`ignore_class`.*`multi_label=True`"),
        ([[1, 0], [1, 1]], 1, "One logit"),
        ([[1, 0], [0, 1]], 3, r"shape \(batch,\) or, one-hot, \(batch, 3\)"),
    ],
)
def test_wrong_labels_are_named(labels, logits, message):
    for make in CASES.values():
        with pytest.raises(ValueError, match=message):
            make()(np.array(labels), normal(2, logits))


@pytest.mark.parametrize("value", [1.5, "void", True, [255]])
def test_ignore_class_is_one_integer(value):
    with pytest.raises(ValueError, match="`ignore_class` must be an integer"):
        losses.HKR(ignore_class=value)


def compiled(loss, jit_compile):
    model = model_of((2,), keras.layers.Dense(3, kernel_initializer="ones"))
    model.compile(keras.optimizers.SGD(0.1), loss, jit_compile=jit_compile)
    return model


def test_a_wrong_label_stops_fit():
    model = compiled(losses.OffsetCrossEntropy(), jit_compile=oracles.BACKEND == "jax")
    x = normal(7, 2)
    assert np.isfinite(model.fit(x, LABELS, verbose=0).history["loss"][0])
    with pytest.raises(Exception, match=r"whole numbers from 0 to 2.*`ignore_class`.*255"):
        model.fit(x, np.r_[LABELS[:6], 255], verbose=0)


@oracles.tensorflow_only
def test_under_xla_a_wrong_label_shows_in_the_loss_and_spares_the_weights():
    x = normal(7, 2)
    model = compiled(losses.HKR(), jit_compile=True)
    assert model.train_on_batch(x, np.r_[LABELS[:6], 255]) == math.inf
    clean = compiled(losses.HKR(), jit_compile=False)
    clean.train_on_batch(x[:6], LABELS[:6])
    for ours, expected in zip(model.get_weights(), clean.get_weights(), strict=True):
        np.testing.assert_allclose(ours, expected, atol=1e-5)


def each_logit(oracle, rows, f, w):
    return np.mean([oracle(rows[:, index], f[:, [index]], w) for index in range(f.shape[1])])


@each_loss
def test_rows_with_several_ones_give_the_mean_loss_of_the_logits(oracle):
    f = normal(7, 3)
    loss = loss_for(oracle)
    assert_close(loss(SEVERAL, f), each_logit(oracle, SEVERAL, f, ONES))
    expected = each_logit(oracle, SEVERAL, f, WEIGHTS) * WEIGHTS.mean()
    assert_close(loss(2 * SEVERAL[None] - 1, f[None], WEIGHTS[None]), expected)
    assert np.isfinite(oracles.gradient(lambda f: loss(SEVERAL, f), f)).all()

    sparse = np.eye(4, 3, dtype=int)[[0, 1, 2, 3, 3, 1, 0]]
    assert_close(loss_for(oracle, multi_label=True)(sparse, f), each_logit(oracle, sparse, f, ONES))


def test_soft_labels_are_not_multi_label():
    f = normal(7, 3)
    soft = 0.7 * np.eye(3)[LABELS] + 0.1
    expected = keras.losses.CategoricalCrossentropy(from_logits=True)(soft, f)
    assert_close(losses.TemperatureCrossEntropy(1)(soft, f), float(expected))


@pytest.mark.parametrize("jit_compile", [False, True])
def test_a_compiled_step_tells_multi_label_from_one_hot(jit_compile):
    x = normal(7, 2)
    model = compiled(losses.HKR(5, 0.8), jit_compile)
    expected = each_logit(hkr, SEVERAL, array(model(x)), ONES)
    assert_close(model.train_on_batch(x, SEVERAL), expected)
    model.reset_metrics()
    expected = hkr(LABELS, array(model(x)), ONES)
    assert_close(model.train_on_batch(x, np.eye(3, dtype=int)[LABELS]), expected)


def test_a_config_without_the_label_arguments_comes_back_unchanged():
    # The run folder of a compiled model is identified by this.
    stored = {"name": "hinge", "reduction": "sum_over_batch_size", "margin": 0.5}
    assert losses.Hinge.from_config(stored).get_config() == stored


def test_fit_and_certify_take_signs_and_weights():
    y = np.tile([-1, 1], 32)
    x = (0.3 * normal(64, 2) + y[:, None]).astype("float32")
    model = klc.models.LipMLP(1, width=4, input_shape=(2,))
    model.compile(keras.optimizers.Adam(0.05), losses.HKR())
    model.fit(x, y, sample_weight=2.0 + y, epochs=20, verbose=0)
    assert klc.certify(model, x, y).certified_accuracy(0.3) > 0.95
