"""Sequences and volumes, from arrays to radii in their own units."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_lipconv as klc
from keras_lipconv.data import loading, splitting
from tests import oracles
from tests.commands import call, read

pytestmark = oracles.tensorflow_only
Y = np.arange(40) % 2
QUICK = {"width": 4, "epochs": 8, "batch_size": 8, "verbose": False}


def signals(*shape):
    pattern = oracles.normal(*shape, seed=1)
    return 500 * (oracles.normal(40, *shape) + np.multiply.outer(2 * Y - 1, pattern)).astype("f")


@pytest.mark.parametrize(
    ("shape", "options", "expected"),
    [
        ((30,), {}, (30, 1)),
        ((30, 3), {}, (30, 3)),
        ((3, 30), {"dims": 1, "data_format": "channels_first"}, (30, 3)),
        ((4, 5, 6, 2), {}, (4, 5, 6, 2)),
        ((4, 5, 6), {"dims": 3}, (4, 5, 6, 1)),
    ],
)
def test_values_load_as_they_are(tmp_path, shape, options, expected):
    x = signals(*shape)
    np.savez(tmp_path / "a.npz", x_train=x, y_train=Y, x_test=x, y_test=Y)
    found = klc.data.load(tmp_path / "a.npz", keep_copies=True, **options).test.arrays()[0]
    x = np.moveaxis(x, 1, -1) if "data_format" in options else x
    np.testing.assert_array_equal(found, x.reshape(40, *expected))


@pytest.mark.parametrize("batched", [False, True])
def test_a_data_set_of_sequences(batched):
    source = tf.data.Dataset.from_tensor_slices((signals(30, 1), Y))
    data = klc.data.load(source.batch(8) if batched else source, dims=1)
    assert (data.image_shape, len(data.train) + len(data.test)) == ((30, 1), 40)


def test_radii_are_in_the_users_units():
    x = signals(30)
    # Drawn by position, since a split by content would differ between the two scales.
    sets = (splitting.as_drawn(loading.read((v, Y), dims=1)) for v in (x, x / 1024))
    large, small = (klc.train("lipsignalnet-2", data, **QUICK) for data in sets)
    radii = klc.predict(large.model, x).radii
    np.testing.assert_allclose(radii, 1024 * klc.predict(small.model, x / 1024).radii, rtol=0.01)
    assert large.metrics["test"]["accuracy"] == 1 and np.median(radii) > 100
    assert not klc.attacks.audit(large.model, x[..., None], radii).broken.size


def test_your_own_model_of_sequences():
    model = oracles.model_of((30, 2), keras.layers.Conv1D(2, 30), keras.layers.Flatten())
    run = klc.train(model, (signals(30, 2), Y), epochs=1, verbose=False)
    x = signals(30, 2)
    np.testing.assert_allclose(klc.predict(run.model, x).radii, klc.certify(model, x).radii)


def test_what_is_made_for_images_says_so():
    with pytest.raises(ValueError, match='`model="lipsignalnet"`'):
        klc.train("widelipnet", (signals(30), Y))
    with pytest.raises(ValueError, match="`dims=1`"):
        klc.data.load((np.abs(signals(30)), Y))


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(30,), (4, 5, 6)])
@pytest.mark.sampled(1, cover=[])
def test_every_command_takes_them(tmp_path, shape, capsys):
    np.savez(tmp_path / "a.npz", x=signals(*shape), y=Y)
    np.save(tmp_path / "one.npy", signals(*shape)[0])
    data, model = ["--data", tmp_path / "a.npz"], tmp_path / "run/model.keras"
    words = [*data, "--model", "lipsignalnet-2", "--width", 2, "--epochs", 2]
    assert call("train", *words, "--out", tmp_path / "run") == 0
    noun = "sequence" if len(shape) == 1 else "volume"
    assert f"{noun.capitalize()}s count as certified" in (tmp_path / "run/report.html").read_text()
    assert call("certify", model, *data, "--out", tmp_path / "again") == 0
    assert read(tmp_path / "again/metrics.json") == read(tmp_path / "run/metrics.json")
    assert call("attack", model, *data, "--steps", 2, "--out", tmp_path / "attack") == 0
    assert call("predict", model, tmp_path / "one.npy") == 0
    assert call("export", model, "--radius", "--out", tmp_path / "saved") == 0
    if len(shape) == 1:
        assert call("tune", *words, "--trials", 1, "--out", tmp_path / "search") == 0
        assert call("data", tmp_path / "a.npz", "--sheet", tmp_path / "sheet.png") == 0
    assert "[0, 1]" not in capsys.readouterr().out
