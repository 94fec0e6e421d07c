"""The ellipsoid that a radius also covers, if a model starts by scaling its columns."""

import keras
import numpy as np
import pandas as pd
import pytest

import keras_lipconv as klc
from keras_lipconv.certification import Certifier
from keras_lipconv.models import pixels
from tests import oracles

STD = np.array([0.05, 3.0, 2000.0])
X = oracles.normal(40, 3) * STD


def scaled(*layers):
    return oracles.model_of((3,), keras.layers.Rescaling((1 / STD).tolist()), *layers)


def test_an_orthogonal_network_reaches_as_many_deviations_in_each_column():
    model = klc.models.LipMLP(2, width=4, input_shape=(4,), classes=3, std=[*STD, 0])
    factors = Certifier(model).column_factors(4)
    np.testing.assert_allclose(factors, [*STD / STD.min(), np.inf], 1e-4)


def test_the_ellipsoid_of_a_linear_model_stops_at_its_boundary():
    model = scaled(keras.layers.Dense(2, use_bias=False))
    # The narrowest column has little weight, so the radius says more of it than of the others.
    model.set_weights([np.array([[0.1, 0], [0.6, 0], [0, 0.8]])])
    certifier = Certifier(model)
    gradient = np.array([0.1, 0.6, -0.8]) / STD
    exact = np.abs(X @ gradient) / np.linalg.norm(gradient * certifier.column_factors(3))
    radii = certifier(X).radii
    assert (radii <= exact).all() and np.median(radii / exact) > 0.99


@pytest.mark.parametrize("outputs", [1, 3])
def test_no_point_of_the_ellipsoid_has_another_class(outputs):
    model = scaled(keras.layers.Dense(2, "relu"), keras.layers.Dense(outputs))
    certifier = Certifier(model)
    found = certifier(X)
    directions = oracles.normal(500, 1, 3)
    directions /= np.linalg.norm(directions, axis=2, keepdims=True)
    changed = X + directions * found.radii[:, None] * certifier.column_factors(3)
    after = certifier(changed.reshape(-1, 3), batch_size=20_000).predictions.reshape(500, -1)
    assert found.radii.any() and (after == found.predictions).all()


def test_a_model_that_does_not_scale_its_columns_has_only_its_ball():
    model = oracles.model_of((3,), keras.layers.Dense(2))
    assert Certifier(model).column_factors(3).tolist() == [1, 1, 1]


def test_the_figures_by_column_are_not_claimed_for_local_radii():
    """Only the wide column counts near these rows, so local radii go far past the ellipsoid."""
    model = scaled(keras.layers.Dense(2, "relu"), keras.layers.Dense(2))
    head = np.array([[-1.0, 1], [-1, 1]])
    model.set_weights([np.eye(3)[:, ::2], np.array([-8.0, 8]), head, np.array([8.0, -8])])
    rows = pd.DataFrame([[0, 0, -500.0], [0, 0, 500]], columns=["dose", "age", "income"])
    model = pixels.labelled(pixels.on_pixels(model, (3,)), ["0", "1"], columns=rows.columns)
    run = klc.evaluate(model, (rows, np.array([0, 1])), epsilons=0.1, method="local", verbose=False)
    figures = run.metrics["test"]
    assert 0.1 * run.metrics["columns_per_radius"]["income"] > 500
    assert figures["certified_accuracy"]["0.1"] == 0
    assert figures["local"]["certified_accuracy"]["0.1"] == 1
    assert "A global radius of 0.1 covers" in str(run)
    found = klc.predict(model, rows, method="local")
    assert (found.radii > 0.1).all() and (found.column_radii["income"] < 500).all()
