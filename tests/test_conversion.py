import keras
import numpy as np
import pytest
from keras import layers

import keras_lipconv as klc
from tests.oracles import array, normal, randomized

X = normal(4, 6, 6, 3)


@pytest.fixture
def model():
    normalization = layers.Normalization()
    normalization.adapt(3 * X + 1)
    shared = randomized(
        layers.Conv2D(4, 3, padding="same", activation=lambda x: x / 2, name="shared"), (6, 6, 4)
    )
    inner = keras.Sequential(
        [randomized(layers.Conv2D(4, 1, name="nested"), (6, 6, 4)), layers.BatchNormalization()]
    )
    inputs = keras.Input((6, 6, 3))
    x = layers.Conv2D(4, 3, padding="same", activation=lambda x: x * 2, name="widen")(
        normalization(inputs)
    )
    x = inner(shared(shared(x)) + x)
    return keras.Model(inputs, layers.Dense(2)(layers.Flatten()(x)))


def test_psd_taps_convert_to_the_same_function(model):
    for layer in (model.get_layer("shared"), model.layers[-3].get_layer("nested")):
        factors = 0.3 * normal(*layer.kernel.shape)
        layer.kernel.assign(factors @ factors.swapaxes(2, 3))
    converted, summary = klc.convert_to_psd(model)
    expected = array(model(X))
    np.testing.assert_allclose(array(converted(X)), expected, atol=1e-4 * np.abs(expected).max())
    assert sorted(row.name for row in summary.layers) == ["nested", "shared"]
    assert not {id(w) for w in converted.weights} & {id(w) for w in model.weights}


def test_nearest_taps_and_the_summary(model):
    converted, summary = klc.convert_to_psd(model, ["shared"], rank=1)
    old, new = array(model.get_layer("shared").kernel), array(converted.get_layer("shared").kernel)
    values, vectors = np.linalg.eigh((old + old.swapaxes(2, 3)) / 2)
    top = vectors[..., -1:]
    np.testing.assert_allclose(
        new, np.maximum(values[..., -1:, None], 0) * top @ top.swapaxes(2, 3), atol=1e-4
    )
    assert summary.weights_saved == 9 * 4 * 3 == model.count_params() - converted.count_params()
    assert "shared" in str(summary) and "108 saved" in str(summary)


def test_no_factor_starts_dead(model):
    converted, _ = klc.convert_to_psd(model, "shared")
    assert np.linalg.norm(array(converted.get_layer("shared").factors), axis=2).min() > 0


def test_fresh_start_and_a_chooser(model):
    converted, summary = klc.convert_to_psd(
        model, lambda layer: layer.kernel_size == (3, 3), start="fresh"
    )
    np.testing.assert_allclose(
        array(converted.get_layer("shared").kernel)[0, 0], np.eye(4), atol=1e-5
    )
    assert len(summary.layers) == 1


@pytest.mark.parametrize(
    ("chosen", "message"),
    [(["widen"], "These are: shared, nested"), (lambda layer: False, "nothing to convert")],
)
def test_bad_choices_are_named(model, chosen, message):
    with pytest.raises(ValueError, match=message):
        klc.convert_to_psd(model, chosen)


def test_a_layer_used_as_an_activation_is_copied_too():
    parts = [keras.layers.Conv2D(n, 1, activation=keras.layers.PReLU("ones")) for n in (2, 3)]
    model = keras.Sequential([keras.Input((2, 2, 2)), *parts])
    model(np.ones((1, 2, 2, 2)))
    for part in parts:
        part.activation.alpha.assign(np.full(part.activation.alpha.shape, 0.25))
    converted, _ = klc.convert_to_psd(model)
    assert not {*map(id, model.weights)} & {*map(id, converted.weights)}
    assert all((array(layer.activation.alpha) == 0.25).all() for layer in converted.layers)
