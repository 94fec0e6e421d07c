"""A trial trains as `train` does, whether its model is new or has served another trial."""

import csv

import keras
import keras_tuner
import numpy as np
import pytest

import keras_lipconv as klc
from keras_lipconv.models.catalogue import CATALOGUE
from keras_lipconv.training import fit
from keras_lipconv.training.config import TrainConfig
from keras_lipconv.training.distribution import Runtime
from keras_lipconv.training.plan import Plan
from keras_lipconv.tuning import allowance, reuse
from keras_lipconv.tuning.search import Search
from tests import oracles
from tests.commands import call, read

pytestmark = [oracles.tensorflow_only, pytest.mark.usefixtures("blank_plots")]
exhaustive = pytest.mark.exhaustive
RANDOM = np.random.default_rng(0)
ROWS = RANDOM.normal(size=(120, 4)).astype("float32")
CLASSES = ROWS[:, :3].argmax(1)
QUIET = {"method": "global", "verbose": False}


@pytest.mark.parametrize(
    ("options", "xla"),
    [
        ({"recipe": "certified_muon"}, False),
        pytest.param({"recipe": "certified_muon"}, True, marks=exhaustive),
        pytest.param({"precision": "mixed_float16"}, False, marks=exhaustive),
        pytest.param({"recipe": "psd_paper_mlp", "loss": "hkr"}, False, marks=exhaustive),
    ],
)
def test_a_reused_model_ends_with_the_weights_of_a_new_one(options, xla):
    data = klc.data.load((ROWS, CLASSES), dims=0)
    base = TrainConfig("lipmlp-1", width=4, batch_size=16, augment="none", **options)
    changes = {"learning_rate": 0.03, "epochs": 3}
    if "loss" not in options:
        changes["train_radius"] = 0.9
    before = Plan.of(base.updated({"epochs": 1}), data)
    plan = Plan.of(base.updated(changes), data)
    models = reuse.Models(Runtime(asks_for_xla=xla))
    first = models.for_plan(before)
    fit.fit(first, before, range(1))
    traced = first.train_function

    reused = models.for_plan(plan)
    new = plan.build(Runtime(asks_for_xla=xla))
    for model in (reused, new):
        fit.fit(model, plan, range(3))
    assert reused.train_function is traced
    for ours, theirs in zip(reused.get_weights(), new.get_weights(), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)
    assert models.for_plan(Plan.of(base.updated({"width": 6}), data)) is not first


def data_for(family):
    shape = {"images": (32, 32, 3), "rows": (4,), "signals": (4000, 1)}[family.takes]
    x = RANDOM.random((20, *shape), "float32")
    y = RANDOM.integers(0, 2, x.shape[:3]) if family.maps else np.arange(20) % 2
    return klc.data.load((x, y), validation=0.2, dims=len(shape) - 1)


@pytest.mark.parametrize(
    "name",
    [name if name == "lipmlp" else pytest.param(name, marks=exhaustive) for name in CATALOGUE],
)
def test_the_first_trial_has_the_model_and_the_recipe_of_train(name):
    data = data_for(CATALOGUE[name])
    config = TrainConfig(name, width=None if "width" in CATALOGUE[name].space else 4)
    trial = Search(config, data, {}, epsilon=0.1).first
    usual = Plan.of(config, data)
    ours = trial.build()
    theirs = usual.build()
    assert trial.epochs == usual.epochs
    unnamed = {"name": ""}
    assert ours.optimizer.get_config() | unnamed == theirs.optimizer.get_config() | unnamed
    assert keras.losses.serialize(ours.loss) == keras.losses.serialize(theirs.loss)
    np.testing.assert_equal(ours.get_weights(), theirs.get_weights())


def build(hp):
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(3)])
    rate = hp.Choice("rate", [1e-9, 0.3], default=0.3)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.SGD(rate), loss)
    return model


def mistakes(labels, outputs):
    return keras.ops.not_equal(keras.ops.argmax(outputs, -1), keras.ops.cast(labels, "int32"))


@pytest.mark.slow
def test_an_own_build_starts_at_its_defaults_and_is_ranked_by_an_own_metric(tmp_path):
    options = {"objective": mistakes, "trials": 2, "epochs": 12, "batch_size": 16, **QUIET}
    with pytest.raises(ValueError, match="Is more or less of 'mistakes' better"):
        klc.tune(build, (ROWS, CLASSES), **options)
    run = klc.tune(build, (ROWS, CLASSES), direction="min", out=tmp_path, **options)
    with open(tmp_path / "leaderboard.csv") as file:
        best, worst = csv.DictReader(file)
    assert (best["trial"], best["rate"], best["epochs"], worst["epochs"]) == (
        "0",
        "0.3",
        "12",
        "12",
    )
    assert float(best["val_mistakes"]) == pytest.approx(1 - float(best["val_accuracy"]), abs=1e-6)
    assert [logs["val_mistakes"] is None for logs in run.history] == [True, False] * 6
    assert run.trials[0].score < run.trials[1].score
    with pytest.raises(ValueError, match="different `objective`"):
        klc.tune(build, (ROWS, CLASSES), direction="max", out=tmp_path, **options)


@pytest.mark.slow
@exhaustive
def test_workers_take_a_metric():
    metric = keras.metrics.F1Score("macro")
    options = {"trials": 5, "epochs": 5, "workers": 1, "width": 4, **QUIET}
    run = klc.tune("lipmlp-1", (ROWS, CLASSES), objective=metric, **options)
    assert [trial.epochs for trial in run.trials] == [5, 5, 1, 1, 1]
    assert run.trials[0].objective == "val_f1_score"


def build_and_retire(hp):
    """Workers import this, and so retire after one compilation."""
    reuse.COMPILED_MODELS_KEPT = 1
    return build(hp)


@pytest.mark.slow
@exhaustive
def test_a_new_worker_replaces_one_that_has_compiled_enough(monkeypatch, capsys):
    monkeypatch.setattr(reuse, "COMPILED_MODELS_KEPT", reuse.COMPILED_MODELS_KEPT)
    options = {"trials": 2, "epochs": 1, "workers": 1, "xla": True, **QUIET}
    run = klc.tune(build_and_retire, (ROWS, CLASSES), **options)
    assert [trial.failure for trial in run.trials] == [None, None]
    assert "Worker 0 is replaced" in capsys.readouterr().out


@pytest.mark.slow
@exhaustive
def test_the_winner_trains_for_the_rest_of_the_time_and_resumes(tmp_path, monkeypatch):
    ticks = iter(range(10**6))
    monkeypatch.setattr(allowance, "now", lambda: next(ticks) / 4)  # So a step takes 0.25 s.
    np.savez(tmp_path / "rows.npz", x=ROWS, y=CLASSES)
    words = [
        "tune",
        "--data",
        tmp_path / "rows.npz",
        "--dims",
        0,
        "--width",
        4,
        "--epochs",
        5,
        "--retrain",
    ]
    words += ["--minutes", 1, "--batch-size", 32, "--objective", "loss", "--out", tmp_path / "out"]
    assert call(*words) == 0
    spent = read(tmp_path / "out/trials/search.json")["time"]["spent"]
    epochs = read(tmp_path / "out/retrained/config.json")["settings"]["epochs"]
    assert 15 < spent <= 20 and 55 < spent + epochs * 3 * 0.25 <= 60
    assert call(*words) == 0
    assert len(list((tmp_path / "out").glob("retrained*"))) == 1
    assert call(*words, "--tuner", "hyperband") == 1


def test_a_metric_that_cannot_score_the_model_is_refused_before_any_trial():
    objective = keras.metrics.Precision(class_id=7)
    with pytest.raises(ValueError, match="val_precision cannot score outputs"):
        klc.tune(build, (ROWS, CLASSES), objective=objective, **QUIET)
    with pytest.raises(ValueError, match="`objective` must be"):
        klc.tune(build, (ROWS, CLASSES), objective=keras_tuner.Objective("acuracy", "max"))
