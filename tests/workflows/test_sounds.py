"""From a folder of sound files to radii that hold for those files."""

import json

import keras
import numpy as np
import pytest
import soundfile
from scipy import signal

import keras_lipconv as klc
from keras_lipconv.models import pixels
from tests import oracles
from tests.commands import call, read
from tests.sound_files import save, sound_folders, tone

pytestmark = oracles.tensorflow_only
TINY = ["--model", "lipsoundnet-1", "--width", 4, "--k", 1, "--method", "global"]


def listener(rate=2000):
    """Return a model whose class says whether the sum of 100 samples is above 0."""
    dense = keras.layers.Dense(2, use_bias=False)
    model = oracles.model_of((100, 1), keras.layers.Flatten(), dense)
    dense.set_weights([np.tile(np.float32([-0.1, 0.1]), (100, 1))])
    return pixels.labelled(pixels.on_pixels(model, (100, 1)), ["down", "up"], sample_rate=rate)


@pytest.mark.parametrize(("rate", "channels"), [(2000, 1), (500, 1), (500, 2)])
def test_a_radius_holds_for_the_files_own_samples_and_is_nearly_reached(tmp_path, rate, channels):
    model = listener()
    samples = np.full((rate // 20, channels), 0.25)
    path = save(tmp_path / "a.wav", samples, rate, subtype="DOUBLE")
    (radius,) = klc.predict(model, path).radii
    for share, answer in ((0.9999, "up"), (1.05, "down")):
        changed = samples - share * radius / np.sqrt(samples.size)
        assert klc.predict(model, save(path, changed, rate, subtype="DOUBLE")).names == [answer]


def test_each_way_to_give_sounds_has_the_same_radii_and_takes_no_box(tmp_path):
    model = listener()
    for index in range(4):
        level = (index - 1.5) / 4
        save(tmp_path / ("up" if level > 0 else "down") / f"{index}.wav", [level] * 25, 500)
    data = klc.data.load_for_model(tmp_path, model)
    radii = klc.predict(model, tmp_path).radii
    np.testing.assert_allclose(klc.predict(model, data.test).radii, radii, rtol=1e-5)
    np.testing.assert_array_equal(klc.data.prepare(model, tmp_path), data.test.arrays()[0])
    run = klc.evaluate(model, tmp_path, verbose=False)
    np.testing.assert_allclose(run.evaluation.test.radii, radii, rtol=1e-5)
    for job in (klc.predict, klc.evaluate):
        with pytest.raises(ValueError, match="take no `box`"):
            job(model, tmp_path, method="local", box=(-1, 1))
    with pytest.raises(ValueError, match="hears 2,000 Hz"):
        klc.evaluate(model, tmp_path, sample_rate=500)
    with pytest.raises(ValueError, match="hears 4,000 Hz"):
        klc.evaluate(listener(4000), data)


def test_predict_warns_of_a_sound_that_it_does_not_hear_whole(tmp_path):
    with pytest.warns(UserWarning, match="only the first 0.05 s"):
        klc.predict(listener(), save(tmp_path / "long.wav", tone(300, seconds=1)))


def test_a_model_of_series_predicts_a_file_of_the_ucr_archive(tmp_path):
    rows = np.c_[[1, 2, 1], np.outer([0.5, -0.25, 0.125], np.ones(100))]
    np.savetxt(tmp_path / "Levels_TEST.tsv", rows, "%g", "\t")
    found = klc.predict(listener(rate=None), tmp_path / "Levels_TEST.tsv")
    np.testing.assert_allclose(found.radii, [5, 2.5, 1.25], rtol=1e-3)
    assert found.names == ["up", "down", "up"]


@pytest.mark.exhaustive
def test_an_export_says_how_to_prepare_a_file_and_then_gives_its_radius(tmp_path):
    import onnxruntime

    network = klc.models.LipSoundNet(1, width=4, input_shape=(200, 1), sample_rate=2000, classes=2)
    model = pixels.labelled(network, ["low", "high"], sample_rate=2000)
    klc.export_model(model, tmp_path / "model.tflite", radius=True)
    klc.export_model(model, tmp_path / "model.onnx", radius=True)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    rule = json.loads(session.get_modelmeta().custom_metadata_map["keras_lipconv.json"])["input"]

    path = save(tmp_path / "a.wav", np.c_[tone(300, 0.2, 4410), tone(500, 0.2, 4410)], 4410)
    samples, rate = soundfile.read(path)
    x = signal.resample_poly(samples.mean(1), rule["sample_rate"], rate)[: rule["shape"][0]]
    _, radius = session.run(None, {"signal": x.astype("float32").reshape(1, -1, 1)})
    with pytest.warns(UserWarning, match="only the first"):
        np.testing.assert_allclose(radius, klc.predict(model, path).radii, rtol=0.01)


@pytest.mark.exhaustive
def test_every_command_takes_a_folder_of_sounds(tmp_path):
    data = ["--data", sound_folders(tmp_path / "tones", 20)]
    model = tmp_path / "run/model.keras"
    assert call("train", *data, *TINY, "--epochs", 30, "--out", tmp_path / "run") == 0
    metrics = read(tmp_path / "run/metrics.json")
    assert metrics["test"]["accuracy"] == 1
    assert call("certify", model, *data, "--method", "global", "--out", tmp_path / "again") == 0
    assert read(tmp_path / "again/metrics.json") == metrics
    assert (tmp_path / "run/report.html").read_text().count("<audio") == 4
    assert call("attack", model, *data, "--steps", 5) == 0
    assert call("predict", model, tmp_path / "tones/low") == 0
    assert call("data", tmp_path / "tones", "--sheet", tmp_path / "sheet.png") == 0
    more = ["--unlabeled", sound_folders(tmp_path / "more", 4, seed=1), "--teacher-epochs", 30]
    assert (
        call(
            "tune", *data, *TINY, *more, "--trials", 1, "--epochs", 5, "--out", tmp_path / "search"
        )
        == 0
    )
    assert pixels.sample_rate(klc.models.load(tmp_path / "search/model.keras")) == 2000
