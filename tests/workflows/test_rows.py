"""Tables of numbers through the jobs and the commands."""

from unittest import mock

import keras
import numpy as np
import pandas as pd
import pytest

import keras_lipconv as klc
from tests import oracles
from tests.commands import call, read

pytestmark = oracles.tensorflow_only
SIDES = np.arange(120) % 2 * 2 - 1
X = (oracles.normal(120, 3) + SIDES[:, None]) * [200, 30, 0] + [1e4, 0, 7]
FRAME = pd.DataFrame(X, columns=["<b>income", "age", "constant"])
QUICK = {"epochs": 10, "batch_size": 16, "width": 8, "verbose": False}


def test_a_table_is_trained_on_predicted_attacked_and_exported(tmp_path, capsys):
    table, model = tmp_path / "t.csv", tmp_path / "run/model.keras"
    FRAME.assign(label=SIDES, split=["train"] * 96 + ["test"] * 24).to_csv(table)
    options = ["--width", 8, "--epochs", 10, "--batch-size", 16, "--loss", "hkr"]
    options += ["--learning-rate", 0.03]
    assert call("train", "--data", table, *options, "--out", model.parent) == 0
    metrics = read(model.parent / "metrics.json")
    assert metrics["test"]["accuracy"] > 0.8 and metrics["class_names"] == ["-1", "1"]
    assert list(metrics["test"]["certified_accuracy"]) == ["4", "8", "12"]
    assert "<b>income" not in (model.parent / "report.html").read_text("utf-8")

    FRAME.iloc[:, ::-1].assign(other=1.5).to_csv(tmp_path / "new.csv", sep=";", decimal=",")
    assert call("predict", model, tmp_path / "new.csv", "--out", tmp_path / "p.csv") == 0
    trained, found = klc.models.load(model), pd.read_csv(tmp_path / "p.csv")
    np.testing.assert_allclose(found.radius, klc.certify(trained, X).radii, 1e-3)
    assert found.input[0].endswith("new.csv:2")
    np.testing.assert_allclose(klc.predict(model, FRAME.iloc[:, ::-1]).radii, found.radius, 1e-3)
    with pytest.raises(ValueError, match="no one column 'age'"):
        klc.predict(model, FRAME.drop(columns="age"))
    with pytest.raises(ValueError, match="'age' is missing"):
        klc.predict(model, FRAME.assign(age=np.nan))

    # The radii are in the table's units: nothing changes within them, and most do at three times.
    radii = found.radius.to_numpy()
    assert not len(klc.attacks.audit(trained, X).broken)
    assert len(klc.attacks.audit(trained, X, 3 * radii).broken) > 60

    # The wider column may move as many of its own deviations.
    reach = found["radius of <b>income"].to_numpy()
    np.testing.assert_allclose(reach, radii * X[:96, 0].std() / X[:96, 1].std(), 1e-3)
    before = trained.predict_on_batch(X).argmax(1)
    for sign in (-1, 1):
        after = trained.predict_on_batch(X + np.outer(reach, [sign, 0, 0])).argmax(1)
        assert (after == before).all()

    assert klc.evaluate(model, table, verbose=False).metrics["test"] == metrics["test"]
    assert call("attack", model, "--data", table) == 0
    assert call("export", model, "--radius", "--out", tmp_path / "saved") == 0
    assert call("data", table, "--sheet", tmp_path / "sheet.png") == 0
    assert "Columns: <b>income, age, constant." in capsys.readouterr().out
    assert call("train", "--data", table, "--model", "lipconvnet-5", "--out", tmp_path / "x") != 0
    assert "give --model lipmlp" in capsys.readouterr().err


def test_frames_and_arrays_give_the_same_model():
    first = klc.train(None, (FRAME, pd.Series(SIDES)), **QUICK)
    second = klc.train("lipmlp", (X, SIDES), **QUICK)
    assert first.metrics == second.metrics | {"columns_per_radius": mock.ANY}
    assert first.model.layers[-1].columns[1] == "age"
    again = klc.evaluate(first.model, (FRAME.iloc[:, ::-1], SIDES), verbose=False)
    assert again.metrics["test"] == first.metrics["test"]


@pytest.mark.exhaustive
def test_your_own_dense_model_and_a_search_take_rows():
    own = oracles.model_of((3,), keras.layers.Dense(1))
    run = klc.train(own, (X, SIDES), epochs=1, verbose=False)
    assert run.metrics["lipschitz_bound"] == pytest.approx(np.linalg.norm(own.weights[0]), 1e-4)
    run = klc.tune(None, (FRAME, SIDES), trials=2, epochs=1, width=[2, 4], verbose=False)
    assert len(run.trials) == 2 and run.model.input_shape == (None, 3)


@pytest.mark.parametrize(("scaling", "bound"), [("each", 1 / 3), ("shared", 3**0.5 / 5)])
def test_the_scaling_counts_in_the_bound(scaling, bound):
    model = klc.models.LipMLP(2, width=4, input_shape=(3,), std=[3, 4, 0], scaling=scaling)
    assert klc.lipschitz_bound(model) == pytest.approx(bound, 1e-4)
    assert oracles.jacobian_norm(model, oracles.normal(3)) <= bound
