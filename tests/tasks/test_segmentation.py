"""Segmentation from folders of images of any size to a deployed model."""

import json

import keras
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import keras_lipconv as klc
from keras_lipconv.tasks.robustness import Attack
from keras_lipconv.workflows.audit import audit
from tests import oracles
from tests.commands import call, read
from tests.image_files import save

pytestmark = oracles.tensorflow_only

SIZES = [(16, 16), (24, 40), (5, 7)]


def cell(index):
    """Return a noisy picture of a bright disc, and its mask."""
    random = np.random.default_rng(index)
    size = np.array(SIZES[index % 3])
    offsets = np.indices(size) / size[:, None, None] - random.uniform(0.3, 0.7, (2, 1, 1))
    inside = np.linalg.norm(offsets, axis=0) < 0.3
    image = 60 + 120 * inside + random.integers(20, size=size)
    return image.astype("uint8"), (200 * inside).astype("uint8")


@pytest.fixture
def cells(tmp_path):
    for index in range(12):
        image, mask = cell(index)
        save(tmp_path / "cells/images" / f"{index}.png", image)
        save(tmp_path / "cells/masks" / f"{index}.png", mask)
    return tmp_path / "cells"


def bright():
    """A pixel is inside if it is brighter than half."""
    return oracles.model_of((8, 8, 1), keras.layers.Rescaling(1.0, -0.5))


def test_the_figures_are_those_of_the_written_masks(cells, tmp_path):
    run = klc.evaluate(bright(), cells, task="segmentation", verbose=False)
    found = klc.predict(bright(), cells / "images", task="segmentation", epsilon=0.1)
    found.write(tmp_path / "out")
    overlaps = []
    for index in range(12):
        true = cell(index)[1] > 0
        mask = np.asarray(Image.open(tmp_path / "out/masks" / f"{index}.png")) > 0
        overlaps += [np.sum(a & b) / np.sum(a | b) for a, b in ((true, mask), (~true, ~mask))]
    assert run.metrics["test"]["mean_iou"] == pytest.approx(np.mean(overlaps))
    assert 0.8 < np.mean(overlaps) < 1
    rows = pd.read_csv(tmp_path / "out/results.csv")
    assert (rows.certified > 0.3).all() and (rows.certified <= rows.unchanged).all()


@pytest.mark.parametrize("index", [1, 2])
def test_a_pixels_radius_holds_for_changes_of_the_file(tmp_path, index):
    image, _ = cell(index)
    random = np.random.default_rng(0)
    changes = [np.zeros(image.shape), *(np.full(image.shape, level) for level in (-40, -4, 4, 40))]
    changes += [random.integers(-60, 60) * (random.random(image.shape) < 0.2) for _ in range(5)]
    paths = [
        save(tmp_path / f"{number}.png", (image + change).astype("uint8"))
        for number, change in enumerate(changes)
    ]
    found = klc.predict(bright(), paths, task="segmentation")
    turned = [found.radii(0)[found.mask(number) != found.mask(0)] for number in range(len(paths))]
    assert sum(map(len, turned)) and found.radii(0).shape == image.shape
    for radii, change in zip(turned, changes, strict=True):
        assert (radii <= np.linalg.norm(change) / 255).all()


def test_an_attack_comes_near_the_certificate_and_breaks_a_false_one(cells, false_bounds):
    attack = Attack(epsilons={"0.3": 0.3}, count=3, steps=5, restarts=2)
    found = audit(bright(), cells, attack, task="segmentation", verbose=False)
    assert found.certified["0.3"] <= found.attacked["0.3"] < found.accuracy - 0.02
    assert not found.broken
    false_bounds()
    assert len(audit(bright(), cells, attack, task="segmentation", verbose=False).broken) == 3


@pytest.mark.parametrize("classes", [1, pytest.param(3, marks=pytest.mark.exhaustive)])
@pytest.mark.slow
def test_an_export_gives_each_pixels_radius(tmp_path, classes):
    import onnxruntime

    model = oracles.model_of((4, 4, 2), keras.layers.Dense(classes))
    klc.export_model(model, tmp_path / "model.onnx", radius=True, task="segmentation")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    about = json.loads(session.get_modelmeta().custom_metadata_map["keras_lipconv.json"])
    x = oracles.normal(2, 4, 4, 2)
    _, radii = session.run(about["outputs"], {session.get_inputs()[0].name: x})
    expected = klc.certification.certify_segmentation(model, x, None, 0.1).radii
    assert (radii <= expected).all() and about["threshold"] == (0 if classes == 1 else None)
    np.testing.assert_allclose(radii, expected, atol=1e-3)


@pytest.mark.slow
def test_a_trained_model_remembers_its_masks_values(cells, tmp_path, blank_plots, capsys):
    model = tmp_path / "run/model.keras"
    own = oracles.model_of((8, 8, 1), keras.layers.Rescaling(1.0, -0.5), keras.layers.Dense(2))
    options = {"epochs": 5, "learning_rate": 0.3, "mask_values": {"ground": 0, "cell": 200}}
    run = klc.train(own, cells, out=model.parent, **options)
    assert run.metrics["test"]["mean_iou"] > 0.7
    assert call("predict", model, cells / "images/1.png", "--out", tmp_path / "out") == 0
    mask = np.asarray(Image.open(tmp_path / "out/masks/1.png"))
    assert mask.shape == SIZES[1] and set(mask.ravel()) == {0, 200}
    assert "pixels of cell" in (tmp_path / "out/results.csv").read_text()
    save(cells / "masks/0.png", cell(0)[1] // 200)
    assert call("certify", model, "--data", cells) == 1
    assert "0.png holds the value 1" in capsys.readouterr().err


@pytest.mark.exhaustive
def test_the_default_model_is_searched_trained_and_exported(cells, tmp_path):
    small = ("--data", cells, "--width", 2, "--epochs", 1, "--image-size", 8)
    assert call("tune", *small, "--trials", 1, "--retrain", 1, "--out", tmp_path / "search") == 0
    assert "val_certified_mean_iou" in (tmp_path / "search/leaderboard.csv").read_text()
    model = tmp_path / "search/retrained/model.keras"
    assert call("export", model, "--radius", "--out", tmp_path / "saved") == 0
    about = read(tmp_path / "saved/assets.extra/keras_lipconv.json")
    assert (about["mask_values"], about["input"]["resize"]) == ([0, 200], "whole")
    assert call("train", *small, "--model", "lipconvnet-5") == 1
    assert call("data", cells, "--sheet", tmp_path / "sheet.png") == 0


@pytest.mark.exhaustive
def test_a_model_of_any_size_keeps_the_size_that_it_learnt(cells):
    unet = klc.models.LipUNet(1, width=2, input_shape=(None, None, 1))
    loaded = klc.data.load_masks(cells / "images", cells / "masks", image_size=8)
    run = klc.train(unet, loaded, epochs=1, verbose=False)
    assert run.model.input_shape == (None, 8, 8, 1)
    assert klc.evaluate(run.model, loaded, verbose=False).metrics["test"] == run.metrics["test"]


@pytest.mark.parametrize(("task", "part"), [("segmentation", "masks"), ("regression", "images")])
def test_results_replace_earlier_ones_but_no_file_of_the_data(cells, tmp_path, task, part):
    before = (cells / part / "0.png").read_bytes()
    found = klc.predict(bright(), cells / "images/0.png", task=task)
    with pytest.raises(ValueError, match=f"{part} exists, and is no result"):
        found.write(cells)
    assert (cells / part / "0.png").read_bytes() == before
    found.write(tmp_path / "out")
    found.write(tmp_path / "out")


def test_the_picture_of_a_large_image_keeps_a_thin_line_that_is_not_certified(tmp_path):
    image = np.full((1, 30, 1440, 1), 1.0)
    image[:, :, 300] = 0.5
    model = oracles.model_of((30, 1440, 1), keras.layers.Rescaling(1.0, -0.5))
    klc.predict(model, image, task="segmentation", epsilon=0.1).write(tmp_path)
    is_white = (np.asarray(Image.open(tmp_path / "certified/0.png")) == 255).all(-1)
    assert np.flatnonzero(is_white.any(0)).tolist() == [100]
