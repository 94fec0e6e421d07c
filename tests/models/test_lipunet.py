import keras
import numpy as np
import pytest

import keras_lipconv as klc
from keras_lipconv.models import LipUNet
from tests import oracles
from tests.oracles import array
from tests.sampling import exhaustive


@pytest.fixture(scope="module")
def model():
    keras.utils.set_random_seed(0)  # A module's fixture runs before each test's own seeding.
    model = LipUNet(2, width=4, input_shape=(None, None, 1), classes=4)
    rng = np.random.default_rng(0)
    for weight in model.trainable_weights:
        weight.assign(array(weight) + rng.normal(0, 0.3, weight.shape))
    return model


@pytest.mark.parametrize("size", [exhaustive((8, 8)), (7, 5), exhaustive((1, 6))])
def test_one_model_is_1_lipschitz_at_every_size(model, size):
    x = np.random.default_rng(1).random((*size, 1), "float32")
    assert model(x[None]).shape == (1, *size, 4)
    assert 0 < oracles.jacobian_norm(model, x) <= klc.lipschitz_bound(model) <= 1 + 1e-4


def test_it_loads_again(model, tmp_path):
    model.save(tmp_path / "model.keras")
    x = np.random.default_rng(2).random((2, 9, 6, 1), "float32")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    np.testing.assert_array_equal(array(loaded(x)), array(model(x)))


@pytest.mark.parametrize(
    "options", [{"depth": 0}, {"width": 3}, {"classes": 0}, {"input_shape": (8, 8)}]
)
def test_bad_arguments_are_named(options):
    with pytest.raises(ValueError, match=f"`{next(iter(options))}`"):
        LipUNet(**options)
