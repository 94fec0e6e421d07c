import base64
import csv

import keras
import keras_tuner
import numpy as np
import pytest

import keras_lipconv as klc
from keras_lipconv.models import catalogue
from keras_lipconv.training.config import TrainConfig
from tests import oracles
from tests.commands import call, read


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
