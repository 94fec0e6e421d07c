import keras
import keras_tuner
import numpy as np
import pytest

import keras_lipconv as klc
from keras_lipconv import tuning
from tests import oracles

pytestmark = oracles.tensorflow_only
X, Y = klc.data.load("digits").train.sample(160).arrays()
ROWS = X.reshape(160, 64)
ONE = {"t": [2], "rank_ratio": [None], "mode": ["compact"], "train_radius": [0.2]}


def small(**space):
    return tuning.LipConvNetHyperModel(
        (8, 8, 1), width=2, k_per="model", batch_size=32, **{"k": [1], **ONE, **space}
    )


def quick(**space):
    """A family that traces in a moment, for `ROWS`."""
    space = {"train_radius": [0.2], **space}
    options = {"width": 8, "batch_size": 32, "epsilon": 0.01}
    return tuning.FamilyHyperModel("lipmlp-2", (64,), space=space, **options)


def test_every_hyperparameter_reaches_the_model():
    hypermodel, hp = (
        tuning.LipConvNetHyperModel((8, 8, 1), depth=10, width=2),
        keras_tuner.HyperParameters(),
    )
    hypermodel.build(hp)
    hp.values.update(
        k_stage_2=9,
        k_stage_5=3,
        t=5,
        rank_ratio=0.5,
        mode="compact",
        train_radius=36 / 255,
        learning_rate=0.01,
    )
    model = hypermodel.build(hp)
    convolutions = [layer for layer in model.layers if isinstance(layer, klc.COCKConv2D)]
    assert [layer.k for layer in convolutions] == [1, 1, 9, 9, 1, 1, 1, 1, 3, 1]
    assert {(layer.t, layer.mode) for layer in convolutions} == {(5, "compact")}
    assert model.get_layer("psd_1").rank_ratio == 0.5
    assert model.loss.offset == pytest.approx(2**0.5 * 36 / 255)
    assert model.optimizer.get_config()["learning_rate"]["config"]["warmup_target"] == 0.01


def test_rank_is_searched_only_for_variants_that_have_one():
    hypermodel, hp = (
        tuning.PSDResNetHyperModel(width=2, variant=["baseline", "uv"]),
        keras_tuner.HyperParameters(),
    )
    assert hypermodel.config(hp).rank_ratio is None
    hp.values.update(variant="uv", rank_ratio=0.5)
    assert hypermodel.build(hp).get_layer("block_4_2_conv_2").factors.shape[-1] == 8


@pytest.mark.parametrize(
    ("kind", "has_objective"),
    [
        (keras_tuner.RandomSearch, False),
        (keras_tuner.BayesianOptimization, True),
        (keras_tuner.GridSearch, True),
    ],
)
@pytest.mark.slow
@pytest.mark.sampled(1, cover=[])
def test_stock_tuners_pick_the_finite_trial_and_score_it_truly(tmp_path, kind, has_objective):
    hypermodel = quick(learning_rate=[1e38, 0.03])
    objective = hypermodel.objective if has_objective else None
    tuner = kind(hypermodel, objective, max_trials=2, directory=tmp_path, seed=1)
    tuner.search(ROWS, Y, validation_split=0.25, epochs=3, verbose=0)
    best, worst = tuner.oracle.get_best_trials(2)
    assert (best.hyperparameters["learning_rate"], worst.status) == (0.03, "FAILED")
    (winner,) = tuner.get_best_models()
    certified = klc.certify(winner, ROWS[120:], Y[120:]).certified_accuracy(0.01)
    assert certified > 0
    assert best.score == pytest.approx(certified if has_objective else 1 - certified)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_hyperband_promotion_goes_on_along_one_schedule(tmp_path):
    seen = []

    class Watch(keras.callbacks.Callback):
        def on_epoch_begin(self, epoch, logs=None):
            optimizer = self.model.optimizer
            momentum = np.abs(optimizer.variables[-1].numpy()).sum()
            seen.append(
                (epoch, int(optimizer.iterations), float(optimizer.learning_rate), bool(momentum))
            )

    hypermodel = quick(train_radius=[0.1, 0.2, 0.3, 0.4], learning_rate=[0.01])
    tuner = keras_tuner.Hyperband(
        hypermodel, hypermodel.objective, max_epochs=3, directory=tmp_path, seed=1
    )
    tuner.search(ROWS, Y, validation_data=(ROWS[:8], Y[:8]), callbacks=[Watch()], verbose=0)
    assert any("tuner/trial_id" in trial.hyperparameters for trial in tuner.oracle.trials.values())
    schedule = keras.optimizers.schedules.CosineDecay(
        0.01 / 25, 10, 0.01, warmup_target=0.01, warmup_steps=5
    )
    assert set(seen) == {
        (epoch, 5 * epoch, float(schedule(5 * epoch)), epoch > 0) for epoch in range(3)
    }


def test_a_search_needs_validation_data_and_valid_values():
    hypermodel, hp = small(), keras_tuner.HyperParameters()
    with pytest.raises(ValueError, match="validation_data"):
        hypermodel.fit(hp, hypermodel.build(hp), X, Y)
    with pytest.raises(ValueError, match="k=12"):
        small(k=[1, 12])


def test_a_validation_split_is_cut_from_the_sample_weights_too(monkeypatch):
    hypermodel, hp = small(), keras_tuner.HyperParameters()
    model = hypermodel.build(hp)
    monkeypatch.setattr(model, "fit", lambda **options: options)
    given = hypermodel.fit(hp, model, X, Y, validation_split=0.25, sample_weight=np.arange(160))
    np.testing.assert_array_equal(given["x"], X[:120])
    np.testing.assert_array_equal(given["sample_weight"], np.arange(120))


def test_a_fixed_option_may_depend_on_one_that_the_family_completes():
    hypermodel = tuning.FamilyHyperModel("lipconvnet", rank_ratio=0.5)
    config = hypermodel.config(keras_tuner.HyperParameters())
    assert (config.conv, config.rank_ratio) == ("cock_psd", 0.5)


def test_a_trial_is_not_built_with_other_fixed_values():
    def hypermodel(t):
        return klc.tuning.LipConvNetHyperModel((4, 4, 1), width=2, k=(1, 2), t=t)

    hp = keras_tuner.HyperParameters()
    hypermodel(4).build(hp)
    stored = keras_tuner.HyperParameters.from_config(hp.get_config())
    assert hypermodel(4).build(stored).get_layer("conv_1").t == 4
    for other in (9, (4, 9)):
        with pytest.raises(ValueError, match="run with t=4 fixed"):
            hypermodel(other).build(stored)
