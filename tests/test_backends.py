import importlib.util
import sys

import keras
import numpy as np
import pytest

import keras_lipconv as klc
from tests import oracles
from tests.commands import finished, started

SCRIPT = """
import sys, keras, numpy as np, keras_lipconv as klc
model, x = keras.saving.load_model(sys.argv[1]), np.load(sys.argv[2])
np.save(sys.argv[2], klc.certify(model, x).radii)
model.save(sys.argv[1])
"""


@pytest.mark.parametrize("other", ["jax", "torch"])
@oracles.tensorflow_only
def test_a_model_saved_on_one_backend_loads_on_another(other, tmp_path):
    if not importlib.util.find_spec(other):
        pytest.skip(f"{other} is not installed")
    model = klc.models.LipConvNet(
        width=2, input_shape=(4, 4, 1), conv="cock_psd", k=[7, 2, 2, 1, 1]
    )
    x = oracles.normal(4, 4, 4, 1)
    paths = tmp_path / "model.keras", tmp_path / "x.npy"
    model.save(paths[0])
    np.save(paths[1], x)
    with started("-c", SCRIPT, *paths, command=[sys.executable], KERAS_BACKEND=other) as process:
        finished(process)
    np.testing.assert_allclose(np.load(paths[1]), klc.certify(model, x).radii, atol=1e-5)
    np.testing.assert_array_equal(
        oracles.array(keras.saving.load_model(paths[0])(x)), oracles.array(model(x))
    )
