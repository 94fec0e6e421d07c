"""A new layer needs no edit outside its own file."""

import keras
import numpy as np
import pytest

import keras_lipconv as klc
from keras_lipconv.layers.base import VersionedLayer
from tests import oracles
from tests.oracles import array, model_of, normal


class Residual(VersionedLayer):
    """x + x W, which freezes to a graph."""

    __module__ = "keras_lipconv.layers.new"

    def build(self, input_shape):
        self.kernel = self.add_weight((input_shape[-1],) * 2, "orthogonal")

    def call(self, inputs):
        return inputs + keras.ops.matmul(inputs, self.kernel)

    def freeze(self, input_shape, name, **options):
        dense = keras.layers.Dense(input_shape[-1], use_bias=False, name=name, **options)
        return [
            (dense, [self.kernel]),
            (keras.layers.Add(name=f"{name}_add", **options), [], (0, 1)),
        ]


class Reflection(VersionedLayer):
    """x - 2 mean(x), whose bound of 1 is below the sum of its branches'."""

    __module__ = "keras_lipconv.layers.new"

    def call(self, inputs):
        return inputs - 2 * keras.ops.mean(inputs, -1, keepdims=True)

    def bound(self, input_shape):
        return 1.0


@pytest.mark.parametrize(
    ("kind", "frozen", "bound"), [(Residual, ["Dense", "Add"], 2), (Reflection, ["Reflection"], 1)]
)
def test_a_layer_declares_its_frozen_graph_or_its_bound(kind, frozen, bound):
    model, x = model_of((6,), kind()), normal(4, 6)
    copy = klc.to_inference_model(model)
    assert [type(layer).__name__ for layer in copy.layers[1:]] == frozen
    np.testing.assert_allclose(array(copy(x)), array(model(x)), atol=1e-6)
    assert klc.lipschitz_bound(model) == pytest.approx(bound, 1e-5)
    assert oracles.jacobian_norm(model, x[0]) <= bound * (1 + 1e-5)


def test_long_sums_are_charged_unless_a_layer_says_that_it_has_none(monkeypatch):
    model, x = model_of((10_000,), Reflection()), normal(2, 10_000)
    charged = klc.certify(model, x).rounding_allowance
    monkeypatch.setattr(Reflection, "rounding", "local")
    assert charged > 10 * klc.certify(model, x).rounding_allowance


def test_nothing_is_assumed_of_a_layer_that_declares_nothing(monkeypatch):
    monkeypatch.delattr(Reflection, "bound")
    with pytest.raises(klc.certification.NoBoundError, match="declares no bound"):
        klc.lipschitz_bound(model_of((6,), Reflection()))


def test_a_users_subclass_does_not_inherit_a_bound():
    class Louder(klc.MaxMin):
        def call(self, inputs):
            return 3 * inputs

    assert klc.lipschitz_bound(model_of((6,), Louder())) == pytest.approx(3)
