import dataclasses

import numpy as np
import pytest

from keras_lipconv.data import load
from keras_lipconv.training import recipes, trainer
from keras_lipconv.training.config import TrainConfig
from tests import oracles
from tests.commands import call, read


def test_the_settings_of_a_stored_run_still_match():
    stored = {
        **{"model": "lipconvnet-5", "width": 16, "recipe": "certified", "learning_rate": 3e-3},
        **{"loss": "offset_cross_entropy", "augment": "none", "epochs": 84, "batch_size": 128},
        **{"precision": "float32", "seed": 0, "train_images": 1438, "test_images": 359},
    }
    settings = trainer.run_settings(TrainConfig(), load("digits"))
    assert {k: v for k, v in settings.items() if v is not None and k != "data"} == stored


@pytest.mark.parametrize(
    ("options", "offset"),
    [({}, 100 / 255), ({"offset": 0.0}, 0), ({"loss": "cross_entropy"}, None)],
)
def test_a_recipes_offset_goes_only_with_its_loss(options, offset):
    config = recipes.with_recipe(TrainConfig("widelipnet-3", **options))
    assert config.offset == offset and recipes.with_recipe(config) == config


@pytest.mark.parametrize(
    ("images", "batch"), [(50, 50), (3000, 128), (11_000, 256), (90_000, 1024)]
)
def test_a_large_batch_shrinks_with_the_data(images, batch):
    data = load("digits")
    data = dataclasses.replace(data, splits={"train": data.train.subset(np.zeros(images, int))})
    assert recipes.resolve(TrainConfig("widelipnet-3"), data).batch_size == batch
    assert recipes.resolve(TrainConfig(), data).batch_size == min(images, 128)


@oracles.tensorflow_only
@pytest.mark.parametrize(("model", "width"), [("widelipnet-3", 16), ("deeplipnet-4", 8)])
@pytest.mark.slow
def test_a_model_learns_the_digits_with_its_muon_recipe(tmp_path, model, width):
    words = ["--model", model, "--width", width, "--epochs", 10, "--out", tmp_path]
    assert call("train", *words) == 0
    test = read(tmp_path / "metrics.json")["test"]
    assert test["accuracy"] >= 0.95 and test["certified_accuracy"]["36/255"] >= 0.9
