import time
import types

import keras
import keras_tuner
import pytest
import tensorflow as tf

from keras_lipconv.training.fit import DivergedError
from keras_lipconv.tuning import allowance, leaderboard, oracles, stepwise, tuners, workers

OBJECTIVE = keras_tuner.Objective("val_certified_accuracy", "max")


class Killed(BaseException):
    pass


class Scripted(keras_tuner.HyperModel):
    """Scores a trial by its `a`, unless the script holds an error for that call."""

    def __init__(self, *script, choices=10):
        super().__init__()
        self.script = list(script)
        self.choices = choices
        self.calls = 0

    def build(self, hp):
        hp.Choice("a", [0.1, 0.9, 0.5]), hp.Choice("b", list(range(self.choices)))
        return keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])

    def fit(self, hp, model, callbacks, **options):
        self.calls += 1
        if self.script and (error := self.script.pop(0)):
            raise error
        logs = {
            "val_certified_accuracy": hp["a"],
            "val_accuracy": hp["b"] / 10,
            "lipschitz_bound": 1.0,
        }
        history = keras.callbacks.History()
        history.on_train_begin()
        keras.callbacks.CallbackList([*callbacks, history], model=model).on_epoch_end(0, logs)
        return history


@pytest.fixture(autouse=True)
def no_pause(monkeypatch):
    monkeypatch.setattr(tuners.SafeTuner, "pre_create_trial", lambda self: None)
    monkeypatch.setattr("gc.collect", lambda: 0)


def new_oracle(name, folder, choices=10, **size):
    return tuners.make_tuner(name, Scripted(choices=choices), OBJECTIVE, folder, **size).oracle


def search(name, folder, trials, *script):
    hypermodel = Scripted(*script)
    tuner = tuners.make_tuner(name, hypermodel, OBJECTIVE, folder, trials=trials, epochs=3)
    tuner.search(epochs=3)
    return leaderboard.leaderboard(tuner.oracle, 3), hypermodel.calls


@pytest.mark.parametrize("name", tuners.TUNERS)
def test_every_tuner_resumes_and_continues(name, tmp_path):
    with pytest.raises(Killed):
        search(name, tmp_path, 5, None, None, Killed())
    for torn in tmp_path.glob("trial_*/trial.json"):
        torn.write_text("")
    results, calls = search(name, tmp_path, 5)
    assert (len(results), calls) == (5, 3)
    assert results == search(name, tmp_path / "unbroken", 5)[0]
    assert search(name, tmp_path, 5) == (results, 0)
    results, calls = search(name, tmp_path, 7)
    assert (len(results), calls, results[0].score) == (7, 2, max(r.values["a"] for r in results))
    assert min(results, key=lambda result: result.trial_id).values == {"a": 0.1, "b": 0}


def test_grid_visits_each_point_once(tmp_path):
    results, _ = search("grid", tmp_path, 99)
    assert len({tuple(result.values.values()) for result in results}) == len(results) == 30
    assert (
        [result.values for result in leaderboard.pareto_front(results)]
        == [results[0].values]
        == [{"a": 0.9, "b": 9}]
    )


def test_failures_are_recorded_and_the_search_goes_on(tmp_path):
    errors = [
        DivergedError("NaN loss"),
        MemoryError(),
        tf.errors.ResourceExhaustedError(None, None, "OOM"),
        MemoryError(),
    ]
    results, _ = search("random", tmp_path, 5, *errors)
    assert [result.failure for result in results] == [
        None,
        "NaN loss",
        *["It ran out of memory."] * 3,
    ]
    assert search("random", tmp_path, 5) == (results, 0)


def test_a_gpus_internal_error_fails_only_its_trial(tmp_path, monkeypatch):
    monkeypatch.setattr("keras_lipconv.ops.devices.is_gpu_failure", lambda error: True)
    results, _ = search("random", tmp_path, 2, tf.errors.InternalError(None, None, ""))
    assert results[0].failure is None and "lack of memory" in results[1].failure


def test_a_trial_that_always_kills_its_process_is_given_up(tmp_path):
    for _ in range(oracles.MAX_INTERRUPTIONS + 1):
        with pytest.raises(Killed):
            search("grid", tmp_path, 2, Killed())
    results, _ = search("grid", tmp_path, 2)
    assert [bool(result.failure) for result in results] == [False, True]


def test_a_silent_workers_trial_goes_to_the_one_in_reserve(tmp_path, monkeypatch):
    now = [0.0]
    monkeypatch.setattr(oracles.time, "monotonic", lambda: now[0])
    oracle = new_oracle("grid", tmp_path, trials=1, epochs=1)
    lost = oracle.create_trial("first")
    for now[0], beats in ((50, "first"), (100, "second")):
        oracle.create_trial(oracles.HEARTBEAT + beats)
        oracle.release_silent()
        assert oracle.create_trial("second").status == "IDLE"
    now[0] = 111
    oracle.release_silent()
    assert oracle.create_trial("second").trial_id == lost.trial_id


@pytest.mark.parametrize("trials", [1, 2, 3, 5, 12, 24])
@pytest.mark.parametrize("epochs", [1, 5, 10])
def test_hyperband_fits_its_budget_and_its_winner_has_had_every_epoch(tmp_path, trials, epochs):
    oracle = new_oracle("hyperband", tmp_path, trials=trials, epochs=epochs)
    play(oracle)
    results = leaderboard.leaderboard(oracle, epochs)
    assert (len(results), results[0].epochs) == (trials, epochs)
    if (trials, epochs) == (12, 10):
        assert [result.epochs for result in results] == [10, 10, 4, 4, 4, *[2] * 7]
        assert results[0].values["a"] == max(result.values["a"] for result in results)


def play(oracle):
    """Run a search without models. Short trials score higher, as if by luck."""
    while (trial := oracle.create_trial("only")).status == "RUNNING":
        values = trial.hyperparameters.values
        score = values["a"] / values.get("tuner/epochs", 10)
        logs = {"val_certified_accuracy": score, "val_accuracy": 0, "lipschitz_bound": 1}
        oracle.update_trial(trial.trial_id, logs)
        trial.status = "COMPLETED"
        oracle.end_trial(trial)


def play_by(oracle, score_of, clock=None):
    """Run a search of up to 10 epochs without models. On the clock, an epoch takes a second."""
    while (trial := oracle.create_trial("only")).status == "RUNNING":
        values = trial.hyperparameters.values
        epochs = values.get("tuner/epochs", values.get(stepwise.SHORT, 10))
        if clock:
            clock[0] += epochs
        logs = {"val_certified_accuracy": 0, "val_accuracy": 0, "lipschitz_bound": 1}
        oracle.update_trial(
            trial.trial_id, logs | {oracle.objective.name: score_of(values, epochs)}
        )
        trial.status = "COMPLETED"
        oracle.end_trial(trial)
    return leaderboard.leaderboard(oracle, 10)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("name", tuners.TUNERS)
@pytest.mark.parametrize("trials", [1, 2, 7])
def test_the_defaults_win_if_they_are_best_in_full_whatever_short_trials_say(
    name, trials, tmp_path
):
    def score_of(values, epochs):
        is_default = (values["a"], values["b"]) == (0.1, 0)
        return float(is_default) if epochs == 10 else 3.0 - is_default

    results = play_by(new_oracle(name, tmp_path, trials=trials, epochs=10), score_of)
    assert (results[0].trial_id, results[0].epochs, len(results)) == ("0", 10, trials)


@pytest.mark.parametrize("name", ["stepwise", "hyperband", "grid"])
def test_the_least_wins_where_less_is_better(name, tmp_path):
    least = keras_tuner.Objective("val_error", "min")
    tuner = tuners.make_tuner(name, Scripted(choices=2), least, tmp_path, trials=12, epochs=10)
    results = play_by(tuner.oracle, lambda values, _: abs(values["a"] - 0.5) + 1 - values["b"])
    assert (results[0].values, results[0].objective) == ({"a": 0.5, "b": 1}, "val_error")


def test_stepwise_keeps_each_change_that_gains_and_ends_with_a_full_trial(tmp_path):
    oracle = new_oracle("stepwise", tmp_path, choices=3, trials=7, epochs=10)
    results = play_by(oracle, lambda values, _: values["a"] + values["b"])
    in_order = sorted(results, key=lambda result: result.trial_id)
    assert [(*result.values.values(), result.epochs) for result in in_order] == [
        *[(0.1, 0, 10), (0.1, 0, 2)],
        *[(0.9, 0, 2), (0.5, 0, 2), (0.9, 1, 2), (0.9, 2, 2)],
        (0.9, 2, 10),
    ]


def test_stepwise_holds_its_last_trial_until_every_worker_has_reported(tmp_path):
    oracle = new_oracle("stepwise", tmp_path, trials=5, epochs=10)
    started = [oracle.create_trial(f"worker{index}") for index in range(4)]
    for trial in started:
        assert oracle.create_trial("spare").status == "IDLE"
        oracle.update_trial(trial.trial_id, {OBJECTIVE.name: trial.hyperparameters["a"]})
        trial.status = "COMPLETED"
        oracle.end_trial(trial)
    assert oracle.create_trial("spare").hyperparameters.values == {"a": 0.9, "b": 0}


@pytest.mark.parametrize(
    ("name", "seconds", "epochs"),
    [
        ("stepwise", 31, [10, 10, 2, 2, 2, 2, 2]),
        ("stepwise", 24, [10, 10]),
        ("stepwise", 5, [10]),
        ("random", 31, [10, 10, 10]),
    ],
)
def test_a_search_keeps_to_its_time_over_several_calls(
    name, seconds, epochs, tmp_path, monkeypatch
):
    clock = [0.0]
    monkeypatch.setattr(allowance, "now", lambda: clock[0])

    def call(seconds):
        oracle = new_oracle(name, tmp_path, trials=20, epochs=10, seconds=seconds)
        return [result.epochs for result in play_by(oracle, lambda values, _: values["a"], clock)]

    assert call(seconds) == call(seconds) == epochs
    assert len(call(seconds + 20)) > len(epochs) and clock[0] <= seconds + 20


def test_hyperband_promotes_in_a_space_that_it_has_used_up(tmp_path):
    oracle = new_oracle("hyperband", tmp_path, trials=99, epochs=81)
    play(oracle)
    assert leaderboard.leaderboard(oracle, 81)[0].epochs == 81


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_bayesian_search_repeats_no_point(tmp_path):
    oracle = new_oracle("bayesian", tmp_path, choices=3, trials=9, epochs=1)
    play(oracle)
    assert len({tuple(r.values.values()) for r in leaderboard.leaderboard(oracle, 1)}) == 9


def test_an_error_in_the_chief_ends_the_search_with_its_cause(tmp_path):
    oracle = new_oracle("grid", tmp_path, trials=2, epochs=1)
    (tmp_path / "search.json").mkdir()

    def answer_a_worker():
        oracle.create_trial("worker0")
        time.sleep(5)

    tuner = types.SimpleNamespace(oracle=oracle, search=answer_a_worker)
    with pytest.raises(OSError, match=r"Cannot write .*search\.json"):
        workers.serve(tuner)
