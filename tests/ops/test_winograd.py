"""Winograd's convolution, alone and where a PSD layer trains with it."""

import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from keras import ops

import keras_lipconv as klc
from keras_lipconv.layers.convolutional import base_factored
from keras_lipconv.ops.psd import winograd
from keras_lipconv.ops.psd.winograd import winograd_conv
from tests import oracles
from tests.oracles import array, normal


@given(height=st.integers(1, 8), width=st.integers(1, 8), inputs=st.integers(1, 3))
def test_it_is_the_convolution(height, width, inputs):
    x, kernel = normal(2, height, width, inputs), normal(3, 3, inputs, 2)
    found = winograd_conv(ops.convert_to_tensor(x), ops.convert_to_tensor(kernel))
    expected = oracles.conv_by_loop(x, kernel, (1, 1), "same")
    np.testing.assert_allclose(array(found), expected, atol=1e-5)


@pytest.fixture
def winograd_calls(monkeypatch):
    """Return a list that grows each time a layer takes the Winograd path, as if on a CPU."""
    calls = []

    def counted(x, kernel):
        calls.append(x.shape)
        return winograd_conv(x, kernel)

    monkeypatch.setattr(base_factored, "winograd_conv", counted)
    monkeypatch.setattr(winograd, "gpu_count", lambda: 0)
    return calls


@oracles.tensorflow_only
@pytest.mark.parametrize(
    ("options", "takes_the_path"),
    [
        ({}, True),
        ({"filters": 260, "use_bias": True, "activation": "relu"}, True),
        ({"data_format": "channels_first"}, True),
        ({"strides": 2}, False),
        ({"dilation_rate": 2}, False),
        ({"padding": "circular"}, False),
    ],
)
def test_a_wide_layer_computes_one_function_in_and_out_of_training(
    options, takes_the_path, winograd_calls
):
    layer = klc.PSDConv2D(**options, factors_initializer="random_normal")
    x = normal(2, 4, 6, 256)
    if "data_format" in options:
        x = np.moveaxis(x, -1, 1)
    expected = array(layer(x))
    assert not winograd_calls
    np.testing.assert_allclose(array(layer(x, training=True)), expected, atol=1e-4)
    assert bool(winograd_calls) == takes_the_path


def training_step(compute):
    """Return how one step of SGD changes a wide layer's factors."""
    start = klc.initializers.CenteredFactors(seed=0)
    layer = klc.PSDConv2D(compute=compute, factors_initializer=start)
    model = oracles.model_of((4, 4, 256), layer)
    model.compile(keras.optimizers.SGD(1000.0), "mse")
    before = array(layer.factors)
    model.train_on_batch(normal(4, 4, 4, 256), normal(4, 4, 4, 256, seed=1))
    return array(layer.factors) - before


@oracles.tensorflow_only
def test_a_wide_layer_takes_the_step_of_its_factored_twin(winograd_calls):
    expected = training_step("factored")
    assert not winograd_calls
    found = training_step("direct")
    assert winograd_calls
    assert expected.std() > 0.01
    np.testing.assert_allclose(found, expected, atol=1e-5)
