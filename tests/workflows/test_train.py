import json
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import keras_lipconv as klc
from keras_lipconv.certification import NoBoundError
from keras_lipconv.data import loading, splitting
from keras_lipconv.graph import agreement
from tests import oracles
from tests.commands import call, read, stored_command, weights
from tests.image_files import class_folders
from tests.oracles import array

pytestmark = [oracles.tensorflow_only, pytest.mark.usefixtures("blank_plots")]
STORED = Path(__file__).parent.parent / "stored"
TINY = {"width": 4, "epochs": 1, "verbose": False}


def tutorial(classes=10, activation="softmax"):
    """A model as the Keras tutorials write it: for bytes without a channel axis."""
    parts = [layers.Rescaling(1 / 255), layers.Flatten(), layers.Dense(16, "relu")]
    return keras.Sequential([keras.Input((8, 8)), *parts, layers.Dense(classes, activation)])


def test_the_two_lines_of_the_manual(digits, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x, y = digits
    run = klc.train("widelipnet-3", (x, y), width=2, k=2, epochs=2)
    expected = klc.certify(run.model, x[:5, ..., None] / 255).radii
    np.testing.assert_array_equal(klc.predict(run.model, x[:5]).radii, expected)
    assert expected.min() > 0 and len(run.history) == 2 and not list(tmp_path.iterdir())


def test_a_call_leaves_the_folder_of_the_command(digits, tmp_path):
    np.savez(tmp_path / "d.npz", x=digits[0], y=digits[1])
    words = ["--model", "mlp-3", "--width", 4, "--epochs", 1, "--recipe", "certified"]
    words += ["--data", tmp_path / "d.npz", "--train-radius", 0.1]
    assert call("train", *words, "--out", tmp_path / "a") == 0
    options = {"recipe": "certified", "train_radius": 0.1, **TINY}
    run = klc.train("mlp-3", digits, out=tmp_path / "b", **options)
    assert run.metrics == read(tmp_path / "a/metrics.json") == read(tmp_path / "b/metrics.json")
    assert len({frozenset(p.name for p in (tmp_path / n).iterdir()) for n in "ab"}) == 1
    assert klc.train("mlp-3", digits, **options).metrics == run.metrics
    with pytest.raises(ValueError, match="finished results"):
        klc.train("mlp-3", digits, out=tmp_path / "b", **options)


def test_every_form_of_data_gives_the_same_images(digits):
    x, y = digits
    pairs = tf.data.Dataset.from_tensor_slices((x, y))
    forms = [(x, np.eye(10)[y]), (x[..., None] / np.float32(255), y[:, None]), (list(x), list(y))]
    expected = klc.data.load((x, y))
    for form in forms:
        np.testing.assert_equal(klc.data.load(form).test.arrays(), expected.test.arrays())
    first, *others = (
        klc.data.load(d) for d in (pairs, pairs.shuffle(400).batch(32), pairs.batch(8))
    )
    assert {data.fingerprint for data in others} == {first.fingerprint}
    found = {
        (i.tobytes(), n) for s in first.splits.values() for i, n in zip(*s.arrays(), strict=True)
    }
    assert found == {((i / np.float32(255)).tobytes(), n) for i, n in zip(x, y, strict=True)}
    for form in (((x, y), (x[:9], y[:9])), {"training": pairs, "test": pairs.take(9)}):
        assert [len(split) for split in klc.data.load(form).splits.values()] == [391, 9]


def test_a_keras_directory_keeps_its_class_names(tmp_path):
    pairs = keras.utils.image_dataset_from_directory(class_folders(tmp_path), image_size=(6, 6))
    assert klc.data.load(pairs).class_names == tuple(pairs.class_names)


@pytest.mark.parametrize(
    "loss", [None, "categorical_crossentropy", "sparse_categorical_crossentropy"]
)
def test_an_own_model_learns_in_place_on_the_arrays_as_they_are(digits, tmp_path, loss):
    (x, y), model = digits, tutorial()
    if loss:
        model.compile(keras.optimizers.RMSprop(0.02, use_ema=True, ema_momentum=0.5), loss)
    options = {"epochs": 12, "batch_size": 32, "verbose": False, "out": tmp_path}
    run = klc.train(model, digits, **options, **({} if loss else {"learning_rate": 0.03}))
    assert np.mean(array(model(x)).argmax(1) == y) > 0.8
    assert type(run.model.optimizer).__name__ == ("RMSprop" if loss else "Adam")
    stored = keras.saving.load_model(tmp_path / "model.keras")
    np.testing.assert_allclose(array(stored(x[..., None] / 255)), array(model(x)), atol=1e-5)
    in_bytes = klc.certify(model, x, y).radii
    assert klc.evaluate(model, digits).metrics["test"]["mean_radius"] == pytest.approx(
        in_bytes.mean() / 255, rel=1e-3
    )


@pytest.mark.parametrize("activation", [None, "sigmoid"])
def test_a_subclass_with_one_output(digits, activation):
    class Net(keras.Model):
        def __init__(self):
            super().__init__()
            self.last = layers.Dense(1, activation)

        def call(self, x):
            return self.last(keras.ops.reshape(x / 255, (-1, 64)))

    x, y = digits
    data = x[y < 2], np.array(["nought", "one"])[y[y < 2]]
    run = klc.train(Net(), data, epochs=20, learning_rate=0.1, verbose=False)
    assert run.metrics["test"]["accuracy"] == run.history[-1]["accuracy"] == 1
    assert klc.predict(run.model, data[0]).names == data[1].tolist()


def test_an_interrupted_own_model_resumes_and_another_is_refused(digits, tmp_path, monkeypatch):
    def start(make, out):
        keras.utils.set_random_seed(1)
        return klc.train(make(), digits, epochs=3, augment="crop_flip", out=tmp_path / out)

    def interrupt(self, epoch, logs=None):
        if epoch == 1:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("keras_lipconv.training.display._Progress.on_epoch_end", interrupt)
        start(tutorial, "broken")
    with pytest.raises(ValueError, match="different `architecture`"):
        start(lambda: tutorial(activation=None), "broken")
    start(tutorial, "broken"), start(tutorial, "whole")
    np.testing.assert_equal(weights(tmp_path / "broken"), weights(tmp_path / "whole"))


@pytest.mark.parametrize("frozen", [True, False])
@pytest.mark.slow
@pytest.mark.sampled(1, cover=[])
def test_fine_tuning_from_a_stored_model(trained, digits, tmp_path, frozen):
    x, y = digits
    np.savez(tmp_path / "d.npz", x=x, y=np.array(["even", "odd"])[y % 2])
    words = ["--data", tmp_path / "d.npz", "--epochs", 2, "--out", tmp_path / "new"]
    start = trained.folder / "model.keras"
    assert call("train", "--model", start, *words, *["--freeze-body"] * frozen) == 0
    assert read(tmp_path / "new/metrics.json")["class_names"] == ["even", "odd"]
    (*old, _, _), (*new, head, _) = weights(trained.folder), weights(tmp_path / "new")
    moved = max(np.abs(a - b).max() for a, b in zip(old, new, strict=True))
    assert head.shape == (32, 2) and (moved == 0 if frozen else 0 < moved < 0.05)


def test_a_new_head_leaves_its_source_alone():
    model = keras.Sequential([keras.Input((8, 8)), tutorial()])
    copy = klc.models.with_new_head(model, 3, freeze_body=True)
    assert not {id(w) for w in copy.weights} & {id(w) for w in model.weights}
    assert (len(copy.trainable_weights), len(model.trainable_weights)) == (2, 4)
    np.testing.assert_equal(copy.get_weights()[:2], model.get_weights()[:2])


def test_mistakes_are_named_before_any_training(trained, digits, monkeypatch):
    monkeypatch.setattr(keras.Model, "fit", None)
    unbounded = keras.Sequential([tutorial(), layers.LayerNormalization()])
    stored, endless = trained.folder / "model.keras", tf.data.Dataset.from_tensors(digits).repeat()
    for model, data, options, message in [
        ("mlp-3", digits, {"offset": 0.1}, "no option `offset`"),
        ("mlp-3", digits, {"epoch": 1}, "Did you mean `epochs`"),
        ("mlp-3", digits, {"freeze_body": True}, "a model to start from"),
        ("mlp-3", digits[0], {}, r"must be a path, \(x, y\)"),
        ("mlp-3", (digits[0], digits[1][1:]), {}, "one label per image"),
        ("mlp-3", endless, {}, "never ends"),
        (tutorial(7), digits, {}, "new_head=True"),
        (tutorial(), digits, {"width": 4}, "`width` must be left out"),
        (stored, digits, {"out": trained.folder, "overwrite": True}, "would be lost"),
        (tutorial, digits, {}, "must be a keras.Model"),
    ]:
        with pytest.raises(ValueError, match=message):
            klc.train(model, data, **options)
    with pytest.raises(NoBoundError, match="LayerNormalization"):
        klc.train(unbounded, digits)


@pytest.mark.parametrize("own", [False, True])
def test_a_model_is_frozen_to_be_certified_and_an_own_one_once_before(digits, monkeypatch, own):
    frozen = []
    require_agreement = agreement.require_agreement

    def count(model, *arguments):
        frozen.append(model)
        require_agreement(model, *arguments)

    monkeypatch.setattr(agreement, "require_agreement", count)
    if own:
        klc.train(tutorial(), digits, epochs=1, verbose=False)
    else:
        klc.train("mlp-3", digits, **TINY)
    assert len(frozen) == 1 + own


def test_a_recipe_for_ones_own_fit(digits):
    model = tutorial()
    used = klc.compile_with_recipe(model, "certified_muon", epochs=5, samples=400, train_radius=0.5)
    history = model.fit(*digits, epochs=5, batch_size=used.batch_size, verbose=0).history
    assert model.loss.loss.offset == pytest.approx(0.5 * 2**0.5)
    assert float(model.optimizer.learning_rate) == pytest.approx(0.01 * used.learning_rate)
    assert history["loss"][-1] < history["loss"][0]


@pytest.mark.slow
def test_a_killed_run_of_the_first_release_ends_as_it_would_have(tmp_path, monkeypatch):
    shutil.copytree(STORED / "killed_run", tmp_path / "killed_run")
    monkeypatch.chdir(tmp_path)
    assert call(*stored_command(STORED / "killed_run")) == 0
    expected = read(STORED / "killed_run_unbroken.json")["epochs"]
    found = read(tmp_path / "killed_run/history.json")["epochs"]
    assert found[0] == expected[0]
    assert [e["loss"] for e in found] == pytest.approx([e["loss"] for e in expected], rel=1e-4)


def test_output_is_a_screenful_and_names_the_model(tmp_path, capsys):
    data = np.random.default_rng(0).random((20, 9, 9)), np.arange(20) % 2
    klc.train(None, data, width=2, k=1, t=1, epochs=84)
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) <= 13 and "Epoch 84/84" in lines[-1]
    assert lines[3].startswith("Training smoothlipnet-3 ")


def test_a_terminal_gets_one_bar_with_the_time_left(digits, capsys, monkeypatch):
    monkeypatch.setattr("keras_lipconv.utils.progress.is_watched", lambda: True)
    klc.train("mlp-3", digits, width=4, epochs=3)
    out = capsys.readouterr().out
    assert out.count("\n") == 6 and "\rTraining" in out and " left" in out


def test_a_runs_model_goes_on_under_a_schedule_of_the_new_length(digits):
    first = klc.train("mlp-3", digits, recipe="certified", **TINY)
    second = klc.train(first.model, digits, epochs=3, verbose=False)
    schedule = second.model.optimizer.get_config()["learning_rate"]["config"]
    assert schedule["warmup_steps"] + schedule["decay_steps"] == 3 * 3


def test_evaluate_takes_the_names_or_the_indices_of_classes(digits):
    x, y = digits
    model = klc.models.with_new_head(klc.models.MLP(3, width=2, input_shape=(8, 8, 1)), "ba")
    by_index, by_name = (
        klc.evaluate(model, (x, n[y % 2])) for n in (np.arange(2), np.array(["b", "a"]))
    )
    assert by_index.metrics == by_name.metrics
    assert by_index.metrics["test"]["accuracy"] == np.mean(
        klc.predict(model, x).predictions == y % 2
    )


def test_flips_do_not_depend_on_a_path_but_a_run_that_guessed_goes_on(digits, tmp_path):
    (folder := tmp_path / "fashion").mkdir()
    for name, values in zip(("images-idx3", "labels-idx1"), digits, strict=True):
        header = bytes([0, 0, 8, values.ndim]) + np.array(values.shape, ">u4").tobytes()
        (folder / f"train-{name}-ubyte").write_bytes(header + values.astype("uint8").tobytes())
    klc.train("mlp-3", splitting.as_drawn(loading.read(folder)), out=tmp_path / "new", **TINY)
    stored = read(tmp_path / "new/config.json")
    assert stored["settings"]["augment"] == "none"
    (tmp_path / "new/metrics.json").unlink()
    del stored["settings"]["split"]
    stored["settings"]["augment"] = "flip"  # As the first runs guessed it from the path.
    (tmp_path / "new/config.json").write_text(json.dumps(stored))
    assert len(klc.train("mlp-3", folder, out=tmp_path / "new", **TINY).history) == 1
