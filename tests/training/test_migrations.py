"""Runs and searches that version 0.1.0 wrote with a user's own model, or for a stock tuner."""

import shutil
from pathlib import Path

import keras
import keras_tuner
import numpy as np
import pytest

import keras_lipconv as klc
from keras_lipconv.training import migrations
from tests import oracles
from tests.commands import read

pytestmark = [oracles.tensorflow_only, pytest.mark.usefixtures("blank_plots")]
STORED = Path(__file__).parent.parent / "stored"
DATA = np.random.default_rng(0).integers(0, 256, (40, 4, 4, 1), "uint8"), np.arange(40) % 2
SEARCH = {"trials": 2, "epochs": 1, "verbose": False}


def copy_of(name, tmp_path):
    return shutil.copytree(STORED / name, tmp_path / "copy")


def test_a_stored_run_has_the_default_of_a_later_option(monkeypatch):
    stored = read(STORED / "killed_run/config.json")["settings"]
    monkeypatch.setattr(migrations, "field_defaults", lambda: {"later": 7})
    upgraded = migrations.settings(stored, {"later": 8}, checkpoint=None)
    assert (upgraded["later"], upgraded["train_radius"]) == (7, 0.2)
    assert "offset" not in upgraded


def own_model(k=2, margin=1.0, rate=0.01):
    parts = [keras.layers.Rescaling(1 / 255), klc.COCKConv2D(2, k=k, t=3), klc.MaxMin()]
    parts += [keras.layers.Flatten(), klc.OrthogonalDense(2, t=3)]
    model = keras.Sequential([keras.Input((4, 4, 1)), *parts])
    model.compile(keras.optimizers.Adam(rate), klc.losses.HKR(margin=margin))
    return model


def test_a_run_with_our_layers_and_loss_ends_as_it_would_have(tmp_path):
    out = copy_of("own_models/run", tmp_path)
    run = klc.train(own_model(), DATA, epochs=2, out=out, verbose=False)
    expected = read(STORED / "own_models/run_unbroken.json")["epochs"]
    assert run.history[0] == expected[0]
    assert run.history[1] == pytest.approx(expected[1], rel=1e-4)


@pytest.mark.parametrize(
    ("change", "epochs", "named"),
    [
        ({"k": 1}, 2, "architecture"),
        ({"margin": 2.0}, 2, "compiled"),
        ({"rate": 0.1}, 2, "compiled"),
        ({}, 3, "epochs"),
    ],
)
def test_that_run_refuses_another_model(tmp_path, change, epochs, named):
    out = copy_of("own_models/run", tmp_path)
    with pytest.raises(ValueError, match=f"different `{named}`"):
        klc.train(own_model(**change), DATA, epochs=epochs, out=out, verbose=False)


@pytest.mark.slow
def test_a_users_hyperparameter_keeps_the_name_offset(tmp_path):
    def build(hp):
        head = klc.OrthogonalDense(2, t=3)
        parts = [keras.layers.Rescaling(1 / 255), keras.layers.Flatten(), head]
        model = keras.Sequential([keras.Input((4, 4, 1)), *parts])
        model.compile("adam", klc.losses.OffsetCrossEntropy(hp.Choice("offset", [0.1, 0.2])))
        return model

    run = klc.tune(build, DATA, tuner="grid", out=copy_of("own_models/search", tmp_path), **SEARCH)
    assert sorted(trial.values["offset"] for trial in run.trials) == [0.1, 0.2]


@pytest.mark.slow
def test_the_searched_radius_gets_its_name_and_no_point_is_drawn_twice(tmp_path):
    def build(hp):
        head = klc.OrthogonalDense(2, t=hp.Choice("t", [2, 3]))
        return keras.Sequential([keras.Input((4, 4, 1)), keras.layers.Flatten(), head])

    out = copy_of("own_models/recipe_search", tmp_path)
    run = klc.tune(build, DATA, train_radius=[0.1, 0.2], out=out, **SEARCH)
    first, second = (trial.values for trial in run.trials)
    assert list(first) == list(second) == ["t", "train_radius"]
    assert first != second
    assert "offset" not in (out / "leaderboard.csv").read_text()


def test_a_stock_tuners_trial_is_built_with_the_radius_that_it_drew(tmp_path):
    space = {"train_radius": [0.1, 0.2, 0.3], "learning_rate": 0.01}
    hypermodel = klc.tuning.FamilyHyperModel("lipmlp", (16,), 2, space=space, width=4)
    folder = copy_of("stock_tuner", tmp_path)
    tuner = keras_tuner.RandomSearch(
        hypermodel, hypermodel.objective, max_trials=2, directory=folder, project_name="lipmlp"
    )
    assert hypermodel.config(tuner.get_best_hyperparameters()[0]).train_radius == 0.3
    assert tuner.get_best_models()[0].output_shape == (None, 2)


@pytest.mark.slow
def test_a_run_from_the_first_cifar10_goes_on_from_those_weights(tmp_path, monkeypatch):
    data = np.random.default_rng(0).random((20, 32, 32, 3), "float32"), np.arange(20) % 2
    options = {"epochs": 2, "freeze_body": True, "out": tmp_path / "run", "verbose": False}

    def interrupt(*_):
        raise KeyboardInterrupt

    # The file that 0.1.0 called `cifar10`.
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("keras_lipconv.workflows.train.Training._certified", interrupt)
        klc.train("cifar10_small", data, **options)
    stored = read(tmp_path / "run/config.json")
    assert migrations.start_named("cifar10", [stored]) == "cifar10_small"
    assert migrations.start_named("cifar10", []) == "cifar10"

    with monkeypatch.context() as patch:
        patch.setattr("keras_lipconv.workflows.train.Training._certified", interrupt)
        with pytest.raises(KeyboardInterrupt):  # Other weights would be refused before that.
            klc.train("cifar10", data, **options)
    assert read(tmp_path / "run/config.json")["settings"] == stored["settings"]
