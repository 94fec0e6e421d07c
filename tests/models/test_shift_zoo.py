"""`conv="shift"` in each family that offers it, and in a search."""

import keras_tuner
import pytest

import keras_lipconv as klc
from keras_lipconv.layers.convolutional.base_orthogonal import BaseOrthogonalConv
from keras_lipconv.models import CATALOGUE
from tests import oracles
from tests.sampling import exhaustive

CASES = [
    exhaustive("lipconvnet", (8, 4, 1)),
    ("lipsignalnet", (4, 4, 4, 1)),
    exhaustive("lipsignalnet", (20, 2)),
    exhaustive("lipsoundnet", (1500, 1)),
    exhaustive("lipunet", (5, 6, 1)),
    exhaustive("smoothlipnet", (16, 16, 1)),
    exhaustive("widelipnet", (8, 8, 1)),
]


@pytest.mark.parametrize(("name", "shape"), CASES)
def test_a_family_is_built_of_shift_layers_and_has_a_true_bound(name, shape):
    family = CATALOGUE[name]
    model = family.builder(family.depths[0], width=4, input_shape=shape, classes=2, conv="shift")
    convolutions = [layer for layer in model.layers if isinstance(layer, BaseOrthogonalConv)]
    assert {type(layer).__name__ for layer in convolutions} == {f"ShiftConv{len(shape) - 1}D"}
    slope = oracles.jacobian_norm(model, oracles.normal(*shape))
    assert 0 < slope <= klc.lipschitz_bound(model) * (1 + 1e-5)


def test_no_channel_moves_along_an_axis_of_one_place():
    model = klc.models.LipConvNet(width=2, input_shape=(8, 4, 1), conv="shift", padding="same")
    sizes = [model.get_layer(f"conv_{number}").kernel_size for number in (1, 2, 3)]
    assert sizes == [(3, 3), (3, 1), (1, 1)]


@pytest.mark.parametrize("name", ["smoothlipnet", "lipconvnet"])
def test_a_search_draws_k_only_for_cock(name):
    hypermodel = klc.tuning.FamilyHyperModel(
        name, (8, 8, 1), space={"conv": ["shift", "cock"]}, width=2
    )
    hp = keras_tuner.HyperParameters()
    assert type(hypermodel.build(hp).get_layer("conv_1")) is klc.ShiftConv2D
    assert "t" in hp.values
    assert not [drawn for drawn in hp.values if drawn.startswith("k")]
