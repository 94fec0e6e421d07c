import keras
import numpy as np
import pytest

import keras_lipconv as klc
from keras_lipconv.models import LipConvNet
from tests import oracles
from tests.oracles import array, normal
from tests.sampling import exhaustive


def convolutions(model):
    return [layer for layer in model.layers if isinstance(layer, klc.COCKConv2D)]


@pytest.mark.parametrize(("depth", "millions"), [(5, 8.3), (15, 14.6), (40, 30.4)])
def test_weights_of_the_published_network(depth, millions, monkeypatch):
    monkeypatch.setattr(klc.initializers.SharedOrthogonal, "__call__", keras.initializers.Zeros())
    model = LipConvNet(depth, k=9)
    assert round(sum(layer.count_params() for layer in convolutions(model)) / 1e6, 1) == millions


def test_default_k_leaves_no_matrix_unused():
    shapes = [tuple(layer.proxy.shape) for layer in convolutions(LipConvNet(5, width=4))]
    assert shapes == [(5, 12, 8), (5, 32, 16), (5, 64, 32), (4, 128, 64), (1, 256, 128)]


@pytest.mark.parametrize(
    ("depth", "shape"), [exhaustive(5, (8, 8, 1)), exhaustive(10, (7, 12, 3)), (5, (40, 33, 1))]
)
def test_any_input_size_is_one_lipschitz(depth, shape):
    model = LipConvNet(depth, width=2, input_shape=shape, classes=3)
    bound = klc.lipschitz_bound(model)
    assert len(convolutions(model)) == depth
    assert oracles.jacobian_norm(model, normal(*shape)) <= bound < 1.001


@pytest.mark.parametrize("t", [exhaustive(1), exhaustive(2), 5])
@pytest.mark.slow
@pytest.mark.exhaustive
def test_bound_covers_forty_unconverged_layers(t):
    model = LipConvNet(40, width=2, input_shape=(4, 4, 1), t=t)
    assert oracles.jacobian_norm(model, normal(4, 4, 1)) <= klc.lipschitz_bound(model) <= 1.001


def test_k_and_t_per_layer_and_input_scaling():
    model = LipConvNet(width=2, k=[1, 2, 9, 4, 1], t=[20, 21, None, 23, 24], std=[0.5, 0.25, 1])
    settings = [(layer.k, layer.t) for layer in convolutions(model)]
    assert settings == [(1, 20), (2, 21), (9, None), (4, 23), (1, 24)]
    assert klc.lipschitz_bound(model) == pytest.approx(4, rel=1e-4)


@pytest.mark.parametrize("value", [0.0, 0.5])
def test_constant_images_give_finite_outputs_and_gradients(value):
    model = LipConvNet(width=2, input_shape=(8, 8, 1))
    x = np.full((8, 8, 1), value, "float32")
    assert np.isfinite(array(model(x[None]))).all()
    assert 0.01 < oracles.jacobian_norm(model, x) <= 1 + 1e-4


@pytest.mark.parametrize(
    "options",
    [
        {"depth": 7},
        {"width": 3},
        {"k": [1, 2]},
        {"k": 10},
        {"t": 0},
        {"conv": "x"},
        {"input_shape": (8, 8)},
        {"std": 0},
        {"kernel_size": 0},
    ],
)
def test_bad_arguments_are_named(options):
    with pytest.raises(ValueError, match=f"`{next(iter(options))}`"):
        LipConvNet(**{"width": 2, **options})
