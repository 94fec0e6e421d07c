import dataclasses

import numpy as np
import pytest

from keras_lipconv.data import load
from keras_lipconv.training.config import TrainConfig
from keras_lipconv.training.plan import Plan
from tests import oracles
from tests.commands import call, read


@pytest.fixture(scope="module")
def digits():
    return load("digits")


def test_the_default_plan_for_the_digits(digits):
    expected = {
        **{"model": "lipconvnet-5", "width": 16, "recipe": "certified", "learning_rate": 3e-3},
        **{"loss": "offset_cross_entropy", "augment": "none", "epochs": 84, "batch_size": 128},
        **{"precision": "float32", "seed": 0, "train_images": 1438, "test_images": 359},
        **{"task": "classification", "split": "drawn", "data": digits.fingerprint},
    }
    plan = Plan.of(TrainConfig(), digits)
    assert {name: value for name, value in plan.settings.items() if value is not None} == expected
    with pytest.raises(dataclasses.FrozenInstanceError):
        plan.epochs = 1


@pytest.mark.parametrize(
    ("options", "radius"),
    [({}, 100 / 255), ({"train_radius": 0.0}, 0), ({"loss": "cross_entropy"}, None)],
)
def test_a_recipes_radius_goes_only_with_its_loss(digits, options, radius):
    config = Plan.of(TrainConfig("widelipnet-3", **options), digits).config
    assert config.train_radius == radius
    assert Plan.of(config, digits).config == config


@pytest.mark.parametrize(
    ("images", "batch"), [(50, 50), (3000, 128), (11_000, 256), (90_000, 1024)]
)
def test_a_large_batch_shrinks_with_the_data(digits, images, batch):
    data = dataclasses.replace(digits, splits={"train": digits.train.subset(np.zeros(images, int))})
    assert Plan.of(TrainConfig("widelipnet-3"), data).batch_size == batch
    assert Plan.of(TrainConfig(), data).batch_size == min(images, 128)


@oracles.tensorflow_only
@pytest.mark.parametrize(("model", "width"), [("widelipnet-3", 16), ("deeplipnet-4", 8)])
@pytest.mark.slow
@pytest.mark.sampled(1, cover=[])
def test_a_model_learns_the_digits_with_its_muon_recipe(tmp_path, model, width):
    words = ["--model", model, "--width", width, "--epochs", 10, "--out", tmp_path]
    assert call("train", *words) == 0
    test = read(tmp_path / "metrics.json")["test"]
    assert test["accuracy"] >= 0.95 and test["certified_accuracy"]["36/255"] >= 0.9
