import numpy as np
import pytest
import scipy.linalg

import keras_lipconv as klc
from keras_lipconv import layers
from tests import oracles
from tests.oracles import array, explicit_matrix, model_of, normal, randomized, singular_values

every_baseline = pytest.mark.parametrize(
    "kind", [layers.SOCConv2D, layers.BCOPConv2D, layers.CayleyConv2D]
)


@every_baseline
@pytest.mark.parametrize(
    ("shape", "filters", "options"),
    [
        ((6, 6, 4), 4, {}),
        ((5, 4, 2), 5, {}),
        ((4, 7, 6), 3, {"kernel_size": (5, 3)}),
        ((4, 4, 2), 4, {"strides": 2}),
        ((3, 3, 4), 2, {"kernel_size": 1}),
        ((3, 4, 5), 3, {"data_format": "channels_first"}),
    ],
)
@pytest.mark.sampled(9)
def test_orthogonal_by_its_explicit_jacobian(kind, shape, filters, options):
    layer = kind(filters, **options)
    values = singular_values(layer, shape)
    np.testing.assert_allclose(values, 1, atol=1e-4)
    assert values[0] <= klc.lipschitz_bound(model_of(shape, layer)) * (1 + 1e-6) < 1 + 1e-4


@every_baseline
@pytest.mark.parametrize("padding", ["circular", "same", "valid"])
@pytest.mark.sampled(5)
def test_any_weights_and_padding_stay_under_the_bound(kind, padding):
    layer = randomized(kind(3, padding=padding), (5, 6, 4))
    layer.bias.assign(np.zeros(3))
    assert tuple(layer(normal(1, 5, 6, 4)).shape) == layer.compute_output_shape((1, 5, 6, 4))
    assert (
        singular_values(layer, (5, 6, 4))[0]
        <= klc.lipschitz_bound(model_of((5, 6, 4), layer)) * (1 + 1e-6)
        < 1 + 1e-4
    )


def convolution_matrix(kernel, shape, padding):
    impulses = np.eye(np.prod(shape)).reshape(-1, *shape)
    return oracles.conv_by_loop(impulses, kernel, padding=padding).reshape(len(impulses), -1)


def test_soc_is_the_matrix_exponential():
    layer = layers.SOCConv2D(3)
    actual = explicit_matrix(layer, (4, 5, 3))
    skew = convolution_matrix(array(layer.skew_kernel), (4, 5, 3), "same")
    np.testing.assert_array_equal(skew, -skew.T)
    assert 0.7 < np.linalg.norm(skew, 2) < 2.1
    np.testing.assert_allclose(actual, scipy.linalg.expm(skew), atol=1e-5)


def test_socs_bound_includes_the_truncation():
    layer = layers.SOCConv2D(3, terms=2)
    assert (
        1.01
        < singular_values(layer, (4, 5, 3))[0]
        <= klc.lipschitz_bound(model_of((4, 5, 3), layer))
    )


def test_cayley_is_the_cayley_transform_of_the_convolution():
    layer = layers.CayleyConv2D(3)
    actual = explicit_matrix(layer, (4, 5, 3))
    kernel = array(layer.proxy)
    matrix = convolution_matrix(kernel / np.linalg.norm(kernel), (4, 5, 3), "circular")
    skew, identity = matrix - matrix.T, np.eye(60)
    np.testing.assert_allclose(actual, np.linalg.solve(identity + skew, identity - skew), atol=1e-5)


def test_bcop_fills_its_kernel():
    layer = layers.BCOPConv2D(8)
    layer.build((None, 4, 4, 8))
    assert np.linalg.norm(array(layer.kernel), axis=(2, 3)).min() > 0.1


@pytest.mark.parametrize("conv", ["soc", "bcop", "cayley"])
def test_in_a_lipconvnet(conv):
    model = klc.models.LipConvNet(width=2, input_shape=(8, 8, 1), conv=conv)
    assert oracles.jacobian_norm(model, normal(8, 8, 1)) <= klc.lipschitz_bound(model) < 1.001
    with pytest.raises(ValueError, match="`k` must be left out"):
        klc.models.LipConvNet(conv=conv, k=5)
