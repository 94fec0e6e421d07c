import pytest

import keras_lipconv as klc
from keras_lipconv.models import WideLipNet
from tests import oracles
from tests.oracles import normal


def test_weights_of_the_default_inference_model():
    matrices = 5 * (12 * 64 + 256 * 128 + 512 * 128) + 2048 * 512 + 512 * 10
    biases = 64 + 128 + 128 + 512 + 10
    assert klc.to_inference_model(WideLipNet()).count_params() == matrices + biases < 2e6


@pytest.mark.parametrize(
    ("depth", "shape", "conv"), [(6, (7, 12, 3), "cock"), (3, (4, 2, 1), "bcop")]
)
def test_any_input_size_is_one_lipschitz_with_an_orthogonal_head(depth, shape, conv):
    model = WideLipNet(depth, width=2, input_shape=shape, conv=conv, head="orthogonal")
    assert sum(layer.name.startswith("conv_") for layer in model.layers) == depth
    assert oracles.jacobian_norm(model, normal(*shape)) <= klc.lipschitz_bound(model) < 1.001


@pytest.mark.parametrize(
    "options",
    [{"depth": 5}, {"width": 3}, {"conv": "cock_psd"}, {"input_shape": (None, 8, 1)}],
)
def test_bad_arguments_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        WideLipNet(**options)
