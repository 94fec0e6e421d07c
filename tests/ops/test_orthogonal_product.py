import keras
import numpy as np
import pytest
from keras import ops

import keras_lipconv as klc
from keras_lipconv.layers.dense import orthogonal_dense
from keras_lipconv.ops.bands import convolution
from keras_lipconv.ops.orthogonal.product import orthogonal_product, product_pays
from tests import oracles
from tests.oracles import array, normal

PROXIES = {
    "wide": normal(3, 5),
    "tall": normal(5, 3),
    "orthogonal": np.linalg.qr(normal(4, 4))[0],
    "rank_1": normal(4, 1) @ normal(1, 4, seed=1),
}


@pytest.mark.parametrize("t", [3, 9])
@pytest.mark.parametrize("start", PROXIES)
def test_value_and_gradients_are_those_of_the_svd(start, t):
    z = PROXIES[start]
    x, weights = normal(2, z.shape[0], seed=2), normal(2, z.shape[1], seed=3)
    w = oracles.oni_by_svd(array(z), t)
    np.testing.assert_allclose(array(orthogonal_product(x, z, t)), x @ w, atol=1e-4)

    def loss(x, z):
        return ops.sum(orthogonal_product(x, z, t) * ops.convert_to_tensor(weights))

    np.testing.assert_allclose(oracles.gradient(lambda x: loss(x, z), x), weights @ w.T, atol=1e-4)
    expected = oracles.numeric_gradient(
        lambda z: np.sum(x @ oracles.oni_by_svd(z, t) * weights), array(z)
    )
    actual = oracles.gradient(lambda z: loss(x, z), z)
    np.testing.assert_allclose(actual, expected, atol=2e-4 * max(np.abs(expected).max(), 1))


@pytest.mark.parametrize("scale", [1e-25, 1e30])
def test_the_scale_of_each_proxy_does_not_matter(scale):
    x, z = normal(2, 3, 4), normal(2, 4, 6, seed=1)
    expected = [rows @ oracles.oni_by_svd(array(one), 6) for rows, one in zip(x, z, strict=True)]
    z[0] *= scale
    np.testing.assert_allclose(array(orthogonal_product(x, z, 6)), expected, atol=1e-5)


def test_a_zero_proxy_gives_zeros_and_a_diverged_one_nan():
    x, z = normal(2, 4), np.zeros((4, 4), "float32")
    assert not array(orthogonal_product(x, z, 5)).any()
    assert np.isfinite(oracles.gradient(lambda z: ops.sum(orthogonal_product(x, z, 5)), z)).all()
    z[0, 0] = np.nan
    assert np.isnan(array(orthogonal_product(x, z, 5))).all()


def test_it_is_chosen_for_few_rows_and_steps_that_eigh_can_take():
    assert product_pays(None, 1, (4, 512, 512), None)
    assert not product_pays(128, 4, (4, 512, 512), None)
    assert not product_pays(128, 1, (4, 512, 512), 2)
    assert not product_pays(128, 1, (4, 512, 512), 40)


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda: klc.COCKConv2D(24), (2, 2, 24)),
        (lambda: klc.COCKConv2D(24, strides=2, k=4), (4, 4, 12)),
        (lambda: klc.COCKConv2D(40, k=9), (1, 2, 24)),
        (lambda: klc.COCKConv2D(24, k=1), (2, 2, 32)),
        (lambda: klc.COCKConv2D(24, 1, data_format="channels_first"), (32, 1, 1)),
        (lambda: klc.COCKConv2D(32, k=1, padding="same"), (1, 1, 48)),
        (lambda: klc.OrthogonalDense(12, activation="tanh"), (20,)),
    ],
)
def test_a_layer_trains_the_function_that_it_predicts_with(make, shape, monkeypatch):
    calls = []
    for module in (convolution, orthogonal_dense):
        monkeypatch.setattr(
            module, "orthogonal_product", lambda *a: calls.append(1) or orthogonal_product(*a)
        )
    layer, x = make(), normal(3, *shape)
    weights = ops.convert_to_tensor(normal(*layer(x).shape, seed=1))
    assert not calls
    np.testing.assert_allclose(array(layer(x, training=True)), array(layer(x)), atol=1e-5)
    assert calls

    def proxy_gradient(training):
        def loss(proxy):
            y, _ = layer.stateless_call([proxy, layer.bias.value], [], x, training=training)
            return ops.sum(y * weights)

        return oracles.gradient(loss, ops.convert_to_numpy(layer.proxy))

    np.testing.assert_allclose(proxy_gradient(True), proxy_gradient(False), atol=1e-4)


def test_mixed_precision_keeps_its_dtype():
    layer = klc.OrthogonalDense(12, dtype="mixed_bfloat16")
    y = layer(normal(3, 20), training=True)
    assert keras.backend.standardize_dtype(y.dtype) == "bfloat16"
