"""The worked example of "Add a layer" in docs/contributing.md."""

import numpy as np
import pytest
from keras import layers

import keras_lipconv as klc
from keras_lipconv.certification.linear import Linear
from keras_lipconv.certification.rules import Role, Rule, costs
from keras_lipconv.certification.rules.lookup import covers
from keras_lipconv.layers.base import VersionedLayer, register
from keras_lipconv.ops.tensors import to_float64
from tests.oracles import array, model_of, normal, singular_values


@register
class ChannelScale(VersionedLayer):
    """Multiplies each channel by a weight of its own."""

    def build(self, input_shape):
        self.scale = self.add_weight(input_shape[-1:], "ones", name="scale")

    def call(self, inputs):
        return inputs * self.scale


@covers(ChannelScale)
class ChannelScaleRule(Rule):
    role = Role.KEEPS_LOGITS

    def bound(self):
        return self.linear().norm()

    def linear(self):
        return Linear(to_float64(self.layer.scale), axis=len(self.shape) - 1)

    def rounding(self, site):
        return costs.roundings(site, 1)


# In the library it would lie in `layers/`, and so be copied whole and not traced.
ChannelScale.__module__ = "keras_lipconv.layers.channel_scale"


def test_the_new_layer_is_bounded_together_with_its_neighbour():
    model = model_of((2,), ChannelScale(), layers.Dense(2, use_bias=False))
    model.set_weights([np.array([10.0, 0.1]), np.diag([0.1, 10.0])])
    rows = [(row.kind, row.bound) for row in klc.layer_bounds(model)]
    assert rows == [("ChannelScale", 10), ("Dense", pytest.approx(10))]
    assert klc.lipschitz_bound(model) == pytest.approx(singular_values(model, (2,))[0])


def test_the_new_layer_passes_a_logit_on_and_its_rounding_is_covered():
    model = model_of((1,), ChannelScale())
    model.set_weights([np.array([1 / 3])])
    x = normal(8, 1)
    certificate = klc.certify(model, x)
    distances = np.abs(x[:, 0])
    assert (certificate.radii < distances).all()
    np.testing.assert_allclose(certificate.radii, distances, rtol=1e-5)
    errors = array(model(x)) - array(x) * array(model.weights[0])
    assert 0 < np.abs(errors).max() < certificate.rounding_allowance
