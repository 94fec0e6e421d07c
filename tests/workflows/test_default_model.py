"""The model that a job gets if the user names none."""

import dataclasses

import numpy as np
import pytest

import keras_lipconv as klc
from keras_lipconv import tasks
from keras_lipconv.training.config import configure
from keras_lipconv.workflows.default_model import chosen_for
from tests import oracles
from tests.commands import TINY, call, read
from tests.sampling import exhaustive


def samples(*shape):
    return np.random.default_rng(0).random((20, *shape)), np.arange(20) % 2


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ((7,), "lipmlp"),
        ((8, 8, 1), "lipconvnet-5"),
        ((28, 28, 1), "smoothlipnet-3"),
        ((20, 64, 5), "smoothlipnet_photo-4"),
    ],
)
def test_the_model_suits_the_samples(shape, expected):
    data = klc.data.load(samples(*shape), dims=len(shape) - 1)
    assert tasks.find().default_model(data) == expected


def test_unlabelled_photographs_count_towards_the_size_of_a_set():
    photos = dataclasses.replace(klc.data.load(samples(48, 64, 3)), original_size=(480, 640))
    assert tasks.find().default_model(photos) == "widelipnet-3"
    assert tasks.find().default_model(photos, 5000) == "smoothlipnet_photo-4"


@pytest.mark.parametrize(
    ("options", "searched", "expected"),
    [
        ({"width": 8, "k": 2}, {"t": [3, 5]}, "smoothlipnet-3"),
        ({"conv": "soc"}, {}, "lipconvnet-5"),
        ({"k": [1, 2, 3, 2, 1]}, {}, "lipconvnet-5"),
        ({}, {"rank_ratio": [0.5, 1.0]}, "lipconvnet-5"),
    ],
)
def test_the_model_takes_the_options_given(options, searched, expected):
    data = klc.data.load(samples(16, 16, 3))
    chosen = chosen_for(configure(None, options), data, tasks.find(), searched=searched)
    assert (chosen.model, chosen.model_options) == (expected, options)


@oracles.tensorflow_only
@pytest.mark.slow
@pytest.mark.usefixtures("blank_plots")
@pytest.mark.parametrize(
    "words", [["train", "--out", "runs/mine"], exhaustive(["train"]), exhaustive(["tune"])]
)
def test_work_resumes_with_the_default_that_it_began_with(words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x, y = samples(9, 9, 1)
    np.savez("set.npz", x=x, y=y)
    words = [*words, "--data", "set.npz", "--epochs", 1, *TINY]
    if words[0] == "tune":
        words += ["--trials", 1]
    with monkeypatch.context() as earlier:
        earlier.setattr("keras_lipconv.tasks.base._TINY_SIDE", 9)
        assert call(*words) == 0
    (folder,) = (tmp_path / "runs").iterdir()
    (folder / "metrics.json").unlink()

    assert call(*words) == 0
    assert list((tmp_path / "runs").iterdir()) == [folder] and (folder / "metrics.json").exists()
    assert read(folder / "config.json")["settings"]["model"] == "lipconvnet-5"
