import keras
import numpy as np
import pytest

import keras_lipconv as klc
from keras_lipconv.layers import DataInfo
from tests import oracles
from tests.oracles import array, model_of, normal

Dense = keras.layers.Dense
HEADS = {
    "layers": lambda: [klc.OrthogonalDense(12), klc.MaxMin(), Dense(3), DataInfo(list("abc"))],
    "activations": lambda: [Dense(12, klc.MaxMin()), Dense(3, "softmax")],
    "no bias": lambda: [Dense(12, use_bias=False), klc.MaxMin(), Dense(3, use_bias=False)],
}


@pytest.mark.parametrize("head", HEADS)
def test_a_folded_model_is_smaller_with_the_same_outputs_and_sound_radii(head, tmp_path):
    model, x = model_of((20,), *HEADS[head]()), normal(50, 20)
    for seed, weight in enumerate(model.weights):
        if weight.name == "bias":
            weight.assign(normal(*weight.shape, seed=seed))
    klc.fold_head(model).save(tmp_path / "folded.keras")
    folded = keras.saving.load_model(tmp_path / "folded.keras")
    assert [layer.units for layer in folded.layers if type(layer) is Dense] == [6 + 3, 3]
    np.testing.assert_allclose(array(folded(x)), array(model(x)), atol=1e-5)
    bound = klc.lipschitz_bound(folded)
    assert oracles.jacobian_norm(folded, x[0]) <= bound <= 1.00001 * klc.lipschitz_bound(model)
    y = array(model(x)).argmax(1)
    assert np.all(klc.certify(folded, x, y).radii >= klc.certify(model, x, y).radii - 1e-4)


def hidden_units_read_twice():
    inputs = keras.Input((8,))
    hidden = klc.MaxMin()(Dense(8)(inputs))
    return keras.Model(inputs, [hidden, Dense(2)(hidden)])


def hidden_layer_used_twice():
    inputs, shared = keras.Input((8,)), Dense(8, klc.MaxMin())
    return keras.Model(inputs, Dense(2)(shared(shared(inputs))))


@pytest.mark.parametrize(
    "build",
    [
        lambda: model_of((8,), klc.MaxMin()),
        lambda: model_of((8,), klc.MaxMin(), Dense(2)),
        lambda: model_of((8,), Dense(8, "relu"), klc.MaxMin(), Dense(2)),
        lambda: model_of((8,), Dense(8), Dense(2)),
        lambda: model_of((4, 8), Dense(8), klc.MaxMin(axis=1), Dense(2)),
        hidden_units_read_twice,
        hidden_layer_used_twice,
    ],
)
def test_any_other_head_is_refused(build):
    with pytest.raises(ValueError, match="no head to fold"):
        klc.fold_head(build())


def test_a_head_that_would_not_shrink_is_refused():
    with pytest.raises(ValueError, match="4 pairs and 4 outputs"):
        klc.fold_head(model_of((8,), Dense(8, klc.MaxMin()), Dense(4)))
