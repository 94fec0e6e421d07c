import keras
import numpy as np
import pytest
from keras import layers

from keras_lipconv import constraints
from tests.oracles import array, model_of, normal, singular_values


def trained(layer, shape, tmp_path):
    """Train towards a large gain, then save and load."""
    model = model_of(shape, layer)
    x = normal(16, *shape)
    model.compile(keras.optimizers.Adam(0.5), "mse")
    model.fit(x, 20 * array(model(x)), epochs=5, verbose=0)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras").layers[0]
    assert loaded.get_config() == layer.get_config()
    return loaded


@pytest.mark.parametrize(
    "make",
    [
        lambda c: layers.Conv2D(4, 3, kernel_constraint=c),
        lambda c: layers.Dense(4, kernel_constraint=c),
    ],
)
def test_structure_holds_on_stock_layers(make, tmp_path):
    taps = array(trained(make(constraints.Symmetric()), (5, 5, 4), tmp_path).kernel)
    np.testing.assert_array_equal(taps, taps.swapaxes(-1, -2))
    taps = array(trained(make(constraints.PositiveSemidefinite(2)), (5, 5, 4), tmp_path).kernel)
    np.testing.assert_allclose(np.linalg.eigvalsh(taps)[..., :2], 0, atol=1e-5)
    kernel = array(trained(make(constraints.NewtonOrthogonal(20)), (5, 5, 4), tmp_path).kernel)
    np.testing.assert_allclose(np.linalg.svd(kernel.reshape(-1, 4), compute_uv=False), 1, atol=1e-4)


def test_psd_projection_is_the_nearest():
    w = np.array(
        [[1.0, 3.0], [1.0, 1.0]], "float32"
    )  # Its symmetric part has eigenvalues 3 and -1.
    np.testing.assert_allclose(
        array(constraints.PositiveSemidefinite()(w)), np.full((2, 2), 1.5), atol=1e-5
    )


def test_orthogonalising_a_reshaped_kernel_does_not_bound_the_convolution():
    kernel = array(constraints.NewtonOrthogonal()(np.ones((3, 3, 1, 1), "float32")))
    assert kernel.sum() == pytest.approx(3, rel=1e-5)


@pytest.mark.parametrize(
    "make",
    [
        lambda c: layers.Conv2D(3, 3, padding="same", kernel_constraint=c),
        lambda c: layers.Conv2D(1, (1, 4), padding="same", kernel_constraint=c),
        lambda c: layers.Conv2D(5, 1, kernel_constraint=c),
        lambda c: layers.Dense(3, kernel_constraint=c),
    ],
)
def test_max_operator_norm_bounds_the_layer_itself(make, tmp_path):
    layer = trained(make(constraints.MaxOperatorNorm(0.5)), (10, 10, 2), tmp_path)
    assert 0.4 < singular_values(layer, (10, 10, 2))[0] <= 0.5 * (1 + 1e-5)


def test_max_operator_norm_leaves_small_kernels_alone():
    w = 0.01 * normal(3, 3, 2, 2)
    np.testing.assert_array_equal(array(constraints.MaxOperatorNorm()(w)), w)


def test_bad_shapes_and_ranks_are_named():
    with pytest.raises(ValueError, match="as many outputs as inputs"):
        constraints.Symmetric()(normal(3, 3, 2, 4))
    with pytest.raises(ValueError, match="from 1 to 2"):
        constraints.PositiveSemidefinite(3)(normal(2, 2))


@pytest.mark.parametrize("strides", [2, (3, 1)])
@pytest.mark.parametrize("kind", [layers.Conv2D, layers.Conv2DTranspose])
def test_max_operator_norm_is_within_a_tenth_given_the_strides(kind, strides):
    constraint = constraints.MaxOperatorNorm(1, strides=strides)
    constraint = keras.constraints.deserialize(keras.constraints.serialize(constraint))
    layer, shape = kind(2, 3, strides, "same"), (18, 18, 2)
    layer.build((None, *shape))
    layer.kernel.assign(constraint(normal(3, 3, 2, 2)))
    assert 0.9 < singular_values(layer, shape)[0] <= 1 + 1e-5
