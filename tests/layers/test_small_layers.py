import keras
import numpy as np
import pytest

from keras_lipconv import initializers, layers
from tests import oracles
from tests.oracles import array, model_of, normal, randomized, singular_values


@pytest.mark.parametrize("axis", [-1, 1])
def test_max_min_pairs_the_halves(axis):
    x = normal(2, 4, 3, 6)
    a, b = np.split(x, 2, axis)
    expected = np.concatenate([np.maximum(a, b), np.minimum(a, b)], axis)
    np.testing.assert_array_equal(array(layers.MaxMin(axis)(x)), expected)


@pytest.mark.parametrize("x", [np.zeros(6, "float32"), np.array([1, 2, 3, 1, 5, 0], "float32")])
def test_max_min_jacobian_is_a_permutation_at_ties(x):
    jacobian = oracles.jacobian(layers.MaxMin(), x)
    np.testing.assert_array_equal(jacobian @ jacobian.T, np.eye(6))


@pytest.mark.parametrize(("shape", "axis"), [((3,), -1), ((None,), -1), ((4,), 0), ((4,), -2)])
def test_max_min_needs_an_even_channel_axis(shape, axis):
    with pytest.raises(ValueError, match="multiple of 2"):
        layers.MaxMin(axis)(keras.Input(shape))


def test_space_to_depth_order_and_padding():
    x = np.arange(1.0, 10).reshape(1, 3, 3, 1)
    expected = [[[1, 2, 4, 5], [3, 0, 6, 0]], [[7, 8, 0, 0], [9, 0, 0, 0]]]
    np.testing.assert_array_equal(array(layers.SpaceToDepth(2)(x))[0], expected)


@pytest.mark.parametrize(("features", "units"), [(16, 16), (64, 10), (4, 12)])
def test_orthogonal_dense(features, units):
    np.testing.assert_allclose(
        singular_values(layers.OrthogonalDense(units), (features,)), 1, atol=1e-5
    )


def test_unit_row_head():
    matrix = oracles.explicit_matrix(randomized(layers.UnitRowDense(7), (5,)), (5,))
    np.testing.assert_allclose(np.linalg.norm(matrix, axis=0), 1, atol=1e-5)


def test_options_reach_the_stored_weight():
    layer = layers.COCKConv2D(
        2, k=1, proxy_initializer="ones", proxy_regularizer=keras.regularizers.L2(0.5)
    )
    assert float(model_of((4, 4, 3), layer).losses[0]) == pytest.approx(3.0)


@pytest.mark.parametrize("k", [2, 9])
def test_a_layer_from_the_identity_start_passes_its_input_on(k):
    start = initializers.SharedOrthogonal(noise=0, identity=True)
    layer = layers.COCKConv2D(4, k=k, proxy_initializer=start)
    x = normal(2, 5, 6, 4)
    np.testing.assert_allclose(array(type(layer).from_config(layer.get_config())(x)), x, atol=1e-5)


def test_shared_orthogonal_is_seeded_and_orthogonal():
    values = array(initializers.SharedOrthogonal(noise=0, seed=3)((2, 4, 6)))
    np.testing.assert_allclose(values[1] @ values[0].T, np.eye(4), atol=1e-5)
    noisy = initializers.SharedOrthogonal(seed=3)
    again = initializers.SharedOrthogonal.from_config(noisy.get_config())
    np.testing.assert_array_equal(array(noisy((2, 4, 6))), array(again((2, 4, 6))))


@pytest.mark.parametrize("option", ["initializer", "constraint"])
@pytest.mark.parametrize(
    ("name", "weight"),
    [
        ("COCKConv2D", "proxy"),
        ("OrthogonalDense", "proxy"),
        ("SymmetricConv2D", "proxy"),
        ("PSDDense", "factors"),
    ],
)
def test_an_option_of_a_computed_kernel_names_the_weight_to_use(name, weight, option):
    with pytest.raises(ValueError, match=f"`{weight}_{option}` in place of `kernel_{option}`"):
        getattr(layers, name)(8, **{f"kernel_{option}": "he_normal"})


@pytest.mark.parametrize("kind", [layers.COCKConv2D, keras.layers.Dense])
@pytest.mark.parametrize("activation", [layers.MaxMin, layers.GroupSort])
def test_a_class_as_the_activation_is_told_to_add_parentheses(kind, activation):
    with pytest.raises(ValueError, match=rf"write `activation={activation.__name__}\(\)`"):
        kind(4, activation=activation)(np.ones((1, 2, 2, 4), "float32"))
