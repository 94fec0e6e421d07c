"""Each task through the workflows, on models whose true figures can be worked out by hand."""

import csv
import math

import numpy as np
import pytest
from keras import layers

import keras_lipconv as klc
from keras_lipconv import tasks
from keras_lipconv.graph import freezing
from keras_lipconv.tasks.robustness import Attack
from keras_lipconv.workflows.audit import audit
from tests import oracles
from tests.commands import call, read
from tests.image_files import pixels, save
from tests.oracles import array, model_of

pytestmark = oracles.tensorflow_only


def identity(*shape, activation=None):
    return model_of(shape, layers.Dense(shape[-1], activation, kernel_initializer="identity"))


def rows_of(folder):
    with open(folder / "radii.csv", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_each_task_is_listed_under_its_name():
    assert [task.name for task in tasks.TASKS.values()] == list(tasks.TASKS)


def test_a_multilabel_sample_is_certified_only_if_every_label_is(tmp_path):
    x = np.float32([[3, 0.2], [-1, 2], [1, -1]])
    y = np.array([[1, 1], [0, 1], [1, 1]])
    model = identity(2, activation="sigmoid")
    run = klc.evaluate(model, (x, y), task="multilabel", epsilons=[0.1, 0.5], out=tmp_path)
    assert read(tmp_path / "metrics.json")["test"] == {
        "count": 3,
        "accuracy": 2 / 3,
        "certified_accuracy": {"0.1": 2 / 3, "0.5": 1 / 3},
        "f1": 8 / 9,
        "certified_f1": {"0.1": 8 / 9, "0.5": 6 / 8},
    }
    rows = rows_of(tmp_path)
    assert [row["prediction"] for row in rows] == ["0; 1", "1", "0"]
    assert [float(row["radius"]) for row in rows] == pytest.approx([0.2, 1, 0], abs=1e-3)
    by_label = [float(row["radius of label 0"]) for row in rows]
    assert by_label == pytest.approx([3, 1, 1], abs=1e-3)
    assert "66.7%" in str(run) and "data's own units" in str(run)


def test_a_segmentation_leaves_out_void_pixels_and_shares_one_change_among_the_rest(tmp_path):
    x = np.float32([1, 1, -1, -1, 9]).reshape(1, 1, 5, 1)
    masks = np.array([[[1, 1, 0, 1, 255]]])
    run = klc.evaluate(
        identity(1, 5, 1), (x, masks), task="segmentation", epsilons=[0.5, 1.5], out=tmp_path
    )
    figures = run.metrics["test"]
    assert figures["accuracy"] == 3 / 4
    assert figures["certified_accuracy"] == {"0.5": 3 / 4, "1.5": 1 / 4}  # 1.5 squared pays for 2.
    assert figures["mean_iou"] == pytest.approx((1 / 2 + 2 / 3) / 2)
    assert figures["certified_mean_iou"]["1.5"] == 0
    assert rows_of(tmp_path)[0]["most pixels turned at 1.5"] == "2"
    assert "data:image/png" in (tmp_path / "report.html").read_text()


def test_a_class_numbered_255_is_not_void():
    x = np.zeros((1, 1, 2, 256), "float32")
    x[..., 0] = 1
    run = klc.evaluate(identity(1, 2, 256), (x, [[[0, 255]]]), task="segmentation", epsilons=0.1)
    assert run.metrics["test"]["accuracy"] == 0.5


def test_a_unet_of_the_zoo_gets_folders_and_bytes_as_pixels_from_0_to_1(tmp_path):
    images = pixels(0, (2, 4, 4, 3))
    masks = (images[..., 0] > 127).astype("uint8")
    for index in range(2):
        save(tmp_path / "images" / f"{index}.png", images[index])
        save(tmp_path / "masks" / f"{index}.png", masks[index])
    loaded = klc.data.load_masks(tmp_path / "images", tmp_path / "masks")
    unet = klc.to_inference_model(klc.models.LipUNet(1, width=2))
    right = np.mean(array(unet(images / np.float32(255))).argmax(-1) == masks)
    of_files = klc.evaluate(unet, loaded, task="segmentation")
    of_bytes = klc.evaluate(unet, (images, masks), task="segmentation")
    assert of_files.metrics == of_bytes.metrics and of_files.metrics["test"]["accuracy"] == right
    assert list(of_files.metrics["test"]["certified_accuracy"]) == ["36/255", "72/255", "108/255"]
    assert of_files.evaluation.data.test.name(1) == loaded.files[1]
    with pytest.raises(ValueError, match=r"task=.segmentation"):
        klc.evaluate(unet, loaded, task="classification")
    with pytest.raises(ValueError, match="pixel_max"):
        klc.evaluate(unet, (images.astype("float32"), masks), task="segmentation")


def test_a_regressions_rmse_is_certified_in_the_targets_units(tmp_path):
    model = model_of((1,), layers.Rescaling(10.0))
    x = np.float32([[1], [2]])
    run = klc.evaluate(model, (x, [13, 16]), task="regression", epsilons=[0.1, 0.2], out=tmp_path)
    figures = run.metrics["test"]
    assert figures["rmse"] == pytest.approx(math.sqrt((9 + 16) / 2))
    worst = {"0.1": math.sqrt((16 + 25) / 2), "0.2": math.sqrt((25 + 36) / 2)}
    assert figures["certified_rmse"] == pytest.approx(worst, rel=1e-4)
    assert all(figures["certified_rmse"][name] >= worst[name] for name in worst)
    first = rows_of(tmp_path)[0]
    interval = [float(first["lower at 0.2"]), float(first["upper at 0.2"])]
    assert interval == pytest.approx([8, 12], abs=1e-3)


def test_several_outputs_of_a_regression_move_together(tmp_path):
    x = np.float32([[0, 0], [10, 20]])
    run = klc.evaluate(identity(2), (x, x + 3), task="regression", out=tmp_path)
    assert list(run.evaluation.epsilons) == ["0.5", "1", "1.5"]  # The narrowest deviation is 5.
    first = rows_of(tmp_path)[0]
    assert float(first["rmse"]) == 3
    assert float(first["largest L2 change at 1"]) == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (("images", "masks"), {}, "The data must be a path"),
        ((np.eye(2), np.eye(2)), {"method": "local"}, "only the global method"),
        ((np.ones((3, 2)), np.ones(2)), {}, "a target for each"),
        ((np.array([[1, 1], [1, np.nan]]), np.ones((2, 2))), {}, "Sample 1 of `x`"),
        ((np.eye(2), np.eye(2)), {"pixel_max": 255}, "`pixel_max` must be left out"),
        ((np.eye(2), np.eye(2)), {"input_max": 255}, "`input_max` must be left out"),
        ((np.eye(2), np.eye(2)), {"threshold": 0.5}, "`threshold` must be left out"),
        ((np.eye(2), np.eye(2)), {"epsilon": 1}, "no option `epsilon`"),
    ],
)
def test_what_a_task_of_arrays_cannot_use_is_refused(data, options, message):
    with pytest.raises(ValueError, match=message):
        klc.evaluate(identity(2), data, task="regression", verbose=False, **options)


def test_a_model_of_maps_that_records_no_task_is_asked_for_one(tmp_path, capsys):
    model = tmp_path / "unet.keras"
    identity(8, 8, 1).save(model)
    image = save(tmp_path / "a.png", pixels(0, (8, 8)))
    commands = [
        ("certify", model, "--data", "digits"),
        ("attack", model, "--data", "digits"),
        ("predict", model, image),
        ("export", model, "--radius", "--out", tmp_path / "saved"),
    ]
    for words in commands:
        assert call(*words) == 1
        (line,) = capsys.readouterr().err.splitlines()
        assert "--task segmentation if" in line and "--task regression if" in line
    assert not (tmp_path / "saved").exists()


def test_the_export_command_takes_the_task_of_several_sigmoids(tmp_path, capsys):
    identity(2, activation="sigmoid").save(tmp_path / "model.keras")
    words = ("export", tmp_path / "model.keras", "--radius", "--out", tmp_path / "saved")
    assert call(*words) == 1 and "--task multilabel" in capsys.readouterr().err
    assert call(*words, "--task", "multilabel") == 0
    assert read(tmp_path / "saved/assets.extra/keras_lipconv.json")["task"] == "multilabel"


@pytest.mark.parametrize(
    "job",
    [
        lambda model, data: klc.evaluate(model, {"train": data, "test": (-data[0], data[1])}),
        lambda model, data: klc.evaluate(model, (data[0], data[0]), task="regression"),
        lambda model, data: audit(model, data, Attack(steps=1, restarts=1)),
    ],
)
def test_a_model_is_frozen_once_for_all_splits_radii_and_attacks(job, monkeypatch):
    frozen = []
    start = freezing.Freezer.__init__

    def counted(self, model, *args):
        frozen.append(model)
        start(self, model, *args)

    monkeypatch.setattr(freezing.Freezer, "__init__", counted)
    job(identity(2), (np.float32([[2, 1], [1, 3]]), [0, 1]))
    assert len(frozen) == 1
