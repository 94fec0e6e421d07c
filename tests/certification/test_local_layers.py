"""Which layers and ops get steps of their own. One whose steps are wrong silently gets none."""

import keras
import numpy as np
import pytest
from keras import layers, ops

import keras_lipconv as klc
from keras_lipconv import layers as own
from keras_lipconv.certification.local import passes
from keras_lipconv.certification.local.program import Program
from keras_lipconv.certification.local.steps.piecewise import clamp
from keras_lipconv.certification.rules.activations import SLOPES, ReLURule
from keras_lipconv.certification.walk import Walk
from tests.oracles import array, model_of, normal

FORMATS = ["channels_last", "channels_first"]
# No two sizes agree, so that steps along a wrong axis do not.
SHAPES = {"channels_last": (2, 6, 4), "channels_first": (4, 2, 6)}


def opaque_layers(model):
    """Return the layers without steps, once the program is seen to compute what the model does."""
    for seed, weight in enumerate(model.weights):
        weight.assign(0.1 + np.abs(normal(*weight.shape, seed=seed)))
    program = Program(Walk(klc.to_inference_model(model)), worst_case=False)
    x = normal(3, *model.input_shape[1:])
    values = passes.forward(program.needed, array(x).reshape(3, -1), {})
    expected = array(model(x)).reshape(3, -1)
    atol = 1e-5 * np.abs(expected).max()
    np.testing.assert_allclose(values[program.output], expected, atol=atol)
    return [layer.reached.node.call.operation.name for layer in program.layers if layer.is_opaque]


def side_by_side(shape, parts):
    """Return a model that applies each layer or function to its input."""
    x = keras.Input(shape)
    return keras.Model(x, layers.Concatenate()([layers.Flatten()(part(x)) for part in parts]))


def test_each_activation_has_steps_alone_and_within_a_layer():
    names = sorted(set(SLOPES) - {"softmax"})
    parts = [*map(layers.Activation, names), *(layers.Dense(2, name) for name in names)]
    assert opaque_layers(side_by_side((3,), parts)) == []


@pytest.mark.parametrize("data_format", FORMATS)
def test_layers_of_images_have_steps(data_format):
    axis = 1 if data_format == "channels_first" else -1
    form = {"data_format": data_format}
    parts = [
        own.MaxMin(axis=axis),
        own.Householder(axis=axis),
        own.GroupSort(2, axis=axis),
        own.GroupSort(None, axis=axis),
        own.PairNorm(axis=axis),
        own.PairNorm(2, axis=axis),
        own.RadialReLU(0.5, axis=axis),
        own.LogCompression(0.3),
        layers.ReLU(),
        layers.ReLU(1.5, 0.3),
        layers.LeakyReLU(2.5),
        layers.PReLU(),
        layers.PReLU(shared_axes=[2]),
        layers.ELU(0.3),
        layers.BatchNormalization(axis),
        layers.Conv2D(2, 2, padding="same", activation="relu", **form),
        layers.MaxPooling2D(2, **form),
        layers.MaxPooling2D(3, 2, "same", **form),
        layers.AveragePooling2D(3, 2, "same", **form),
        layers.GlobalMaxPooling2D(**form),
        layers.GlobalAveragePooling2D(**form),
        layers.AdaptiveMaxPooling2D((2, 4), **form),
        layers.AdaptiveAveragePooling2D((2, 4), **form),
        own.L2NormPooling2D((2, 4), **form),
        own.ScaledAveragePooling2D(2, **form),
        own.SpaceToDepth(**form),
        own.COCKConv2D(4, **form),
    ]
    assert opaque_layers(side_by_side(SHAPES[data_format], parts)) == []


def test_ops_have_steps():
    parts = [
        ops.abs,
        ops.sin,
        ops.cos,
        ops.relu,
        lambda x: ops.sort(x, 1),
        lambda x: ops.clip(x, -0.3, 0.7),
        lambda x: ops.maximum(x, 0.2),
        lambda x: ops.minimum(np.float32([0.1, -1, 2]), x),
        lambda x: ops.leaky_relu(x, 0.3),
        lambda x: ops.elu(x, 2.0),
        lambda x: ops.celu(x, 0.5),
        lambda x: ops.squareplus(x, 2),
        lambda x: ops.soft_shrink(x, 0.2),
        lambda x: ops.gelu(x, approximate=True),
        lambda x: ops.gelu(x, approximate=False),
        lambda x: ops.max(x, 1),
        lambda x: ops.min(x, 2),
        lambda x: ops.norm(x, axis=1),
        lambda x: ops.mean(x, 1) - 2 * ops.sum(x, 1),
    ]
    assert opaque_layers(side_by_side((2, 3), parts)) == []


def test_branches_have_steps_even_where_they_broadcast_or_are_the_same_tensor():
    merges = [layers.Add, layers.Subtract, layers.Average, layers.Maximum, layers.Minimum]
    functions = [ops.add, ops.subtract, ops.maximum, ops.minimum]
    shared = layers.Dense(4, "relu")
    parts = [
        *(lambda x, kind=kind: kind()([x, shared(x)]) for kind in [*merges, own.ConvexResidual]),
        *(lambda x, kind=kind: kind()([x, x]) for kind in [*merges, layers.Concatenate]),
        *(lambda x, kind=kind: kind()([x[:, :1], x]) for kind in merges),
        *(lambda x, function=function: function(x, x[..., :1]) for function in functions),
        lambda x: layers.Add()([x[:, 0], x]),
        lambda x: ops.stack(ops.split(shared(shared(x)), 2, -1)[::-1], 1),
    ]
    assert opaque_layers(side_by_side((2, 4), parts)) == []


def test_a_layer_without_steps_counts_by_its_bound():
    model = model_of((3,), layers.Softmax(name="inner"), layers.Dense(2))
    assert opaque_layers(model) == ["inner"]


def test_steps_that_disagree_with_their_layer_are_not_used(monkeypatch):
    monkeypatch.setattr(ReLURule, "local_steps", lambda rule: [clamp(0.0, np.inf, below=1e-3)])
    model = model_of((3,), layers.ReLU(name="wrong"), layers.Dense(2))
    assert opaque_layers(model) == ["wrong"]
