import csv
import gc
import weakref

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import keras_lipconv as klc
from keras_lipconv.certification.methods import GlobalMethod
from tests import oracles
from tests.commands import call
from tests.oracles import array, model_of, normal

pytestmark = oracles.tensorflow_only


@pytest.fixture
def photos(tmp_path):
    """Class folders of JPEG files of several sizes."""
    random = np.random.default_rng(0)
    for index in range(10):
        (folder := tmp_path / "photos" / ("=cat", "dog")[index % 2]).mkdir(
            parents=True, exist_ok=True
        )
        pixels = random.integers(256, size=(20 + index, 31, 3), dtype="uint8")
        Image.fromarray(pixels).save(folder / f"{index}.jpg")
    return tmp_path / "photos"


@pytest.mark.parametrize("channels", [1, 3])
def test_prepare_gives_the_very_tensors_of_training(photos, channels):
    split = klc.data.load(photos, image_size=(6, 8), channels=channels).train
    model = klc.models.MLP(3, width=2, input_shape=(6, 8, channels))
    files = [photos / split.name(index) for index in range(len(split))]
    np.testing.assert_array_equal(klc.data.prepare(model, files), split.arrays()[0])


def test_the_command_repeats_the_radii_of_training(photos, tmp_path, capsys):
    run = klc.train("mlp-3", photos, width=8, epochs=9, image_size=6, out=tmp_path / "run")
    words = "predict", run.folder / "model.keras", photos, "--out", tmp_path / "out.csv"
    assert call(*words) == 0 and "runner-up" in capsys.readouterr().out
    with open(tmp_path / "out.csv") as new, open(run.folder / "radii.csv") as old:
        found, known = {row["input"]: row for row in csv.DictReader(new)}, list(csv.DictReader(old))
    assert len(found) == 10 and any(row["label"] == row["prediction"] for row in known)
    for row in known:
        ours = found[f"{photos}/{row['image'].removeprefix(chr(39))}"]
        assert ours["class"] == row["prediction"]
        assert {ours["class"], ours["runner_up"]} == {"'=cat", "dog"}
        if row["label"] == row["prediction"]:
            assert float(ours["radius"]) == pytest.approx(float(row["radius"]), rel=1e-3)
    (tmp_path / "empty").mkdir()
    (tmp_path / "bad.png").write_text("no image")
    for more, message in [
        (words[2:], "exists"),
        ([tmp_path / "empty"], "no images in"),
        ([tmp_path / "bad.png"], "bad.png"),
        ([tmp_path / "gone"], "no file or folder"),
    ]:
        assert call(*words[:2], *more) == 1 and message in capsys.readouterr().err


def test_every_form_of_input_gives_the_same_answer(trained, digits):
    x, y = digits[0][:6], digits[1][:6]
    unit = x[..., None] / np.float32(255)
    order = np.argsort(-array(trained.model(unit)), 1)
    expected = klc.predict(trained.model, unit)
    np.testing.assert_equal([expected.predictions, expected.runners_up], order[:, :2].T)
    wrongly_labelled = tf.data.Dataset.from_tensor_slices((x, (y + 1) % 10))
    for inputs in (x, x.astype("int64"), x / 255, wrongly_labelled, wrongly_labelled.batch(4)):
        np.testing.assert_allclose(klc.predict(trained.model, inputs).radii, expected.radii, 1e-5)
    assert klc.predict(trained.folder / "model.keras", x[0]).names == expected.names[:1]
    dark = klc.data.prepare(trained.model, np.full((1, 8, 8), 3, "uint8"))
    assert dark.max() == pytest.approx(3 / 255)


def test_a_second_call_computes_no_bound_unless_the_model_changed(monkeypatch):
    made, make = [], GlobalMethod.__init__
    monkeypatch.setattr(GlobalMethod, "__init__", lambda *args: made.append(1) or make(*args))
    scale, dense = keras.layers.Rescaling(1.0), klc.OrthogonalDense(3)
    model, x = model_of((4,), scale, dense), normal(5, 4)
    changes = [
        lambda: None,
        lambda: dense.bias.assign([1.0, 0, 0]),
        lambda: setattr(scale, "scale", 3.0),
        lambda: setattr(dense, "t", 1),
    ]
    for change in changes:
        change()
        expected, before = klc.certify(model, x).radii, len(made)
        for _ in range(2):
            np.testing.assert_array_equal(klc.predict(model, x).radii, expected)
        assert len(made) == before + 1


def test_a_model_with_users_code_is_bounded_anew_and_none_is_kept_alive():
    factor, x = [1.0], np.array([[1.0, 0.0]])
    model = model_of((2,), keras.layers.Lambda(lambda x: x + np.float32([factor[0], 0])))
    first = klc.predict(model, x).radii
    factor[0] = 0.0
    assert klc.predict(model, x).radii == pytest.approx(first / 2, rel=1e-3)
    model = model_of((2,), keras.layers.Dense(2))
    klc.predict(model, x)
    alive = weakref.ref(model)
    del model
    gc.collect()
    assert alive() is None


def test_a_printed_radius_is_rounded_down():
    result = klc.Prediction(np.array([0]), np.array([0.12349]), np.array([1]), ("a\x1b", "b"))
    assert str(result).split()[-3:] == ["a?", "b", "0.1234"]


@pytest.mark.parametrize("kind", [np.array, keras.Variable])
def test_a_changed_constant_of_a_bare_op_is_bounded_anew(kind):
    inputs, x, shift = keras.Input((2,)), np.array([[1.0, 0.0]]), kind(np.float32([1, 0]))
    model = keras.Model(inputs, keras.layers.Identity()(inputs + shift))
    klc.predict(model, x)
    shift.fill(0) if kind is np.array else shift.assign([0.0, 0.0])
    np.testing.assert_array_equal(klc.predict(model, x).radii, klc.certify(model, x).radii)


def test_several_inputs_get_one_radius():
    sources = {name: keras.Input((1,), name=name) for name in ("a", "b")}
    joined = keras.layers.Concatenate()(list(sources.values()))
    logit = keras.layers.Dense(1, kernel_initializer="ones")(joined)
    x = {"a": np.float32([[3], [-1]]), "b": np.float32([[1], [-1]])}
    labelled = tf.data.Dataset.from_tensor_slices((x, [0, 1])).batch(2)
    by_name = keras.Model(sources, logit)
    in_order = keras.Model(list(sources.values()), logit)
    for model, inputs in [(by_name, x), (by_name, labelled), (in_order, list(x.values()))]:
        result = klc.predict(model, inputs)
        assert result.names == ["1", "0"]
        np.testing.assert_allclose(result.radii, np.array([4, 2]) / np.sqrt(2), rtol=1e-3)


def test_several_sigmoids_are_labels_or_classes_as_the_task_says():
    model = model_of((2,), keras.layers.Dense(2, "sigmoid", kernel_initializer="identity"))
    x = np.float32([[3, 0.1], [-1, 2]])
    with pytest.raises(ValueError, match="task"):
        klc.predict(model, x)
    result = klc.predict(model, x, task="multilabel")
    assert result.predictions.tolist() == [[1, 1], [0, 1]] and result.names == ["0; 1", "1"]
    np.testing.assert_allclose(result.radii, [0.1, 1], rtol=1e-3)
    assert "0; 1" in str(result)
    assert klc.predict(model, x, task="classification").names == ["0", "1"]
    assert klc.evaluate(model, (x, [0, 1]), verbose=False).metrics["test"]["accuracy"] == 1
