"""The front end for sounds against NumPy's Fourier transform, and its bound."""

import keras
import numpy as np
import pytest

import keras_lipconv as klc
from keras_lipconv.ops import filter_banks
from tests import oracles
from tests.oracles import array, normal


def test_the_spectrogram_is_that_of_a_windowed_fourier_transform():
    x = normal(1, 64, 2)
    found = array(klc.layers.MelSpectrogram(8000, window=16, bands=4)(x))[0]
    window = np.sin(np.pi * (np.arange(16) + 0.5) / 16)
    for channel, bands in enumerate(np.split(found, 2, axis=1)):
        padded = np.pad(x[0, :, channel], (4, 12))
        frames = np.lib.stride_tricks.sliding_window_view(padded, 16)[::8]
        magnitudes = np.abs(np.fft.rfft(frames * window, 32))[:, 1::2] / np.sqrt(8)
        expected = magnitudes @ filter_banks.mel_weights(16, 4, 8000)
        np.testing.assert_allclose(bands, expected, rtol=1e-4)


def test_a_tone_lands_in_the_band_of_its_pitch_on_the_mel_scale():
    tone = np.sin(2 * np.pi * 1000 * np.arange(2048) / 8000).reshape(1, -1, 1)
    bands = array(klc.layers.MelSpectrogram(8000)(tone))[0].mean(0)
    assert bands.argmax() == round(31 * np.log(1 + 1000 / 700) / np.log(1 + 4000 / 700))


@pytest.mark.parametrize(("rate", "window", "bands"), [(8000, 64, 32), (96000, 128, 8)])
def test_the_front_end_has_a_bound_of_one(rate, window, bands):
    spectrogram = klc.layers.MelSpectrogram(rate, window, bands)
    model = oracles.model_of((300, 1), spectrogram, klc.layers.LogCompression(0.5))
    assert klc.lipschitz_bound(model) == pytest.approx(1, abs=1e-4)


@pytest.mark.slow
def test_no_attack_gets_inside_a_local_radius():
    keras.utils.set_random_seed(0)
    model = klc.models.LipSoundNet(1, width=8, input_shape=(200, 1), sample_rate=2000, classes=3)
    x = normal(6, 200, 1) * np.float32([0.003, 0.01, 0.03, 0.1, 0.3, 1]).reshape(-1, 1, 1)
    certificate = klc.certify(model, x, method="local")
    assert (certificate.radii > certificate.global_radii).any()
    assert not klc.attacks.audit(model, x, certificate.radii).broken.size
