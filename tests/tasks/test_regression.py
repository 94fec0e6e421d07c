"""Regression from a table or from pairs of images to a deployed model."""

import json

import keras
import numpy as np
import pandas as pd
import pytest

import keras_lipconv as klc
from keras_lipconv.tasks.robustness import Attack
from keras_lipconv.training import run_folder
from keras_lipconv.workflows.audit import audit
from tests import oracles
from tests.commands import call, read, weights
from tests.image_files import pixels, save

pytestmark = oracles.tensorflow_only

RANDOM = np.random.default_rng(0)
HOUSES = pd.DataFrame(
    {
        "area": RANDOM.uniform(30, 200, 200).round(1),
        "age": RANDOM.integers(0, 80, 200),
        "town": RANDOM.choice(["Aix", "Bonn"], 200),
    }
)
HOUSES["price"] = 1e6 + 3000 * HOUSES.area - 900 * HOUSES.age + 5e4 * (HOUSES.town == "Aix")
SMALL = {"label_column": "price", "width": 8, "batch_size": 16, "verbose": False}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("houses")
    HOUSES.to_csv(folder / "houses.csv", index=False)
    options = {"epochs": 15, "learning_rate": 0.03, **SMALL}
    return klc.train("lipmlp-1", folder / "houses.csv", out=folder / "run", **options)


@pytest.mark.slow
def test_a_table_is_learnt_in_the_targets_units(run):
    test = run.metrics["test"]
    assert test["rmse"] < 0.3 * HOUSES.price.std() and test["r2"] > 0.9
    rows = pd.read_csv(run.folder / "radii.csv").query("split == 'test'")
    assert np.sqrt(np.mean((rows.output - rows.target) ** 2)) == pytest.approx(test["rmse"])
    worst = np.maximum(rows["upper at 0.1"] - rows.target, rows.target - rows["lower at 0.1"])
    assert np.sqrt(np.mean(worst**2)) == pytest.approx(test["certified_rmse"]["0.1"])


@pytest.mark.slow
def test_no_change_of_a_column_within_its_radius_leaves_the_interval(run, tmp_path):
    HOUSES[["town", "age", "area"]].to_csv(tmp_path / "new.csv", index=False)
    words = (run.folder / "model.keras", tmp_path / "new.csv", "--out", tmp_path / "out.csv")
    assert call("predict", *words, "--epsilon", 0.2) == 0
    found = pd.read_csv(tmp_path / "out.csv")
    moved = [HOUSES.assign(area=HOUSES.area + sign * found["radius of area"]) for sign in (-1, 1)]
    low, high = klc.predict(run.model, pd.concat(moved)).values.reshape(2, -1)
    assert (found["price lower"] <= low).all() and (high <= found["price upper"]).all()
    assert np.median((high - low) / (found["price upper"] - found["price lower"])) > 0.5


@pytest.mark.slow
def test_a_stored_model_knows_its_task_and_its_test_rows(run):
    path = run.folder / "model.keras"
    again = klc.evaluate(path, run.folder.parent / "houses.csv", verbose=False)
    assert again.metrics["test"] == run.metrics["test"]
    with pytest.raises(ValueError, match="trained for regression"):
        klc.certify(run.model, np.zeros((1, 4)))


@pytest.mark.slow
def test_an_export_gives_values_and_half_widths(run, tmp_path):
    import onnxruntime

    klc.export_model(run.model, tmp_path / "model.onnx", radius=True)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    about = json.loads(session.get_modelmeta().custom_metadata_map["keras_lipconv.json"])
    assert (about["task"], about["class_names"], about["epsilon"]) == ("regression", ["price"], 0.1)
    x = klc.data.prepare(run.model, HOUSES[:5])
    values, half_widths = session.run(about["outputs"], {session.get_inputs()[0].name: x})
    expected = klc.predict(run.model, HOUSES[:5])
    np.testing.assert_allclose(values, expected.values, 1e-6)
    ratios = half_widths / (expected.upper - expected.values)
    assert (ratios >= 1).all() and (ratios < 1.01).all()


def test_an_attack_reaches_the_limit_of_a_linear_model_and_breaks_a_false_one(false_bounds):
    model = oracles.model_of((2,), keras.layers.Dense(1, use_bias=False))
    model.set_weights([np.array([[3.0], [4.0]])])
    data = (np.zeros((3, 2), "float32"), np.array([1.0, -1.0, 1.0]))
    attack = Attack(epsilons={"0.2": 0.2}, steps=3)
    found = audit(model, data, attack, task="regression", verbose=False)
    assert found.attacked["0.2"] == pytest.approx(2, 1e-4) and not found.broken
    assert found.attacked["0.2"] <= found.certified["0.2"] < 2.001
    assert found.as_json()["rmse"] == 1 and "clean RMSE" in str(found)
    false_bounds()
    assert len(audit(model, data, attack, task="regression", verbose=False).broken) == 3


def test_the_interval_of_an_image_holds_at_the_files_own_size(tmp_path):
    model = oracles.model_of((4, 4, 1), keras.layers.Rescaling(2.0))
    image = pixels(0, (10, 7)) // 2
    save(tmp_path / "0.png", image)
    save(tmp_path / "1.png", image + 3)
    epsilon = 3 * np.sqrt(image.size) / 255
    found = klc.predict(model, tmp_path, task="regression", epsilon=epsilon)
    moves = np.abs(found.image(1) - found.image(0))
    assert moves.shape == (10, 7, 1) and moves.max() <= found.half_widths[0]
    assert 0.3 * found.reach[0] < np.linalg.norm(moves) <= found.reach[0]
    found.write(tmp_path / "out")
    np.testing.assert_array_equal(np.load(tmp_path / "out/values/1.npy"), found.image(1))


@pytest.mark.exhaustive
def test_an_interrupted_run_resumes_to_the_same_weights(tmp_path, monkeypatch, blank_plots):
    options = {"epochs": 3, "validation": 0.2, **SMALL}

    def train(name):
        return klc.train("lipmlp-1", HOUSES, out=tmp_path / name, **options)

    save_checkpoint = run_folder.RunFolder.save_checkpoint

    def interrupt(*arguments):
        save_checkpoint(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(run_folder.RunFolder, "save_checkpoint", interrupt)
        train("broken")
    resumed, unbroken = train("broken"), train("unbroken")
    assert resumed.history == unbroken.history and "val_certified_r2" in resumed.history[0]
    for own, expected in zip(weights(resumed.folder), weights(unbroken.folder), strict=True):
        np.testing.assert_array_equal(own, expected)


@pytest.mark.exhaustive
def test_a_search_ranks_its_trials_by_certified_r_squared(tmp_path):
    rates = [1e-5, 0.03]
    run = klc.tune(None, HOUSES, out=tmp_path, trials=2, tuner="grid", learning_rate=rates, **SMALL)
    best, other = run.trials
    assert best.values["learning_rate"] == 0.03 and best.score > other.score
    assert "val_certified_r2" in (tmp_path / "leaderboard.csv").read_text()


@pytest.mark.exhaustive
def test_a_classifiers_body_learns_numbers_and_can_go_on(tmp_path):
    x = RANDOM.random((40, 8, 8, 1), "float32")
    data = (x, 500 + 100 * x.mean((1, 2, 3)))
    body = klc.train("widelipnet-3", (x, np.arange(40) % 2), width=2, epochs=1, verbose=False).model
    first = klc.train(body, data, epochs=1, out=tmp_path, verbose=False)
    second = klc.train(tmp_path / "model.keras", data, epochs=1, verbose=False)
    assert max(first.metrics["test"]["rmse"], second.metrics["test"]["rmse"]) < 20


@pytest.mark.exhaustive
def test_pairs_of_images_go_through_every_command(tmp_path):
    for index in range(10):
        image = pixels(index, (8, 8 + index % 2, 3))
        save(tmp_path / "data/noisy" / f"{index}.png", image)
        save(tmp_path / "data/clean" / f"{index}.png", image[..., 0])
    data = ("--data", tmp_path / "data")
    model = tmp_path / "run/model.keras"
    small = ("--model", "lipunet-1", "--width", 4, "--epochs", 1)
    assert call("train", *data, "--task", "regression", *small, "--out", model.parent) == 0
    assert call("attack", model, *data, "--steps", 3, "--out", tmp_path) == 0
    found = read(tmp_path / "attack.json")
    assert found["rmse"] < found["attacked"]["36/255"] <= found["certified"]["36/255"]
    assert call("predict", model, tmp_path / "data/noisy", "--out", tmp_path / "out") == 0
    assert np.load(tmp_path / "out/values/1.npy").shape == (8, 9, 1)
    assert call("export", model, "--radius", "--out", tmp_path / "model.tflite") == 0


def test_the_printed_radius_is_one_that_the_printed_interval_withstands():
    model = oracles.model_of((1,), keras.layers.Rescaling(1000.0))
    found = klc.predict(model, np.zeros((1, 1)), task="regression", epsilon=36 / 255)
    assert "by up to 0.1411 in the L2 norm" in found.guarantee()
    assert 141.1 < float(found.table().rows[0][-1]) < 141.2
    found = klc.predict(model, np.zeros((1, 1)), task="regression", epsilon=0.3, norm="linf")
    assert "by up to 0.3 in the L-infinity norm" in found.guarantee()
