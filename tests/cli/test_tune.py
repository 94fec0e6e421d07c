import csv

import keras
import psutil
import pytest

import keras_lipconv as klc
from tests import oracles
from tests.commands import call, finished, read, started, wait_for
from tests.image_files import class_folders

pytestmark = [oracles.tensorflow_only, pytest.mark.usefixtures("blank_plots")]
SEARCH = ["tune", "--model", "mlp-3", "--width", 8, "--rank-ratio", 1, "--epochs", 2]
SEARCH += ["--learning-rate", "0.03,0.01,0.003", "--objective", "certified", "--epsilons", "0.01"]
SEARCH += ["--method", "global"]


def state(folder):
    path = folder / "trials/search.json"
    return read(path) if path.exists() else {"trials": [], "oracle": {"ongoing_trials": {}}}


def rows(folder):
    with open(folder / "leaderboard.csv") as file:
        return list(csv.DictReader(file))


@pytest.mark.slow
def test_kill_resume_continue_and_refuse(tmp_path, capsys):
    words = [*SEARCH, "--tuner", "grid", "--out", tmp_path / "search"]
    with started(*words, "--trials", 2) as process:
        wait_for(lambda: len(state(tmp_path / "search")["trials"]) == 2, process)
    assert call(*words, "--trials", 3) == 0
    assert capsys.readouterr().out.count("] trial") == 2
    board = rows(tmp_path / "search")
    scores = [float(row["val_certified_accuracy"]) for row in board]
    assert len(board) == 3 and scores == sorted(scores, reverse=True)
    assert scores[0] > 0
    winner = keras.saving.load_model(tmp_path / "search/model.keras")
    validation = klc.data.load(validation=0.1).validation
    assert klc.certify(winner, validation).certified_accuracy(0.01) == pytest.approx(scores[0])
    assert read(tmp_path / "search/metrics.json")["search"]["winner"] == board[0]["trial"]
    assert all(
        (tmp_path / "search" / name).exists()
        for name in ("pareto.png", "hyperparameters.png", "report.html")
    )
    for change, named in (
        (["--learning-rate", "0.03,0.02"], "`space`"),
        (["--data", class_folders(tmp_path / "data")], "--data"),
    ):
        assert call(*words, *change) == 1
        assert f"different {named}" in capsys.readouterr().err
    assert rows(tmp_path / "search") == board


@pytest.mark.slow
def test_two_workers_finish_although_one_is_killed_and_a_trial_diverges(tmp_path):
    words = [*SEARCH, "--learning-rate", "0.03,1e38,0.01,0.003", "--tuner", "hyperband"]
    with started(*words, "--epochs", 3, "--trials", 5, "--workers", 2, "--out", tmp_path) as chief:
        wait_for(lambda: "worker0" in state(tmp_path)["oracle"]["ongoing_trials"], chief)
        children = psutil.Process(chief.pid).children()
        next(
            child for child in children if child.environ()["KERASTUNER_TUNER_ID"] == "worker0"
        ).kill()
        listening = {
            c.laddr.ip for c in psutil.Process(chief.pid).net_connections() if c.status == "LISTEN"
        }
        out, err = finished(chief)
    assert listening in ({"127.0.0.1"}, {"::ffff:127.0.0.1"})
    assert "Worker 0 ended" in out and not err
    assert "Expected time" in out
    *finished_well, diverged = (row["failure"] for row in rows(tmp_path))
    assert finished_well == [""] * 4 and "diverged in epoch 1" in diverged
    assert not any(child.is_running() for child in children)


@pytest.mark.slow
def test_a_family_without_certificates_is_scored_by_clean_accuracy(tmp_path):
    words = ["--model", "mlp-3", "--width", 2, "--variant", "psd,baseline", "--rank-ratio", 1]
    assert call("tune", *words, "--trials", 1, "--epochs", 1, "--out", tmp_path) == 0
    (row,) = rows(tmp_path)
    score = read(tmp_path / "metrics.json")["search"]["score"]
    assert score == float(row["val_accuracy"]) > float(row["val_certified_accuracy"])


@pytest.mark.parametrize(
    ("words", "workers"),
    [(["--xla", "--trials", 13], 1), (["--xla", "--trials", 12], 0), (["--trials", 13], 0)],
)
def test_a_long_search_under_xla_runs_in_a_worker(words, workers, tmp_path, monkeypatch):
    asked = []

    def stop(search, folder, trials, local_workers, **options):
        asked.append(local_workers)
        raise ValueError("No trial is needed.")

    monkeypatch.setattr("keras_lipconv.tuning.search.Search.run", stop)
    call(*SEARCH, *words, "--out", tmp_path / "search")
    assert asked == [workers]
