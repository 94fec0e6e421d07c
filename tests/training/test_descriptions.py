import json

import keras
import pytest
from keras import layers

import keras_lipconv as klc
from keras_lipconv.training import descriptions


class Scaled(keras.Layer):
    def __init__(self, factor, activation):
        super().__init__()
        self.factor = factor
        self.inner = layers.Dense(4, activation)

    def call(self, x):
        return self.factor * self.inner(x)


def described(t=3, factor=float("inf"), activation="relu", penalty=0.1, trainable=True):
    nested = keras.Sequential([layers.Dense(4, kernel_regularizer=keras.regularizers.L2(penalty))])
    parts = [Scaled(factor, activation), nested, layers.Lambda(lambda x: x)]
    head = klc.OrthogonalDense(2, t=t, trainable=trainable)
    found = descriptions.of_layers(keras.Sequential([keras.Input((4,)), *parts, head]))
    return json.loads(json.dumps(found, allow_nan=False))


def test_a_model_that_is_built_again_has_the_same_description():
    assert described() == described()


@pytest.mark.parametrize(
    "change",
    [{"t": 4}, {"factor": 2.0}, {"activation": "tanh"}, {"penalty": 0.2}, {"trainable": False}],
)
def test_any_other_setting_disagrees(change):
    assert not descriptions.agree(described(), described(**change))


def test_a_layer_may_gain_a_setting(monkeypatch):
    before = described()
    get_config = klc.OrthogonalDense.get_config
    monkeypatch.setattr(klc.OrthogonalDense, "get_config", lambda self: get_config(self) | {"a": 1})
    after = described()
    assert before != after
    assert descriptions.agree(before, after)
    assert not descriptions.agree(before, after[1:])


def test_a_loss_may_move_to_another_module(monkeypatch):
    def compiling(margin):
        return descriptions.of_compiling(keras.optimizers.Adam(), klc.losses.Hinge(margin))

    before = compiling(1.0)
    monkeypatch.setattr(klc.losses.Hinge, "__module__", "keras_lipconv.elsewhere")
    assert descriptions.agree(before, compiling(1.0))
    assert not descriptions.agree(before, compiling(2.0))
