"""Several labels for each sample, each with a radius of its own."""

import json

import keras
import numpy as np
import pandas as pd
import pytest

import keras_lipconv as klc
from keras_lipconv.certification.methods import lipschitz
from keras_lipconv.tasks.robustness import Attack
from keras_lipconv.workflows.audit import audit
from tests import oracles
from tests.commands import call, read

pytestmark = oracles.tensorflow_only

KERNEL = np.array([[3.0, 0.0, 1.0], [4.0, 0.5, -1.0]])
X = oracles.normal(12, 2)
DISTANCES = np.abs(X @ KERNEL) / np.linalg.norm(KERNEL, axis=0)


def linear():
    model = oracles.model_of((2,), keras.layers.Dense(3, "sigmoid", use_bias=False))
    model.set_weights([KERNEL])
    return model


def test_each_labels_radius_is_its_distance_to_its_own_boundary(tmp_path):
    found = klc.predict(linear(), X, task="multilabel")
    assert (found.label_radii <= DISTANCES).all()
    np.testing.assert_allclose(found.label_radii, DISTANCES, atol=1e-3)
    found.write(tmp_path / "out.csv")
    written = pd.read_csv(tmp_path / "out.csv")["radius of label 2"]
    np.testing.assert_allclose(written, found.label_radii[:, 2])


def test_an_attack_breaks_a_false_radius_of_one_label_alone(monkeypatch):
    def attacked():
        attack = Attack(epsilons={"0.3": 0.3}, steps=5, restarts=2)
        return audit(linear(), (X, X @ KERNEL > 0), attack, task="multilabel", verbose=False)

    found = attacked()
    assert found.certified["0.3"] == found.attacked["0.3"] == np.mean(DISTANCES.min(1) > 0.3)
    assert not found.broken
    true = lipschitz.radii

    def too_large(*arguments):
        radii = true(*arguments)
        return radii._replace(by_label=1.5 * radii.by_label)

    monkeypatch.setattr(lipschitz, "radii", too_large)
    assert len(attacked().broken) == len(X)


@pytest.mark.slow
def test_an_export_gives_each_labels_radius(tmp_path):
    import onnxruntime

    klc.export_model(linear(), tmp_path / "model.onnx", radius=True, task="multilabel")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    about = json.loads(session.get_modelmeta().custom_metadata_map["keras_lipconv.json"])
    (radii,) = session.run(["label_radii"], {session.get_inputs()[0].name: X})
    assert about["threshold"] == 0.5 and (radii <= DISTANCES).all()
    np.testing.assert_allclose(radii, DISTANCES, atol=1e-3)


@pytest.mark.exhaustive
def test_a_table_of_lists_goes_through_every_command(tmp_path, usual_method):
    x = np.random.default_rng(0).normal(size=(300, 2)).round(4)
    frame = pd.DataFrame(x, columns=["east", "north"])
    frame["labels"] = [";".join(np.array(["right", "up"])[row > 0]) for row in x]
    frame.to_csv(tmp_path / "points.csv", index=False)
    data = ("--data", tmp_path / "points.csv")
    model = tmp_path / "run/model.keras"
    small = ("--width", 8, "--epochs", 30, "--learning-rate", 0.03, "--validation", 0.1)
    assert call("train", *data, *small, "--out", model.parent) == 0
    test = read(model.parent / "metrics.json")["test"]
    assert test["accuracy"] > 0.85 and "local" in test
    assert call("attack", model, *data, "--steps", 5) == 0
    assert klc.predict(model, np.array([[2.0, -2.0]])).names == ["right"]
    assert call("export", model, "--out", tmp_path / "saved") == 0
    about = read(tmp_path / "saved/assets.extra/keras_lipconv.json")
    assert (about["task"], about["class_names"]) == ("multilabel", ["right", "up"])
