"""What `train` does only once, and that the figures are still those of the final weights."""

import keras
import numpy as np
import pytest

import keras_lipconv as klc
from keras_lipconv.certification import lower_bound
from keras_lipconv.certification.certificates import sharing
from keras_lipconv.certification.methods.global_method import GlobalMethod
from keras_lipconv.tasks import scores
from tests import oracles

pytestmark = oracles.tensorflow_only
TINY = {"width": 4, "verbose": False}


def require_fresh_radii(run):
    for name, split in run.evaluation.data.splits.items():
        expected = klc.certify(run.model, *split.arrays())
        np.testing.assert_array_equal(run.evaluation.certificates[name].radii, expected.radii)


@pytest.mark.parametrize("method", ["global", "local"])
def test_the_last_validation_serves_the_evaluation(digits, monkeypatch, method):
    made = []
    seen = []
    make = GlobalMethod.__init__
    call = GlobalMethod.__call__
    monkeypatch.setattr(GlobalMethod, "__init__", lambda *args: made.append(1) or make(*args))
    monkeypatch.setattr(GlobalMethod, "__call__", lambda m, x: seen.append(len(x)) or call(m, x))
    # Every sample that is right is certified at 0, so none is refined.
    options = {"validation": 0.2, "method": method, "epsilons": 0, **TINY}
    run = klc.train("mlp-3", digits, epochs=2, **options)
    assert len(made) == 2
    assert sum(seen) == len(digits[0]) + run.metrics["validation"]["count"]
    require_fresh_radii(run)


def test_weights_that_change_after_it_are_certified_anew(digits, monkeypatch):
    def shrink(callback, logs=None):
        callback.model.set_weights([weight / 2 for weight in callback.model.get_weights()])

    monkeypatch.setattr(klc.callbacks.Certify, "on_train_end", shrink)
    run = klc.train("mlp-3", digits, epochs=1, validation=0.2, **TINY)
    assert run.metrics["lipschitz_bound"] < 0.9 * run.history[-1]["lipschitz_bound"]
    require_fresh_radii(run)


def test_a_job_shares_no_work_across_a_setting_or_a_users_code():
    factor = [1.0]
    scale = keras.layers.Rescaling(1.0)
    stock = keras.Sequential([keras.Input((2,)), scale])
    own = keras.Sequential([keras.Input((2,)), keras.layers.Lambda(lambda x: factor[0] * x)])

    def bound(model):
        certifier = sharing.certifier(model, None, "classification")
        return sharing.once(certifier, "split", lambda: certifier(np.eye(2))).lipschitz_bound

    with sharing.job("global"):
        assert bound(stock) == pytest.approx(1)
        scale.scale = 2.0
        assert bound(stock) == pytest.approx(2)
        assert bound(own) == pytest.approx(1)
        factor[0] = 3.0
        assert bound(own) == pytest.approx(3)


def test_a_short_run_scores_a_sample_of_a_large_training_split(digits, monkeypatch, capsys):
    counts = [scores.training_samples(50_000, epochs) for epochs in (1, 3, 10, 30)]
    assert counts == [5000, 15_000, 50_000, 50_000] and scores.training_samples(4000, 1) == 4000
    monkeypatch.setattr(scores, "_LEAST_TRAINING_SAMPLES", 50)
    run = klc.train("mlp-3", digits, epochs=1, width=4)
    assert run.metrics["train"]["count"] == 50
    assert "training figures are from 50 of the" in capsys.readouterr().out
    require_fresh_radii(run)
    whole = klc.evaluate(run.model, digits, verbose=False).metrics
    assert whole["test"] == run.metrics["test"]
    assert whole["train"]["count"] + whole["test"]["count"] == len(digits[0])


@pytest.mark.parametrize("classes", [3, 40])
def test_the_steepest_slope_is_that_of_an_explicit_jacobian(classes):
    layers = [keras.layers.Dense(6, "tanh"), keras.layers.Dense(classes)]
    model = keras.Sequential([keras.Input((5,)), *layers])
    x = np.random.default_rng(0).normal(size=(8, 5)).astype("float32")
    first, bias, second, _ = model.get_weights()
    jacobians = first * (1 - np.tanh(x @ first + bias) ** 2)[:, None] @ second
    truth = np.linalg.norm(jacobians, 2, (1, 2)).max()
    assert 0.99 * truth < lower_bound.steepest_slope(model, x) < 1.00001 * truth
