import numpy as np
import pytest

import keras_lipconv as klc
from keras_lipconv.models import DeepLipNet
from tests import oracles
from tests.oracles import array, normal


def proxies(model):
    return [array(layer.proxy) for layer in model.layers if layer.name.startswith("conv_")]


def test_the_default_model_is_the_measured_one():
    model = DeepLipNet()
    found = proxies(model)
    assert [proxy.shape for proxy in found] == [
        *((9, 3, 32), (9, 128, 64), (9, 64, 64), (9, 64, 64)),
        *((9, 256, 128), (9, 128, 128), (9, 128, 128), (5, 512, 128)),
    ]
    at_identity = [i for i, proxy in enumerate(found) if np.diagonal(proxy[0]).min() > 0.8]
    assert at_identity == [2, 3, 5, 6]
    assert model.count_params() == 1_857_226


def test_a_small_input_is_one_lipschitz_and_gets_no_unused_matrices():
    model = DeepLipNet(6, width=2, input_shape=(5, 4, 3), head="orthogonal")
    assert oracles.jacobian_norm(model, normal(5, 4, 3)) <= klc.lipschitz_bound(model) < 1.001
    assert [len(proxy) for proxy in proxies(model)] == [9, 9, 9, 2, 2, 1]


@pytest.mark.parametrize(
    "options", [{"depth": 5}, {"width": 3}, {"k": [9, 9]}, {"input_shape": (None, 8, 1)}]
)
def test_bad_arguments_are_named(options):
    with pytest.raises(ValueError, match=f"`{next(iter(options))}`"):
        DeepLipNet(**options)
