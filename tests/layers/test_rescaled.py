"""AOL and SLL against their papers' formulas on explicit matrices."""

import keras
import numpy as np
import pytest

import keras_lipconv as klc
from keras_lipconv import layers
from tests import oracles
from tests.oracles import array, explicit_matrix, model_of, normal, randomized

SHAPE = (5, 5, 2)


def matrix_of(proxy):
    """The (inputs, outputs) matrix of a dense kernel, or of a circular one on `SHAPE`."""
    if proxy.ndim == 2:
        return proxy
    impulses = np.eye(50).reshape(50, *SHAPE)
    return oracles.conv_by_loop(impulses, proxy, padding="circular").reshape(50, -1)


@pytest.mark.parametrize("dense", [False, True])
def test_aol_scales_each_input_by_its_row_of_the_gram_matrix(dense):
    layer = layers.AOLDense(3) if dense else layers.AOLConv2D(3, padding="circular")
    shape = (4,) if dense else SHAPE
    p = matrix_of(array(randomized(layer, shape).proxy))
    expected = p / np.sqrt(np.abs(p @ p.T).sum(1))[:, None]
    np.testing.assert_allclose(explicit_matrix(layer, shape), expected, atol=1e-5)
    assert klc.lipschitz_bound(model_of(shape, layer)) <= 1 + 1e-6


def test_aol_starts_as_the_identity():
    x = normal(2, *SHAPE)
    np.testing.assert_allclose(array(layers.AOLConv2D(2)(x)), x, atol=1e-6)


@pytest.mark.parametrize("dense", [False, True])
def test_sll_is_the_papers_block(dense):
    layer = layers.SLLDense(3) if dense else layers.SLLConv2D(3, padding="circular")
    shape = (4,) if dense else SHAPE
    w, x = matrix_of(array(randomized(layer, shape).proxy)), normal(2, *shape)
    q, bias = (np.resize(array(weight), w.shape[1]) for weight in (layer.log_q, layer.bias))
    d, flat = np.abs(w.T @ w) @ np.exp(q) / np.exp(q), x.reshape(2, -1)
    expected = flat - 2 * np.maximum(flat @ w + bias, 0) / d @ w.T
    np.testing.assert_allclose(array(layer(x)).reshape(2, -1), expected, atol=1e-5)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("padding", ["same", "circular"])
@pytest.mark.sampled(4)
def test_an_sll_block_has_the_bound_one(seed, padding):
    layer = randomized(layers.SLLConv2D(4, (3, 5), padding=padding), (4, 3, 2), seed)
    model = model_of((4, 3, 2), layer)
    bound = klc.lipschitz_bound(model)
    assert oracles.jacobian_norm(model, normal(4, 3, 2)) <= bound * (1 + 1e-6) < 1.00001


def test_the_bound_of_an_sll_block_is_computed_from_its_weights():
    layer = layers.SLLDense(normalize=False, proxy_initializer=keras.initializers.Identity(2.0))
    model = model_of((3,), layer)
    assert klc.lipschitz_bound(model) == pytest.approx(7)
    assert oracles.jacobian_norm(model, np.ones(3, "float32")) == pytest.approx(7)


def test_certificates_of_both_hold_under_attack():
    parts = layers.AOLConv2D(4, strides=2), layers.SLLConv2D(8), keras.layers.Flatten()
    model = model_of(SHAPE, *parts, layers.SLLDense(256), layers.AOLDense(3))
    x = normal(8, *SHAPE)
    certificate = klc.certify(model, x)
    assert certificate.radii.min() > 0 and certificate.lipschitz_bound < 1.0001
    assert not klc.attacks.audit(model, x, certificate.radii).broken.size
