"""What the jobs make of photographs, and what they say before they start."""

import dataclasses
import shlex
import shutil

import numpy as np
import pytest
from PIL import Image

import keras_lipconv as klc
from keras_lipconv.data import loading, splitting
from keras_lipconv.training.config import TrainConfig
from keras_lipconv.training.plan import Plan
from keras_lipconv.training.run_folder import RunFolder
from keras_lipconv.utils import files
from keras_lipconv.workflows import inputs
from tests import oracles
from tests.commands import call, read
from tests.image_files import class_folders, pixels, save

pytestmark = oracles.tensorflow_only
QUICK = {"width": 2, "epochs": 1, "verbose": False}


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    root = tmp_path_factory.mktemp("photos")
    for index in range(50):
        save(root / ("cat", "dog")[index % 2] / f"{index}.jpg", pixels(index, (150, 200, 3)))
    return root


def test_a_few_photographs_get_defaults_of_their_own(photos):
    data = inputs.with_validation(inputs.TrainingSource(photos).for_new_run(), None)
    config = Plan.of(TrainConfig("widelipnet"), data).config
    tenth = inputs.TrainingSource(photos).for_new_run().with_validation(0.1).validation
    assert (data.image_shape, len(data.validation)) == ((48, 64, 3), len(tenth))
    assert (config.epochs, config.options) == (30, {"pooling": "grid"})
    assert klc.data.load(photos).image_shape == (120, 160, 3)


@pytest.mark.parametrize("family", ["widelipnet", "deeplipnet", "lipconvnet"])
def test_a_pooled_head_does_not_grow_and_keeps_the_bound(family):
    build = klc.models.CATALOGUE[family].builder
    small, large = (
        build(width=2, input_shape=(*size, 3), pooling="grid", head="orthogonal")
        for size in ((96, 128), (150, 200))
    )
    assert small.count_params() == large.count_params()
    assert klc.lipschitz_bound(small) < 1.001


def test_a_run_from_before_those_defaults_goes_on_with_its_own(photos, tmp_path, blank_plots):
    quick = {**QUICK, "k": 1, "t": 1}
    first = {"validation": 0, "pooling": "flatten", "batch_size": 40}
    data = splitting.as_drawn(loading.read(photos, image_size=(120, 160)))
    klc.train("widelipnet", data, out=tmp_path, **first, **quick)
    config = files.read_json(tmp_path / "config.json")
    del config["settings"]["split"]
    config["settings"]["options"] = None
    files.write_json(tmp_path / "config.json", config)
    (tmp_path / "metrics.json").unlink()
    checkpoint = RunFolder(tmp_path).last_checkpoint()[1].read_bytes()
    run = klc.train("widelipnet", photos, out=tmp_path, overwrite=True, **quick)
    assert run.model.input_shape == (None, 120, 160, 3)
    assert (tmp_path / "model.keras").read_bytes() == checkpoint


def test_the_data_command_says_what_it_understood(photos, tmp_path, capsys):
    words = ["data", photos, "--model", "mlp-3", "--sheet", tmp_path / "sheet.png"]
    assert call(*words) == 0
    out = " ".join(capsys.readouterr().out.split())
    weights = klc.models.MLP(3, input_shape=(48, 64, 3), classes=2).count_params()
    splits = klc.data.load(photos, validation=0.1).splits.values()
    dogs = " ".join(str(split.labels.sum()) for split in splits)
    for fact in ("48x64x3", f"1 dog {dogs}", "white is 255", f"{weights:,} weights", "Expected"):
        assert fact in out
    assert np.asarray(Image.open(tmp_path / "sheet.png")).std() > 20
    assert call(*words) == 1 and "--overwrite" in capsys.readouterr().err


def test_training_images_are_never_called_test_images(tmp_path, capsys):
    folder = class_folders(tmp_path / "data" / "train", count=10)
    run = klc.train("mlp-3", folder, **{**QUICK, "verbose": True})
    out = capsys.readouterr().out
    assert out.index("dog (") < out.index("weights, on") < out.index("Epoch 1/1")
    first = run.evaluation.data
    (folder / first.train.name(0)).unlink()
    save(folder / "cat/new.png", pixels(999))
    for source in (folder, folder.parent):
        found = klc.data.load_for_model(source, run.model)
        assert (len(found.train), len(found.test)) == (len(first.train) - 1, len(first.test) + 1)
    assert (
        len(klc.data.load_for_model(class_folders(tmp_path / "new", seed=1), run.model).test) == 10
    )
    shutil.copytree(folder, folder.parent / "test")
    given = klc.data.load_for_model(folder.parent, run.model)
    assert len(given.test) == len(found.test) and "was trained on" in given.notes[0]
    swapped = dataclasses.replace(first, splits={"train": first.test, "test": first.train})
    assert "test" not in klc.evaluate(run.model, swapped, out=tmp_path / "out").metrics
    assert "test," not in (tmp_path / "out/radii.csv").read_text()


@pytest.mark.slow
@pytest.mark.usefixtures("blank_plots")
@pytest.mark.exhaustive
def test_a_search_prints_a_command_that_trains_its_winner(photos, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    space = ["--width", 2, "--rank-ratio", "0.5", "--t", "auto", "--class-order", "dog,cat"]
    space += ["--k", 1, "--image-size", 8]
    assert call("tune", "--data", photos, *space, "--trials", 1, "--epochs", 1, "--out", "a") == 0
    out = capsys.readouterr().out
    command = read(tmp_path / "a/metrics.json")["search"]["command"]
    assert command in out and out.index("Expected time") < out.index("[1/1]")
    assert call(*shlex.split(command)[1:], "--epochs", 1, "--out", "b") == 0
    winner, again = read(tmp_path / "a/metrics.json"), read(tmp_path / "b/config.json")
    assert winner["search"]["config"].items() <= again["settings"].items()
    assert again["class_names"] == ["dog", "cat"]
