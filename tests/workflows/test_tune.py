import shutil
from pathlib import Path

import keras
import keras_tuner
import numpy as np
import pytest

import keras_lipconv as klc
from tests import oracles
from tests.commands import call, read, stored_command

pytestmark = [oracles.tensorflow_only, pytest.mark.usefixtures("blank_plots")]
STORED = Path(__file__).parent.parent / "stored"


def build(hp):
    head = klc.OrthogonalDense(10, t=klc.tuning.choose_t(hp, values=(3,)))
    parts = [keras.layers.Rescaling(1 / 255), keras.layers.Flatten(), head]
    model = keras.Sequential([keras.Input((8, 8)), *parts])
    rate = hp.Choice("learning_rate", [1e-9, 0.1])
    model.compile(keras.optimizers.Adam(rate), klc.losses.OffsetCrossEntropy())
    return model


@pytest.mark.slow
@pytest.mark.exhaustive
def test_an_own_build_is_searched_as_compiled_and_trained_again(digits, tmp_path):
    options = {"tuner": "grid", "trials": 2, "epochs": 4, "batch_size": 32, "out": tmp_path}
    run = klc.tune(build, digits, retrain=5, **options)
    best, worst = run.trials
    assert best.values == {"learning_rate": 0.1} and worst.accuracy < 0.3 < 0.7 < best.accuracy
    search = read(tmp_path / "metrics.json")
    assert run.folder == tmp_path / "retrained" and run.metrics == read(run.folder / "metrics.json")
    assert run.metrics["train"]["count"] == search["train"]["count"] + search["validation"]["count"]
    assert len(run.history) == 5 and run.metrics["test"]["accuracy"] > 0.7
    assert klc.tune(build, digits, retrain=5, **options).metrics == run.metrics


@pytest.mark.slow
@pytest.mark.exhaustive
def test_workers_take_arrays_and_a_function(digits):
    run = klc.tune(build, digits, tuner="grid", trials=2, epochs=2, workers=1)
    assert [trial.failure for trial in run.trials] == [None, None] and run.folder is None
    with pytest.raises(ValueError, match="top of a module"):
        klc.tune(lambda hp: build(hp), digits, workers=1)


@pytest.mark.slow
def test_a_killed_search_of_the_first_release_goes_on(tmp_path, monkeypatch, capsys):
    shutil.copytree(STORED / "killed_search", tmp_path / "killed_search")
    monkeypatch.chdir(tmp_path)
    assert call(*stored_command(STORED / "killed_search")) == 0
    out = capsys.readouterr().out
    assert out.count("] trial") == 1 and "28.7%" in out and "train_radius" in out
    assert read(tmp_path / "killed_search/metrics.json")["search"]["trials"] == 2


@pytest.mark.parametrize("as_dataset", [False, True])
@pytest.mark.slow
@pytest.mark.sampled(1, cover=[])
def test_a_plain_tuner_certifies_the_validation_data_of_fit(digits, tmp_path, as_dataset):
    import tensorflow as tf

    (x, y), data = digits, {"validation_split": 0.25}
    if as_dataset:
        held = tf.data.Dataset.from_tensor_slices((x[300:], y[300:])).batch(50).repeat()
        data = {"validation_data": held, "validation_steps": 2}
    tuner = keras_tuner.GridSearch(build, klc.tuning.CERTIFIED_ACCURACY, directory=tmp_path)
    tuner.search(x, y, epochs=2, callbacks=[klc.callbacks.Certify(epsilon=30)], verbose=0, **data)
    certificate = klc.certify(tuner.get_best_models()[0], x[300:], y[300:])
    score = tuner.oracle.get_best_trials()[0].score
    assert 0 < score == pytest.approx(certificate.certified_accuracy(30))


def test_certify_says_when_fit_has_no_validation_data(digits):
    model = build(keras_tuner.HyperParameters())
    with pytest.raises(ValueError, match="Pass `validation_data`"):
        model.fit(*digits, callbacks=[klc.callbacks.Certify()], verbose=0)
    assert "evaluate" not in vars(model)


def test_options_apply_only_where_they_can():
    space = {"conv": ["soc", "cock"], "k": [2, 3]}
    hypermodel = klc.tuning.FamilyHyperModel("widelipnet-3", space=space, k_per="model")
    hp = keras_tuner.HyperParameters()
    assert (hypermodel.config(hp).k, hypermodel.config(hp).t) == (None, None)
    hp.values.update(conv="cock", k=3, t=5)
    np.testing.assert_equal((hypermodel.config(hp).k, hypermodel.config(hp).t), ([3] * 3, 5))
    with pytest.raises(ValueError, match="`k` must be left out"):
        klc.tuning.FamilyHyperModel("widelipnet-3", space={"conv": ["soc"], "k": [2]})
