from pathlib import Path

import keras
import numpy as np
import pytest

import keras_lipconv  # noqa: F401 (it registers the layers)
from tests.oracles import array


@pytest.mark.filterwarnings("ignore:.*not 1-Lipschitz")
@pytest.mark.parametrize("name", ["format_1"])
def test_a_stored_model_of_every_layer_still_computes_the_same(name):
    folder = Path(__file__).parent / "stored"
    model, expected = (
        keras.saving.load_model(folder / f"{name}.keras"),
        np.load(folder / f"{name}.npz"),
    )
    np.testing.assert_allclose(array(model(expected["x"])), expected["y"], atol=1e-4)
    assert model.layers[-1].class_names == ("a", "b", "c")
