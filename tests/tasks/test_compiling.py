"""`compile_with_recipe` gives each task its loss and its metrics."""

import numpy as np
import pytest
from keras import layers

import keras_lipconv as klc
from tests.oracles import model_of, normal


def compiled(shape, activation, task, recipe="certified", **options):
    model = model_of(shape, layers.Dense(shape[-1], activation, kernel_initializer="identity"))
    klc.compile_with_recipe(model, recipe, epochs=1, samples=4, task=task, **options)
    model.run_eagerly = True
    return model


def softplus(x):
    return np.logaddexp(0, x)


@pytest.mark.parametrize("activation", [None, "sigmoid"])
@pytest.mark.parametrize("recipe", ["certified", "psd_paper_mlp"])
def test_each_label_gets_a_loss_of_its_own(activation, recipe):
    x = normal(4, 3)
    y = np.eye(3)[[0, 1, 2, 0]]  # One label in each row must not make it classification.
    margins = x * (2 * y - 1)
    if recipe == "certified":
        model = compiled((3,), activation, "multilabel", train_radius=0)
        expected = 0.25 * softplus(-np.sqrt(2) * margins / 0.25)
    else:
        model = compiled((3,), activation, "multilabel", recipe)
        expected = softplus(-margins)
    logs = model.test_on_batch(x, y, return_dict=True)
    assert logs["loss"] == pytest.approx(expected.mean(), rel=1e-3)
    assert logs["binary_accuracy"] == pytest.approx(np.mean(margins > 0))


@pytest.mark.parametrize("activation", [None, "softmax"])
def test_void_pixels_count_in_neither_the_loss_nor_the_iou(activation):
    model = compiled((1, 4, 2), activation, "segmentation")
    x = np.float32([[[[0.1, 0], [0, 0.1], [0, 0.05], [5, 0]]]])
    masks = np.array([[[0, 1, 0, 255]]])
    logs = model.test_on_batch(x, masks, return_dict=True)
    expected = 0.02 * softplus(-np.array([0.1, 0.1, -0.05]) / 0.02)
    assert logs["loss"] == pytest.approx(expected.mean(), rel=1e-3)
    assert logs["mean_iou"] == pytest.approx(0.5)


def test_regression_trains_on_the_squared_error_and_has_no_margin():
    x = normal(4, 2)
    logs = compiled((2,), None, "regression").test_on_batch(x, x + 3, return_dict=True)
    assert logs == pytest.approx({"loss": 9, "rmse": 3})
    with pytest.raises(ValueError, match="Leave out `train_radius`"):
        compiled((2,), None, "regression", train_radius=0.1)
