import keras
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import datasets

import keras_lipconv as klc
from keras_lipconv.models import CATALOGUE, SmoothLipNet
from keras_lipconv.models.families.smoothlipnet import preset_for
from keras_lipconv.training.config import TrainConfig
from tests import oracles
from tests.oracles import array, normal
from tests.sampling import exhaustive


@settings(max_examples=10)
@given(keep=st.integers(0, 3), pairs=st.integers(1, 3), axis=st.sampled_from([1, -1]))
def test_pair_norm_is_hypot_and_its_jacobian_has_orthonormal_rows(keep, pairs, axis):
    last = normal(1, 2, keep + 2 * pairs)
    lengths = np.hypot(last[..., keep : keep + pairs], last[..., keep + pairs :])
    x = np.moveaxis(last, -1, axis)
    model = keras.Sequential([keras.Input(x.shape[1:]), klc.layers.PairNorm(keep, axis)])
    expected = np.moveaxis(np.concatenate([last[..., :keep], lengths], -1), -1, axis)
    np.testing.assert_allclose(array(model(x)), expected, rtol=1e-6)
    values = np.linalg.svd(oracles.jacobian(model, x[0]), compute_uv=False)
    np.testing.assert_allclose(values, 1, atol=1e-5)


@pytest.mark.parametrize("keep", [1, 4, 6])
def test_pair_norm_refuses_channels_that_do_not_pair(keep):
    with pytest.raises(ValueError, match="below the 4 channels, and leave an even number"):
        klc.layers.PairNorm(keep)(keras.Input((4,)))


@pytest.mark.parametrize(
    ("depth", "shape"),
    [
        (3, (1, 9, 2)),
        exhaustive(3, (8, 8, 1)),
        exhaustive(3, (70, 50, 3)),
        exhaustive(6, (28, 28, 1)),
    ],
)
def test_any_size_has_a_body_of_bound_one_and_true_radii(depth, shape):
    model = SmoothLipNet(depth, width=4, input_shape=shape, classes=3)
    x = np.random.default_rng(0).random((4, *shape), "float32")
    certificate = klc.certify(model, x)
    assert certificate.feature_bound == pytest.approx(1, abs=1e-3)
    assert model.get_layer("flatten").output.shape[1] <= 16 * 6
    assert not len(klc.attacks.audit(model, x, certificate.radii, steps=5, restarts=1).broken)


@pytest.mark.slow
def test_the_shipped_model_is_small_enough_and_its_local_radii_hold():
    path = CATALOGUE["smoothlipnet"].weights["cifar10"]
    model, x = klc.models.load("cifar10"), photographs()
    assert path.stat().st_size <= 8e6 and model.count_params() <= 5e6
    found = klc.certify(model, x, method="local")
    assert found.radii.sum() > 1.2 * found.global_radii.sum()
    attacker = klc.attacks.Attacker(model)
    assert not len(attacker.audit(x, found.radii, steps=10, restarts=1).broken)
    assert len(attacker.audit(x, 1.5 * found.radii, steps=10, restarts=1).broken)


def test_the_large_preset_has_10_to_20_million_weights(monkeypatch):
    monkeypatch.setattr(keras.initializers.Orthogonal, "__call__", keras.initializers.Zeros())
    large = CATALOGUE["smoothlipnet_large"]
    assert f"{large.builder(**large.defaults).count_params() / 1e6:.1f} M" in large.summary


@pytest.mark.parametrize("freeze", [False, True])
def test_a_new_head_keeps_the_hidden_layer(freeze, tmp_path):
    model = SmoothLipNet(width=2, input_shape=(8, 8, 1))
    new = klc.models.with_new_head(model, 3, freeze_body=freeze)
    assert new.output_shape == (None, 3)
    for old, kept in zip(model.get_weights()[:-2], new.get_weights()[:-2], strict=True):
        np.testing.assert_array_equal(old, kept)
    assert len(new.trainable_weights) == (2 if freeze else len(model.weights))


@pytest.mark.slow
def test_it_learns_radii_that_its_lipschitz_bound_cannot_show():
    run = klc.train("smoothlipnet", "digits", width=8, epochs=6, verbose=False)
    assert run.metrics["test"]["certified_accuracy"]["72/255"] > 0.8
    assert run.metrics["lipschitz_bound"] > 3 and "head's curvature" in str(run)


def photographs():
    """Return 32x32 views of scikit-learn's two photographs."""
    photos = datasets.load_sample_images().images
    views = [photo[:384:12, left : left + 384 : 12] for photo in photos for left in (0, 250)]
    return np.float32(views) / 255


@pytest.mark.slow
@pytest.mark.optimized
def test_the_small_shipped_model_gives_the_answers_that_it_was_released_with():
    path = CATALOGUE["smoothlipnet"].weights["cifar10_small"]
    model, x = klc.models.load("cifar10_small"), photographs()
    assert path.stat().st_size <= 8e6 and model.count_params() <= 2e6
    result = klc.predict(model, x)
    assert result.names == ["truck"] * 4  # It has no class for a pagoda or a flower.
    np.testing.assert_allclose(result.radii, [0.5352, 0.0752, 0.1661, 0.2154], atol=2e-3)
    assert not len(klc.attacks.audit(model, x, result.radii, steps=10, restarts=1).broken)


@pytest.mark.parametrize(
    ("side", "ending"), [(32, "-3"), (33, "_photo-4"), (128, "_photo-5"), (1000, "_photo-6")]
)
def test_the_suggested_preset_follows_the_longer_side(side, ending):
    assert preset_for((5, side, 3)) == f"smoothlipnet{ending}"
    assert TrainConfig(preset_for((side, 5, 3))).depth == int(ending[-1])
