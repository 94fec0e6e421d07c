import inspect

import keras
import numpy as np
import pytest

import keras_lipconv as klc
from keras_lipconv import layers
from tests.oracles import array, model_of, normal

IMAGE = (4, 4, 6)
CASES = {
    "direct": (klc.PSDConv2D, {"use_bias": True}, IMAGE),
    "factored": (klc.PSDConv2D, {"compute": "factored"}, IMAGE),
    "lipschitz": (klc.PSDConv2D, {"lipschitz": True, "groups": 2}, IMAGE),
    "corner": (layers.PSDConv1D, {"filters": 8}, (5, 6)),
    "low_rank": (layers.LowRankConv2D, {"compute": "factored"}, IMAGE),
    "dense": (klc.PSDDense, {"use_bias": True}, (6,)),
}


def test_the_signature_is_that_of_keras():
    def defaults(kind):
        parameters = inspect.signature(kind.enable_lora).parameters
        return [(name, parameter.default) for name, parameter in parameters.items()]

    assert defaults(klc.PSDConv2D) == defaults(keras.layers.Conv2D)


@pytest.mark.parametrize(("kind", "options", "shape"), CASES.values(), ids=CASES)
def test_the_change_is_applied_certified_and_merged(kind, options, shape, tmp_path):
    layer, merged = kind(rank=2, **options), kind(rank=2, **options)
    model, plain = model_of(shape, layer), model_of(shape, merged)
    x = normal(2, *shape)
    before = array(model(x))
    layer.enable_lora(1, lora_alpha=3)
    np.testing.assert_array_equal(array(model(x)), before)

    layer.lora_kernel_b.assign(normal(1, 2))
    change = 3 * array(layer.lora_kernel_a) @ array(layer.lora_kernel_b)
    merged.factors.assign(array(layer.factors) + change)
    expected = array(plain(x))
    assert np.abs(expected - before).max() > 0.1
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    for each in (model, loaded, klc.to_inference_model(model)):
        np.testing.assert_allclose(array(each(x)), expected, rtol=1e-4, atol=1e-4)
    np.testing.assert_allclose(array(layer.kernel), array(merged.kernel), atol=1e-4)
    assert klc.lipschitz_bound(model) == pytest.approx(klc.lipschitz_bound(plain), rel=1e-4)
    assert (loaded.layers[-1].lora_rank, loaded.layers[-1].lora_alpha) == (1, 3)

    fresh = model_of(shape, kind(rank=2, **options))
    model.save_weights(tmp_path / "model.weights.h5")
    for each in (fresh, model):
        each.load_weights(tmp_path / "model.weights.h5")
        np.testing.assert_allclose(array(each(x)), expected, rtol=1e-4, atol=1e-4)


def test_training_leaves_the_base_alone_keeps_the_taps_psd_and_goes_on_after_loading(tmp_path):
    model = model_of(IMAGE, klc.PSDConv2D(rank=3, lora_rank=2))
    model.save(tmp_path / "model.keras")
    model = keras.saving.load_model(tmp_path / "model.keras")
    model.compile(keras.optimizers.Adam(0.1), "mse")
    layer, x = model.layers[-1], normal(16, *IMAGE)
    assert [weight.name for weight in model.trainable_weights] == ["lora_kernel_a", "lora_kernel_b"]
    base, start = array(layer.factors), array(layer.kernel)
    model.fit(x, -x, epochs=3, batch_size=4, verbose=0)
    taps = array(layer.kernel)
    np.testing.assert_array_equal(array(layer.factors), base)
    assert np.abs(taps - start).max() > 0.1
    np.testing.assert_allclose(taps, taps.swapaxes(2, 3), atol=1e-6)
    values = np.linalg.eigvalsh(taps)
    assert values.min() > -1e-5 and values[..., :3].max() < 1e-5


def test_the_bounds_that_predict_keeps_follow_the_change():
    layer = klc.PSDDense(rank=2)
    model, x = model_of((6,), layer), normal(3, 6)
    radii = [klc.predict(model, x).radii]
    layer.enable_lora(2)
    layer.lora_kernel_b.assign(normal(2, 2))
    for alpha in (2, 8):
        layer.lora_alpha = alpha
        radii.append(klc.predict(model, x).radii)
        np.testing.assert_allclose(radii[-1], klc.certify(model, x).radii, rtol=1e-5)
        assert not np.allclose(radii[-1], radii[-2], rtol=1e-3)


def test_penalties_act_on_the_change_as_in_keras():
    penalty = keras.regularizers.L2(0.5)
    layer = klc.PSDConv2D(rank=2, kernel_regularizer=penalty, lora_rank=1, dtype="mixed_bfloat16")
    layer(normal(1, *IMAGE))
    expected = 0.5 * np.sum(array(layer.lora_kernel_a) ** 2)
    assert float(sum(layer.losses)) == pytest.approx(expected, rel=1e-5)


def test_errors_leave_the_layer_as_it_was():
    with pytest.raises(ValueError, match="`factors_constraint`"):
        klc.PSDDense(factors_constraint="non_neg", lora_rank=1).build((None, 4))
    layer = klc.PSDConv2D()
    with pytest.raises(ValueError, match="isn't yet built"):
        layer.enable_lora(1)
    layer.build((None, *IMAGE))
    with pytest.raises(ValueError, match="`rank`"):
        layer.enable_lora(0)
    with pytest.raises(ValueError, match="initializer"):
        layer.enable_lora(1, b_initializer="nothing")
    assert len(layer.weights) == 1 and "lora_rank" not in layer.get_config()
    layer.enable_lora(1)
    with pytest.raises(ValueError, match="already enabled"):
        layer.enable_lora(1)
