import keras
import numpy as np
import pytest
from keras import ops

import keras_lipconv as klc
from keras_lipconv.optimizers import StackedMuon
from tests.oracles import array, normal, tensorflow_only


def trained(optimizer, start, gradients, layer="layer"):
    with keras.name_scope(layer):
        weight = keras.Variable(start)
    for gradient in gradients:
        optimizer.apply([ops.convert_to_tensor(gradient)], [weight])
    return array(weight)


def levelled_by_svd(matrix):
    left, values, right = np.linalg.svd(matrix / np.linalg.norm(matrix), full_matrices=False)
    for _ in range(4):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    return (left * values) @ right


@pytest.mark.parametrize("shape", [(3, 4, 6), (2, 6, 4)])
def test_each_matrix_of_a_stack_follows_a_numpy_loop(shape):
    start, gradients = normal(*shape), [normal(*shape, seed=seed) for seed in (1, 2, 3)]
    expected, momentum = array(start), 0
    for gradient in gradients:
        momentum = 0.8 * momentum + array(gradient)
        step = np.array([levelled_by_svd(matrix) for matrix in gradient + 0.8 * momentum])
        expected = expected - 0.1 * (step + 0.5 * expected)
    actual = trained(StackedMuon(0.1, momentum=0.8, matrix_decay=0.5), start, gradients)
    np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_weak_and_strong_directions_move_alike(dtype):
    gradient = np.diag([1e3, 100, 10]).astype("float32")
    step = trained(StackedMuon(1.0, direction_dtype=dtype), 0 * gradient, [-gradient])
    assert np.diag(step).min() > 0.6 and np.diag(step).max() < 1.25


@pytest.mark.parametrize(("shape", "layer"), [((5,), "layer"), ((), "layer"), ((3, 4), "logits")])
def test_vectors_and_excluded_layers_follow_adam_without_decay(shape, layer):
    start, *gradients = np.random.default_rng(0).normal(size=(4, *shape)).astype("float32")
    actual = trained(StackedMuon(0.2, adam_ratio=0.1, matrix_decay=1), start, gradients, layer)
    expected = trained(keras.optimizers.Adam(0.02), start, gradients)
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_a_matrix_without_gradient_stays():
    start = normal(2, 3, 3)
    np.testing.assert_array_equal(trained(StackedMuon(), start, [0 * start]), start)


def test_training_goes_on_from_a_saved_model_as_if_unbroken(tmp_path):
    x, y = normal(8, 4), np.arange(8) % 3
    layers = [klc.OrthogonalDense(4), klc.layers.UnitRowDense(3, name="head")]
    model = keras.Sequential([keras.Input((4,)), *layers])
    optimizer = StackedMuon(0.3, 0.7, 0.2, matrix_decay=0.1, exclude_layers=["head"])
    model.compile(optimizer, klc.losses.OffsetCrossEntropy())
    model.train_on_batch(x, y)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    for each in (model, loaded):
        each.train_on_batch(x, y)
    for first, second in zip(model.get_weights(), loaded.get_weights(), strict=True):
        np.testing.assert_allclose(first, second, atol=1e-6)


@pytest.mark.parametrize(
    "options",
    [
        {"momentum": 1},
        {"matrix_decay": -1},
        {"exclude_layers": "head"},
        {"direction_dtype": "int8"},
    ],
)
def test_bad_arguments_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        StackedMuon(**options)


@tensorflow_only
@pytest.mark.parametrize("shape", [(), (3,), (4, 3)])
def test_a_bare_variable_moves_like_a_keras_one(shape):
    import tensorflow as tf

    start, gradient = normal(*shape), normal(*shape, seed=1)
    variable = tf.Variable(start)
    StackedMuon(matrix_decay=0.1).apply_gradients([(tf.constant(gradient), variable)])
    np.testing.assert_allclose(variable, trained(StackedMuon(matrix_decay=0.1), start, [gradient]))


def test_an_embedding_trains():
    model = keras.Sequential([keras.Input((), dtype="int32"), keras.layers.Embedding(5, 3)])
    model.compile(StackedMuon(0.05), "mse")
    losses = model.fit(np.array([0, 1, 1]), np.ones((3, 3)), epochs=5, verbose=0).history["loss"]
    assert losses[-1] < 0.9 * losses[0]
