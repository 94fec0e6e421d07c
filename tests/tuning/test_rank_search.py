import base64
import csv
import itertools

import keras
import keras_tuner
import numpy as np
import pytest

import keras_lipconv as klc
from keras_lipconv.models import catalogue
from keras_lipconv.training.config import TrainConfig
from keras_lipconv.tuning import tuners
from keras_lipconv.tuning.budget import Budget
from tests import oracles
from tests.commands import call, read
from tests.tuning.test_oracles import OBJECTIVE, play


@pytest.mark.parametrize("name", ["resnet-18", "vgg-11", "mobilenet", "mlp-5"])
def test_each_structured_layer_gets_the_rank_that_was_drawn_for_it(name):
    space = {"variant": "psd", "rank_ratio": [1.0, 0.5]}
    search = klc.tuning.FamilyHyperModel(name, (8, 8, 1), space=space, rank_per="layer", width=2)
    hp = keras_tuner.HyperParameters()
    hp.Fixed("rank_layer_2", 0.5)
    ratios = [layer.rank_ratio for layer in search.build(hp).layers if hasattr(layer, "factors")]
    family, depth = catalogue.find(name)
    assert ratios == [1.0, 0.5, *[1.0] * (family.ranks(depth) - 2)]


def test_lists_of_ranks_are_checked():
    with pytest.raises(ValueError, match="each of the 8 layers"):
        TrainConfig("resnet-18", rank_ratio=[0.5] * 18)
    with pytest.raises(ValueError, match="each of the 8 layers"):
        klc.models.ResNet18(rank_ratio=[0.5] * 9)
    with pytest.raises(ValueError, match="`rank_ratio` must be a number"):
        TrainConfig(conv="cock_psd", rank_ratio=[0.5] * 5)
    with pytest.raises(ValueError, match="`rank_per`"):
        klc.tuning.FamilyHyperModel("lipconvnet", rank_per="layer")


class Sized(keras_tuner.HyperModel):
    """A size by formula. At full rank, its factored kind is as large as the plain one."""

    def __init__(self, layers=3):
        super().__init__()
        self.layers = layers
        self.counted = 0

    def count(self, hp):
        self.counted += 1
        hp.Choice("a", [0.1, 0.9])
        kind = hp.Choice("kind", ["plain", "psd"])
        with hp.conditional_scope("kind", ["psd"]):
            ranks = [hp.Choice(f"rank_{n}", [4, 2, 1]) for n in range(self.layers)]
        if kind == "plain":
            ranks = [4] * self.layers
        return size_at(ranks)

    def build(self, hp):
        self.count(hp)

    def budget(self, max_weights):
        hp = keras_tuner.HyperParameters()
        self.count(hp)
        return Budget(max_weights, hp, self.count)


def size_at(ranks):
    return 100 + sum(10 * (n + 1) * rank for n, rank in enumerate(ranks))


def searched_ranks(name, folder, sized, max_weights, trials):
    options = {"trials": trials, "epochs": 1, "budget": sized.budget(max_weights)}
    oracle = tuners.make_tuner(name, sized, OBJECTIVE, folder, **options).oracle
    play(oracle)
    drawn = [trial.hyperparameters.values for trial in oracle.trials.values()]
    return [tuple(values.get(f"rank_{n}", 4) for n in range(sized.layers)) for values in drawn]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("name", tuners.TUNERS)
def test_every_tuner_tries_just_what_fits_the_budget_and_resumes(name, tmp_path):
    fitting = [ranks for ranks in itertools.product([4, 2, 1], repeat=3) if size_at(ranks) <= 185]
    begun = searched_ranks(name, tmp_path, Sized(), 185, trials=3)
    tried = searched_ranks(name, tmp_path, Sized(), 185, trials=50)
    assert tried[:3] == begun and sorted(tried) == sorted(2 * fitting)


@pytest.mark.parametrize("name", ["random", "grid"])
def test_a_tight_budget_in_a_vast_space_takes_few_builds(name, tmp_path):
    sized = Sized(layers=16)
    limit = size_at([1] * 16) + 200
    tried = searched_ranks(name, tmp_path, sized, limit, trials=5)
    assert len(tried) == 5 and max(map(size_at, tried)) <= limit and sized.counted < 200


def test_a_share_is_of_the_largest_model_and_a_refusal_names_the_smallest():
    assert Sized().budget(0.5).limit == 170
    with pytest.raises(ValueError, match=r"asks for 136, .* has 160, a share of 0\.471\."):
        Sized().budget(0.4)
    assert Sized().budget(0.471).limit == Sized().budget(160).limit == 160


def test_a_budget_sees_late_hyperparameters_and_passes_over_what_cannot_be_built():
    def count(hp):
        if hp.Choice("width", [8, 4, 1]) == 1:
            raise ValueError("Too narrow.")
        if hp.Boolean("shallow"):
            return hp["width"] * hp.Int("units", 2, 500, default=3)
        return hp["width"] * 10

    hp = keras_tuner.HyperParameters()
    count(hp)
    budget = Budget(8, hp, count)
    assert budget.smallest == {"width": 4, "shallow": True, "units": 2}
    assert not budget.allows({"width": 1})


@pytest.mark.slow
@oracles.tensorflow_only
@pytest.mark.usefixtures("blank_plots")
def test_a_search_keeps_to_max_weights(tmp_path, capsys):
    words = ["tune", "--model", "mlp-5", "--width", 8, "--rank-per", "layer", "--epochs", 1]
    words += ["--learning-rate", 0.01, "--trials", 1, "--out", tmp_path / "search"]
    assert call(*words, "--max-weights", 0.5) != 0
    assert "has 1,314" in capsys.readouterr().err and not (tmp_path / "search").exists()
    assert call(*words, "--max-weights", 1314) == 0
    assert keras.saving.load_model(tmp_path / "search/model.keras").count_params() == 1314
    assert read(tmp_path / "search/metrics.json")["search"]["max_weights"] == 1314
    assert call(*words, "--max-weights", 1400) != 0
    assert "different --max-weights" in capsys.readouterr().err


@pytest.mark.slow
@oracles.tensorflow_only
@pytest.mark.exhaustive
def test_a_search_reports_each_trials_weights_and_latency(tmp_path):
    words = ["--model", "mlp-5", "--width", 8, "--rank-per", "layer", "--learning-rate", 0.01]
    assert call("tune", *words, "--trials", 3, "--epochs", 1, "--out", tmp_path) == 0
    with open(tmp_path / "leaderboard.csv") as file:
        rows = list(csv.DictReader(file))
    for row in rows:
        ranks = [8 * float(row[f"rank_layer_{n}"]) for n in (1, 2)]
        assert int(row["weights"]) == 65 * 16 + 17 * 8 + sum(8 * r + 8 for r in ranks) + 9 * 10
        assert 0 < float(row["latency_ms"]) < np.inf
    assert len({row["weights"] for row in rows}) > 1
    plot = base64.b64encode((tmp_path / "rank_cost.png").read_bytes()).decode()
    assert plot in (tmp_path / "report.html").read_text("utf-8")
    again = read(tmp_path / "metrics.json")["search"]["command"].split()[1:]
    assert call(*again, "--epochs", 1, "--out", tmp_path / "again") == 0
    trained = keras.saving.load_model(tmp_path / "again/model.keras")
    assert trained.count_params() == int(rows[0]["weights"])
