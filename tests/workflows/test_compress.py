import csv
import dataclasses
import re
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
from keras import layers

import keras_lipconv as klc
from keras_lipconv.conversion.factoring import Factoring
from keras_lipconv.models.common import input_name
from keras_lipconv.training.data_facts import DataFacts
from keras_lipconv.training.run_folder import RunFolder
from keras_lipconv.utils import timing
from keras_lipconv.workflows import compress_data
from tests import oracles
from tests.commands import call, read
from tests.image_files import save
from tests.oracles import array, normal

X = normal(120, 6, 6, 8).astype("float32")


@pytest.fixture(autouse=True)
def _few_timings(monkeypatch):
    monkeypatch.setattr(timing, "_MOST_ROUNDS", 0)


def compress(*args, **options):
    return klc.compress(*args, **{"epochs": 0, "verbose": False, **options})


def classifier(shape=(6, 6, 8), classes=3):
    parts = [layers.Conv2D(8, 3, padding="same", activation="relu", name=n) for n in "ab"]
    head = [layers.GlobalAveragePooling2D(), layers.Dense(classes, name="head")]
    return keras.Sequential([keras.Input(shape), *parts, *head])


def layers_of(run):
    return {row["name"]: row for row in run.metrics["compressed"]["layers"]}


def relative_error(found, wanted):
    found, wanted = array(found), array(wanted)
    return np.linalg.norm(found - wanted) / np.linalg.norm(wanted - wanted.mean(0))


def test_each_layer_gets_the_form_that_its_kernel_has_and_the_report_is_true():
    model = classifier()
    factors = 0.4 * normal(3, 3, 8, 3)
    model.get_layer("a").kernel.assign(factors @ factors.swapaxes(2, 3))
    split = np.einsum("hnr,wrm->hwnm", normal(3, 8, 2), normal(3, 2, 8, seed=1))
    model.get_layer("b").kernel.assign(0.1 * split)
    before, config = model.get_weights(), model.get_config()
    test = normal(50, 6, 6, 8, seed=2).astype("float32")
    labels = np.arange(50) % 3

    run = compress(model, {"train": X, "test": (test, labels)}, max_weights=0.45)
    found = run.metrics["compressed"]
    assert [row["form"] for row in found["layers"]] == ["PSD", "3x1 then 1x3", "whole"]
    assert "PSD (1)" in str(run) and isinstance(run.model.get_layer("a"), klc.PSDConv2D)
    assert found["weights"] == run.model.count_params() <= 0.45 * model.count_params()
    assert relative_error(run.model(test), model(test)) < 0.02
    assert found["accuracy"] == np.mean(array(run.model(test)).argmax(1) == labels)
    assert run.metrics["original"]["multiplications"] == 2 * 36 * 9 * 64 + 24
    assert model.get_config() == config and all(layer.trainable for layer in model.layers)
    assert all(map(np.array_equal, before, model.get_weights()))
    assert not {*map(id, model.layers)} & {*map(id, run.model.layers)}


def test_an_impossible_budget_is_refused_before_the_data_are_read():
    model = classifier()
    # At rank 1 a convolution has 24 + 24 + 8 weights, and the head 8 + 3 + 3.
    with pytest.raises(ValueError, match=r"smallest budget that can be met is 126, .* 0\.106"):
        compress(model, "no such folder", max_weights=125)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (X, {"max_weights": 1}, "less than the 1,195"),
        (X, {"epochs": -1}, "`epochs`"),
        (X, {"width": 2}, "no option `width`"),
        (X[:5], {}, "too few"),
        (X[..., :3], {}, "input shape"),
        (X * np.nan, {}, "NaN"),
        ((X, np.zeros(7)), {}, "7 labels for 120"),
        ({"train": X, "test": X}, {}, "also a test sample"),
    ],
)
def test_bad_arguments_are_named(data, options, message):
    with pytest.raises(ValueError, match=message):
        compress(classifier(), data, **options)


def test_no_test_sample_is_left_to_fit_or_to_choose_on():
    model = klc.to_inference_model(classifier())
    overlapping = {"train": X, "validation": X[:30], "test": X[:30]}
    for source in (np.concatenate([X, X]), overlapping):
        splits = compress_data.read(source, model, None, {}).data.splits
        contents = [{x.tobytes() for x in split.arrays()[0]} for split in splits.values()]
        assert all(contents) and sum(map(len, contents)) == len(set.union(*contents)) == len(X)


@pytest.mark.parametrize(
    ("labels", "are_classes"),
    [
        (np.arange(120) % 3, True),
        (np.eye(3)[np.arange(120) % 3], True),
        (np.arange(120), False),
        (normal(120, 3), False),
    ],
)
def test_labels_count_only_if_they_are_the_models_classes(labels, are_classes):
    samples = compress_data.read((X, labels), klc.to_inference_model(classifier()), None, {})
    assert samples.has_classes == are_classes
    test = samples.data.test
    rows = [int(test.name(position)) for position in range(len(test))]
    assert not are_classes or test.labels.tolist() == [row % 3 for row in rows]


@pytest.mark.slow
def test_distilling_helps_and_a_killed_run_ends_as_an_unbroken_one(tmp_path, monkeypatch):
    model = keras.Sequential(
        [keras.Input((12,)), layers.Dense(24, "relu"), layers.Dense(24, "relu"), layers.Dense(4)]
    )
    x = normal(2000, 12).astype("float32")
    options = {"epochs": 3}
    unbroken = compress(model, x, **options)
    found = unbroken.metrics["compressed"]
    assert found["output_error"] < found["fitted_output_error"]

    save_checkpoint = RunFolder.save_checkpoint

    def save_and_die(*args):
        save_checkpoint(*args)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(RunFolder, "save_checkpoint", save_and_die)
        compress(model, x, out=tmp_path, **options)
    with pytest.raises(ValueError, match="different `max_weights`"):
        compress(model, x, 0.6, out=tmp_path, **options)
    monkeypatch.delattr(Factoring, "fit")
    resumed = compress(model, x, out=tmp_path, **options)
    assert len(resumed.history) == 3 and read(tmp_path / "metrics.json") == resumed.metrics
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    np.testing.assert_allclose(array(loaded(x)), array(unbroken.model(x)), atol=1e-5)


@pytest.mark.exhaustive
def test_distilling_that_does_harm_is_undone():
    model = classifier()
    run = compress(model, X, epochs=1, learning_rate=1.0)
    assert "undone" in str(run) and not run.metrics["compressed"]["distilled"]
    np.testing.assert_allclose(array(run.model(X)), array(compress(model, X).model(X)), atol=1e-5)


@pytest.mark.exhaustive
def test_a_branch_makes_up_for_the_error_on_its_shortcut():
    """The first layer alone is large enough to cut. The second sees all that it loses."""
    inputs = keras.Input((40,))
    signal = layers.Dense(40, name="large")(inputs)
    branch = layers.BatchNormalization(gamma_initializer=keras.initializers.Constant(3))(
        layers.Dense(40, name="branch")(inputs)
    )
    model = keras.Model(inputs, layers.Add()([signal, branch]))
    x = normal(2000, 40).astype("float32")
    run = compress(model, x, max_weights=0.6)
    assert [row["form"] for row in layers_of(run).values()] == ["two dense", "whole"]
    assert relative_error(run.model(x), model(x)) < 0.02


@pytest.mark.exhaustive
def test_the_budget_goes_to_the_layer_that_moves_the_outputs():
    inputs = keras.Input((32,))
    loud, quiet = (layers.Dense(32, name=name)(inputs) for name in ("loud", "quiet"))
    model = keras.Model(inputs, layers.Concatenate()([loud, 0.1 * quiet]))
    rows = layers_of(compress(model, normal(400, 32), max_weights=0.4))
    assert rows["loud"]["rank"] > 5 * rows["quiet"]["rank"]


@pytest.mark.exhaustive
def test_several_inputs_and_outputs_a_nested_model_and_a_shared_layer(tmp_path):
    image = keras.Input((6, 6, 8), name="image")
    tokens = keras.Input((5,), dtype="int32", name="words")
    shared = layers.Conv2D(8, 3, padding="same", activation=lambda x: x / 2)
    inner = keras.Sequential([layers.RandomFlip(), layers.Conv2D(8, 3), layers.Dropout(0.5)])
    maps = inner(shared(shared(image)))
    words = layers.Flatten()(layers.Embedding(9, 4)(tokens))
    joined = layers.Concatenate()([layers.Flatten()(maps), words])
    outputs = {"map": maps, "class": layers.Dense(5, "softmax")(joined)}
    model = keras.Model({"image": image, "words": tokens}, outputs)
    x = {"image": X, "words": np.arange(600).reshape(120, 5) % 9}
    run = compress(model, (x, {"class": np.zeros(120)}), 0.9, epochs=1, out=tmp_path)
    found = keras.saving.load_model(tmp_path / "model.keras").predict(x, verbose=0)
    wanted = model.predict(x, verbose=0)
    assert run.model.count_params() <= 0.9 * model.count_params()
    assert all(relative_error(found[name], wanted[name]) < 0.5 for name in outputs)
    assert run.metrics["compressed"]["accuracy"] is None


@pytest.mark.exhaustive
def test_an_open_size_a_data_set_and_a_second_compression():
    import tensorflow as tf

    parts = [layers.Conv2D(16, 3, padding="same", activation="relu"), layers.Conv2D(2, 3)]
    model = keras.Sequential([keras.Input((None, None, 8)), *parts])
    dataset = tf.data.Dataset.from_tensor_slices((X, np.zeros((120, 4, 4)))).batch(16)
    with pytest.raises(ValueError, match="never ends"):
        compress(model, dataset.repeat())
    twice = compress(compress(model, dataset, 0.7).model, dataset, 0.7).model
    assert twice.count_params() <= 0.49 * model.count_params()
    assert twice(normal(1, 9, 7, 8)).shape == (1, 7, 5, 2)


@pytest.mark.exhaustive
def test_loaded_masks_and_a_model_of_bytes():
    images = np.random.default_rng(0).integers(256, size=(60, 8, 8, 3), dtype="uint8")
    data = klc.data.load((images, images[..., 0] // 128), task="segmentation")
    parts = [layers.Rescaling(1 / 255), layers.Conv2D(16, 3, padding="same", activation="relu")]
    parts.append(layers.Conv2D(2, 3, padding="same", activation="softmax"))
    model = keras.Sequential([keras.Input((8, 8, 3), dtype="uint8"), *parts])
    run = compress(model, data, max_weights=0.8, epochs=1)
    assert run.metrics["compressed"]["accuracy"] is None and len(run.history) == 1
    assert relative_error(run.model(images), model(images)) < 0.5


@pytest.mark.exhaustive
def test_a_keras_application():
    base = keras.applications.MobileNetV2((32, 32, 3), 0.35, include_top=False, weights=None)
    x = normal(48, 32, 32, 3).astype("float32")
    for layer in base.layers:
        if isinstance(layer, layers.BatchNormalization):
            layer.momentum = 0.0
    base(x, training=True)  # Without real statistics its outputs vanish.
    base.trainable = False
    model = keras.Sequential([keras.Input((32, 32, 3)), base, layers.Flatten(), layers.Dense(3)])
    run = compress(model, x, max_weights=0.7)
    assert run.model.count_params() <= 0.7 * model.count_params()
    assert not base.trainable and np.isfinite(array(run.model(x))).all()


@pytest.mark.exhaustive
def test_a_model_from_train_keeps_its_bound_its_classes_and_its_test_split():
    trained = klc.train("widelipnet-3", "digits", width=4, epochs=2, verbose=False)
    run = compress(trained.model, "digits", max_weights=0.7)
    assert run.metrics["original"]["accuracy"] == trained.metrics["test"]["accuracy"]
    certified = klc.evaluate(run.model, "digits", verbose=False).metrics["test"]
    assert certified["count"] == 359
    assert certified["accuracy"] == run.metrics["compressed"]["accuracy"]


@oracles.tensorflow_only
@pytest.mark.exhaustive
def test_the_command_compares_on_unlabelled_files_and_the_result_exports(tmp_path, capsys):
    random = np.random.default_rng(0)
    for index in range(60):
        save(tmp_path / "photos" / f"{index}.png", random.integers(256, size=(6, 6, 3), dtype="u1"))
    parts = [layers.Rescaling(1 / 255), layers.Conv2D(16, 3), layers.ReLU()]
    parts += [layers.Conv2D(16, 3, padding="same"), layers.BatchNormalization()]
    parts += [layers.DepthwiseConv2D(3), layers.Flatten(), layers.Dense(3)]
    model = keras.Sequential([keras.Input((6, 6, 3)), *parts])
    model.save(tmp_path / "cnn.keras")
    out = tmp_path / "run"
    flags = ["--data", tmp_path / "photos", "--epochs", 1, "--compare", "--out", out]
    assert call("compress", tmp_path / "cnn.keras", *flags) == 0

    metrics = read(out / "metrics.json")
    entries = {"compressed": metrics["compressed"], **metrics["rivals"]}
    assert list(entries) == ["compressed", "psd", "low_rank", "separable", "narrower"]
    assert metrics["winner"] == min(entries, key=lambda name: entries[name]["output_error"])
    assert re.search(f"The {metrics['winner']} model won", capsys.readouterr().out)
    pixels = klc.data.prepare(model, tmp_path / "photos") * 255
    kinds = {"psd": "PSDConv2D", "low_rank": "LowRankConv2D", "separable": "SeparableConv2D"}
    for name in metrics["rivals"]:
        rival = keras.saving.load_model(out / "trials" / name / "model.keras")
        assert rival.count_params() == entries[name]["weights"] <= model.count_params() / 2
        assert kinds.get(name, "Conv2D") in [type(layer).__name__ for layer in rival.layers]
        assert relative_error(rival(pixels), model(pixels)) < 1
    assert "The error of each form" in (out / "report.html").read_text()
    with open(out / "samples.csv") as file:
        names = [row["sample"] for row in csv.DictReader(file)]
    assert len(names) == metrics["test"]["count"] == 12 and Path(names[0]).is_file()

    small = keras.saving.load_model(out / "model.keras")
    for suffix in (".onnx", ".tflite"):
        paths = [Path(tmp_path, name + suffix) for name in ("large", "small")]
        klc.export_model(model, paths[0])
        klc.export_model(small, paths[1])
        assert paths[1].stat().st_size < paths[0].stat().st_size
    assert call("compress", tmp_path / "cnn.keras", *flags) == 1


def as_if_trained_on(data):
    inputs = keras.Input(data.image_shape, name=input_name(data.image_shape))
    model = keras.Model(inputs, layers.Dense(2)(layers.Flatten()(inputs)))
    return DataFacts.of(data).label(model, "classification", None)


@pytest.mark.parametrize("kind", ["resized files", "split", "table"])
def test_a_models_own_test_samples_are_known_again_without_their_labels(tmp_path, kind):
    if kind == "table":
        source = pd.DataFrame({"size": normal(40), "kind": list("abcde") * 8})
        data = klc.data.load((source, np.arange(40) % 2))
    else:
        images = np.random.default_rng(0).integers(256, size=(40, 12, 12, 3), dtype="uint8")
        source = [tmp_path / f"{index % 2}/{index}.png" for index in range(40)]
        for path, image in zip(source, images, strict=True):
            save(path, image)
        data = klc.data.load(tmp_path, image_size=6)
    if kind == "split":  # Both splits share one store.
        rows = np.arange(40)
        source = dataclasses.replace(data.test, _rows=rows, labels=rows % 2)
    found = compress_data.read(source, as_if_trained_on(data), None, {}).data
    tests = [np.sort(each.test.arrays()[0], axis=0) for each in (found, data)]
    np.testing.assert_allclose(*tests, atol=1e-6)
    assert len(found.train) + len(found.validation) == len(data.train)
