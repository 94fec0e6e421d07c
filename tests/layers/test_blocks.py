import keras
import numpy as np
import pytest

import keras_lipconv as klc
from keras_lipconv import layers
from tests import oracles
from tests.oracles import array, model_of, normal, randomized
from tests.sampling import exhaustive


@pytest.mark.parametrize(("size", "axis"), [(2, -1), (3, -1), (None, -1), (2, 1)])
def test_group_sort(size, axis):
    x = normal(2, 4, 6)
    moved = np.moveaxis(x, axis, -1)
    expected = np.sort(moved.reshape(-1, size or 6), -1).reshape(moved.shape)
    np.testing.assert_array_equal(
        array(layers.GroupSort(size, axis)(x)), np.moveaxis(expected, -1, axis)
    )


@pytest.mark.parametrize("x", [np.zeros(6, "float32"), normal(6)])
@pytest.mark.parametrize(
    "make", [lambda: layers.GroupSort(3), lambda: randomized(layers.Householder(), (6,))]
)
def test_jacobian_is_orthogonal_even_at_ties(make, x):
    jacobian = oracles.jacobian(make(), x)
    np.testing.assert_allclose(jacobian @ jacobian.T, np.eye(6), atol=1e-5)


@pytest.mark.parametrize("axis", [-1, 1])
def test_householder_starts_as_max_min(axis):
    x = normal(2, 4, 3, 6)
    np.testing.assert_allclose(
        array(layers.Householder(axis)(x)), array(layers.MaxMin(axis)(x)), atol=1e-5
    )


def test_l2_norm_pooling():
    x = normal(2, 3, 4, 2)
    squares = np.pad(x**2, [(0, 0), (0, 1), (0, 0), (0, 0)])
    expected = np.sqrt(squares.reshape(2, 2, 2, 2, 2, 2).sum((2, 4)))
    np.testing.assert_allclose(array(layers.L2NormPooling2D()(x)), expected, rtol=1e-5)
    first = layers.L2NormPooling2D(2, "channels_first")(x.transpose(0, 3, 1, 2))
    np.testing.assert_allclose(array(first), expected.transpose(0, 3, 1, 2), rtol=1e-5)
    np.testing.assert_allclose(
        array(layers.L2NormPooling2D(None)(x)), np.linalg.norm(x, axis=(1, 2)), rtol=1e-5
    )


@pytest.mark.parametrize("layer", [layers.L2NormPooling2D, layers.RadialReLU])
def test_norms_have_finite_gradients_at_zero(layer):
    assert np.isfinite(oracles.jacobian(layer(), np.zeros((2, 2, 2), "float32"))).all()


def test_batch_centering_learns_the_mean():
    x = normal(64, 3) + np.array([5, -2, 0], "float32")
    model = model_of((3,), layers.BatchCentering(momentum=0.5))
    model.compile(keras.optimizers.SGD(0.0), "mse")
    model.fit(x, x, batch_size=64, epochs=20, verbose=0)
    np.testing.assert_allclose(array(model(x[:2])), x[:2] - x.mean(0), atol=1e-4)


def test_convex_residual_mixes_values_and_bounds():
    x = keras.Input((3,))
    model = keras.Model(x, layers.ConvexResidual(0.25)([x, keras.layers.Rescaling(5.0)(x)]))
    np.testing.assert_allclose(array(model(np.ones((1, 3)))), 4, rtol=1e-6)
    assert 4 <= klc.lipschitz_bound(model) < 4.0001
    with pytest.raises(ValueError, match="one shape"):
        layers.ConvexResidual()([x, keras.Input((4,))])


@pytest.mark.parametrize(
    "policy",
    [
        exhaustive("float32"),
        "mixed_float16",
        "mixed_bfloat16",
        pytest.param("float64", marks=oracles.needs_float64),
    ],
)
@pytest.mark.sampled(1, cover=[])
def test_blocks_train_save_and_certify_in_every_precision(policy, tmp_path):
    keras.config.set_dtype_policy(policy)
    inputs = keras.Input((4, 4, 4), dtype="float64" if policy == "float64" else "float32")
    x = layers.BatchCentering()(klc.COCKConv2D(4)(inputs))
    x = layers.ConvexResidual()([x, layers.Householder()(layers.GroupSort()(klc.MaxMin()(x)))])
    x = layers.SpaceToDepth()(layers.L2NormPooling2D()(x))
    model = keras.Model(inputs, keras.layers.Flatten()(layers.RadialReLU(0.1)(x)))
    model.compile("adam", klc.losses.OffsetCrossEntropy())
    data = normal(8, 4, 4, 4)
    assert np.isfinite(model.train_on_batch(data, np.arange(8) % 2))
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    np.testing.assert_array_equal(array(loaded(data)), array(model(data)))
    assert klc.certify(loaded, data).lipschitz_bound == pytest.approx(1, abs=1e-4)
    assert klc.attacks.audit(loaded, data, steps=5, restarts=1).broken.size == 0
