"""The allowance for rounding, against weights and inputs that make the roundings agree."""

import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from keras import layers, ops

import keras_lipconv as klc
from keras_lipconv.certification import head, rounding_sums
from keras_lipconv.certification.methods import GlobalMethod
from keras_lipconv.certification.methods.radius_layers import radius_output
from keras_lipconv.certification.methods.softplus_head import HeadRounding, SoftplusHead
from tests import oracles
from tests.oracles import array, model_of, normal

UNIT = 2.0**-24
TERMS = 2304


def in_sequence(x, kernel):
    """Return x @ kernel as a float32 loop over the terms gives it."""
    return np.cumsum(np.float32(x)[:, None] * np.float32(kernel), 0, "float32")[-1]


def steered(terms=TERMS):
    """Return weights, and two inputs less than 1e-5 apart whose sums in sequence are far apart.

    After a first term of 1, every term is just under one unit in the first input, and is lost. In
    the second it is just over, and counts double.
    """
    weights = np.random.default_rng(0).uniform(0.002, 0.01, terms).astype("float32")
    weights[0] = 1
    x = np.outer([0.999, 1.001], UNIT / weights).astype("float32")
    x[:, 0] = 1
    return weights, x


LONG_SUMS = {
    "dense": ((TERMS,), lambda: [layers.Dense(8)]),
    "einsum": ((TERMS,), lambda: [layers.EinsumDense("ab,bc->ac", 8, bias_axes="c")]),
    "conv1d": ((9, 256), lambda: [layers.Conv1D(8, 9), layers.Flatten()]),
    "conv2d": ((3, 3, 256), lambda: [layers.Conv2D(8, 3), layers.Flatten()]),
    "patches": ((48, 48, 1), lambda: [layers.Conv2D(8, 48, 48), layers.Flatten()]),
    "depthwise": (
        (48, 48, 1),
        lambda: [layers.DepthwiseConv2D(48, depth_multiplier=8), layers.Flatten()],
    ),
}


def steered_model(name, *after):
    """Return a model whose first output is the steered sum, and whose second lies halfway."""
    shape, make = LONG_SUMS[name]
    first, *rest = make()
    model = model_of(shape, first, *rest, *after)
    weights, x = steered()
    kernel = np.zeros((TERMS, 8))
    kernel[:, 0] = weights
    bias = np.zeros(8)
    bias[1] = 1 + TERMS * UNIT
    first.set_weights([kernel.reshape(first.weights[0].shape), bias])
    return model, x.reshape(2, *shape)


@pytest.mark.parametrize("name", LONG_SUMS)
def test_the_default_covers_roundings_that_agree(name):
    model, x = steered_model(name)
    weights, rows = steered()
    low, high = (in_sequence(row, weights[:, None])[0] for row in rows)
    assert low == 1 and high == 1 + 2 * (TERMS - 1) * UNIT
    certificate = klc.certify(model, x)
    assert certificate.rounding_allowance > high - low
    assert not certificate.radii.any()
    errors = array(model.predict_on_batch(x))[:, 0] - array(rows) @ array(weights)
    assert np.abs(errors).max() < certificate.rounding_allowance / 2


@pytest.mark.parametrize("is_dense", [True, False])
def test_the_allowance_covers_factors_that_are_applied_in_turn(is_dense):
    weights, x = steered(512)
    layer = klc.PSDDense(rank=1) if is_dense else klc.PSDConv2D(None, 1, rank=1)
    shape = (512,) if is_dense else (1, 1, 512)
    model = model_of(shape, layer, layers.Flatten())
    layer.factors.assign(weights.reshape(layer.factors.shape))
    assert type(klc.to_inference_model(model).layers[1]) is type(layer)
    computed = in_sequence(in_sequence(x[0], weights[:, None]), weights[None])
    error = np.linalg.norm(computed - array(x[0]) @ np.outer(array(weights), array(weights)))
    allowance = klc.certify(model, x.reshape(2, *shape)).rounding_allowance
    assert 500 * UNIT < error < allowance / 2


def test_a_softplus_head_and_its_export_cover_roundings_that_agree():
    last = layers.Dense(2)
    model, x = steered_model("dense", layers.Activation("softplus"), last)
    last.set_weights([np.eye(8, 2), np.zeros(2)])
    certificate = klc.certify(model, x)
    assert certificate.feature_bound and not certificate.radii.any()
    radii = GlobalMethod(head.read(model, klc.to_inference_model(model)), False)
    assert not array(keras.Model(radii.logits.model.inputs[0], radius_output(radii))(x)).any()


@pytest.mark.parametrize("steer", ["hidden", "last"])
def test_the_drift_of_a_head_covers_a_float32_loop_and_is_not_far_above_it(steer):
    weights, x = steered()
    if steer == "hidden":
        first, second, z = weights[:, None], np.ones((1, 1)), x[:1]
    else:  # Each hidden unit is softplus(1), and the weights do the steering.
        first, z = np.ones((1, TERMS)), np.ones((1, 1))
        second = (weights * x[0] / np.logaddexp(1, 0))[:, None]
    hidden, last = (layers.Dense(kernel.shape[1], use_bias=False) for kernel in (first, second))
    model_of(z.shape[1:], hidden, last).set_weights([first, second])
    rounding = HeadRounding(SoftplusHead(hidden, last), UNIT, False, "float64")
    z, first, second = array(z), array(hidden.kernel), array(last.kernel)
    arguments = z @ first
    exact = np.logaddexp(arguments, 0)
    computed = in_sequence(np.logaddexp(in_sequence(z[0], first), 0), second)
    error = abs(computed - exact @ second).item()
    gated = np.linalg.norm(second[:, 0] / (1 + np.exp(-arguments)))
    drift = rounding.drift(z, arguments, exact, np.array([[0.0, 1.0]]), gated, np)
    assert error < drift.fixed[0, 0] < 2 * error


@given(seed=st.integers(0, 999), terms=st.sampled_from([3, 40, 600]), alike=st.booleans())
def test_the_bounds_cover_sums_in_shared_orders_and_in_the_worst_ones(seed, terms, alike):
    kernel, x = normal(terms, 40, seed=seed), normal(terms, seed=seed + 1)
    if alike:
        kernel, x = np.resize(kernel[:2], kernel.shape), np.full_like(x, x[0])
    products = array(x)[:, None] * array(kernel)

    def most_units(orders):
        """To first order, a rounding can move a sum by one unit of each term and partial sum."""
        partial_sums = np.cumsum(np.take_along_axis(products, orders, 0), 0)[1:]
        sizes = np.abs(products).sum(0) + np.abs(partial_sums).sum(0)
        return np.linalg.norm(sizes) / np.linalg.norm(x)

    usual, worst = (rounding_sums.matrix_product(array(kernel), w).units for w in (False, True))
    largest_first = np.argsort(-products, 0)
    assert most_units(largest_first[:, np.arange(40) % rounding_sums.ORDERS]) <= usual <= worst
    assert most_units(largest_first) <= worst
    error = in_sequence(x, kernel) - products.sum(0)
    assert np.linalg.norm(error) <= usual * UNIT * np.linalg.norm(x)


def test_the_bound_is_nearly_reached():
    weights, x = steered()
    error = array(x[0]) @ array(weights) - in_sequence(x[0], weights[:, None])[0]
    units = rounding_sums.matrix_product(array(weights[:, None]), False).units
    assert 0.9 * units < error / UNIT < units


@pytest.mark.parametrize("rows", [1, 3, 33])
@pytest.mark.parametrize("outputs", [7, 23, 127, 263])
@pytest.mark.parametrize("taps", [None, 3])
def test_this_backend_sums_the_outputs_of_a_product_in_few_orders(rows, outputs, taps):
    # Equal columns give equal outputs, unless they are summed in different orders.
    column = normal(1000, 1) if taps is None else normal(taps, taps, 100, 1)
    kernel = np.repeat(column, outputs, -1)
    draws = []
    for seed in range(4):
        if taps is None:
            y = ops.matmul(normal(rows, 1000, seed=seed + 1), kernel)
        else:
            y = ops.conv(normal(1, rows, 2, 100, seed=seed + 1), kernel, padding="same")
        draws.append(array(y).reshape(-1, outputs))
    for window in np.stack(draws, 1):
        assert np.unique(window, axis=1).shape[1] <= rounding_sums.ORDERS


@pytest.mark.parametrize(("size", "k"), [((96, 112), 7), ((3, 105), 5)])
def test_the_allowance_covers_a_transform_with_split_axes(size, k):
    layer = oracles.randomized(klc.COCKConv2D(2, k=k, t=4, use_bias=False), (*size, 2))
    model = model_of((*size, 2), layer, layers.Flatten())
    x = np.stack([normal(*size, 2), np.full((*size, 2), 0.7, "float32")])
    exact = oracles.band_conv_by_fft(array(x), array(layer.proxy), 4).reshape(2, -1)
    for sample, expected in zip(x[:, None], exact, strict=True):
        error = np.linalg.norm(array(model(sample)) - expected)
        assert 0 < error < klc.certify(model, sample).rounding_allowance


def test_worst_case_rounding_gives_smaller_radii():
    model, x = model_of((500,), klc.OrthogonalDense(400), klc.MaxMin()), normal(4, 500)
    usual, worst = (klc.certify(model, x, rounding=name) for name in ("modelled", "worst_case"))
    assert worst.rounding_allowance > 3 * usual.rounding_allowance
    assert (worst.radii < usual.radii).all()


def test_a_registered_layer_is_charged_for_long_sums_unless_its_own_class_says_otherwise():
    class Local(keras.layers.Layer):
        rounding = "local"

        def call(self, inputs):
            return ops.sqrt(inputs * inputs + 1.0)

    class Unknown(Local):
        pass

    charged = {}
    x = normal(2, TERMS)
    for kind in (Local, Unknown):
        klc.register_bound(kind, lambda layer, input_shape: 1.0)
        charged[kind] = klc.certify(model_of((TERMS,), kind()), x).rounding_allowance
    assert charged[Local] < TERMS * UNIT * np.linalg.norm(x, axis=1).max() < charged[Unknown]
