"""Winograd's convolution, alone and where a PSD layer trains with it."""

import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from keras import ops

import keras_lipconv as klc
from keras_lipconv.ops.psd.winograd import winograd_conv
from tests import oracles
from tests.oracles import array, normal


@given(height=st.integers(1, 8), width=st.integers(1, 8), inputs=st.integers(1, 3))
def test_it_is_the_convolution(height, width, inputs):
    x, kernel = normal(2, height, width, inputs), normal(3, 3, inputs, 2)
    found = winograd_conv(ops.convert_to_tensor(x), ops.convert_to_tensor(kernel))
    expected = oracles.conv_by_loop(x, kernel, (1, 1), "same")
    np.testing.assert_allclose(array(found), expected, atol=1e-5)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"filters": 260, "use_bias": True, "activation": "relu"},
        {"data_format": "channels_first"},
        {"strides": 2},
        {"dilation_rate": 2},
        {"padding": "circular"},
    ],
)
def test_a_wide_layer_computes_one_function_in_and_out_of_training(options):
    layer, x = klc.PSDConv2D(**options, factors_initializer="random_normal"), normal(2, 4, 6, 256)
    if "data_format" in options:
        x = np.moveaxis(x, -1, 1)
    np.testing.assert_allclose(array(layer(x, training=True)), array(layer(x)), atol=1e-4)


def test_a_wide_layer_takes_the_step_of_its_factored_twin():
    x, y, steps = normal(4, 4, 4, 256), normal(4, 4, 4, 256), []
    for compute in ("direct", "factored"):
        start = klc.initializers.CenteredFactors(seed=0)
        layer = klc.PSDConv2D(compute=compute, factors_initializer=start)
        model = keras.Sequential([keras.Input(x.shape[1:]), layer])
        model.compile(keras.optimizers.SGD(1000.0), "mse")
        before = array(layer.factors)
        model.train_on_batch(x, y)
        steps.append(array(layer.factors) - before)
    assert steps[0].std() > 0.01
    np.testing.assert_allclose(*steps, atol=1e-5)
