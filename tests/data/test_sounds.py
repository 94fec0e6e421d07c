"""Sound files: their layouts, their formats, and what preparing them does to a distance."""

import fractions
import math
import shutil

import numpy as np
import pytest
from scipy import signal

from keras_lipconv.data import Reading, load, loading
from keras_lipconv.data.sounds.clips import ClipFormat
from keras_lipconv.data.sounds.resampling import Resampler
from keras_lipconv.data.teaching import extra
from tests import image_files
from tests.sound_files import save, sound_folders, tone

FORMAT = ClipFormat(2000, 240)


def names(split):
    return {split.name(position) for position in range(len(split))}


@pytest.mark.parametrize("ratio", ["2", "1/2", "2/3", "5/4", "80/441", "320/147"])
def test_the_resamplers_norm_is_a_close_bound_on_that_of_scipys_matrix(ratio):
    ratio = fractions.Fraction(ratio)
    matrix = signal.resample_poly(np.eye(300), *ratio.as_integer_ratio())
    norm = np.linalg.norm(matrix, 2)
    assert norm <= Resampler(ratio).norm <= 1.03 * norm
    assert norm <= 1.01 * math.sqrt(ratio)  # An export's metadata say so.


@pytest.mark.parametrize(("rate", "channels"), [(2000, 1), (800, 1), (800, 2), (4410, 3)])
def test_a_clip_is_scipys_resampling_of_the_whole_file(tmp_path, rate, channels):
    x = np.random.default_rng(0).uniform(-1, 1, (rate, channels))
    clip = FORMAT.read(str(save(tmp_path / "a.wav", x, rate, subtype="DOUBLE")))
    expected = signal.resample_poly(x.mean(1), 2000, rate)[:240]
    np.testing.assert_allclose(clip.samples[:, 0], expected, atol=1e-12)
    assert clip.is_cut


@pytest.mark.parametrize(("rate", "channels"), [(2000, 1), (500, 1), (500, 2), (4410, 2)])
def test_no_change_of_a_file_moves_the_clip_further_than_its_stretch(tmp_path, rate, channels):
    # A steady change of all channels is the one that resampling and mixing enlarge the most.
    change = np.full((rate // 10, channels), 0.25)
    clip = FORMAT.read(str(save(tmp_path / "a.wav", change, rate)))
    moved = np.linalg.norm(clip.samples)
    assert moved <= clip.stretch.factor * np.linalg.norm(change)
    assert 0.95 < moved / (0.25 * clip.stretch.factor * math.sqrt(clip.stretch.input_size)) <= 1


@pytest.mark.parametrize(
    ("name", "options", "tolerance"),
    [
        ("a.wav", {"subtype": "PCM_U8"}, 0.01),
        ("a.WAV", {"subtype": "PCM_24", "format": "WAVEX"}, 1e-6),
        ("ä ü.wav", {"subtype": "FLOAT"}, 1e-6),
        ("a.wav", {"subtype": "ULAW"}, 0.02),
        ("a.wav", {"format": "FLAC"}, 1e-4),
        ("a.aiff", {}, 1e-4),
    ],
)
def test_every_encoding_gives_the_same_samples(tmp_path, name, options, tolerance):
    clip = FORMAT.read(str(save(tmp_path / name, tone(300), **options)))
    np.testing.assert_allclose(clip.samples[:, 0], np.pad(tone(300), (0, 40)), atol=tolerance)


def test_mixed_files_get_their_commonest_rate_and_a_length_that_holds_them(tmp_path):
    image_files.save(tmp_path / "low/cover.png", image_files.pixels(0))
    data = load(sound_folders(tmp_path))
    assert (data.sample_rate, data.image_shape) == (2000, (200, 1))
    assert data.class_names == ("high", "low") and "sounds of 0.1 s at 2,000 Hz" in str(data)
    x, y = data.train.arrays()
    pitches = 10 * np.abs(np.fft.rfft(x[..., 0])).argmax(1)
    np.testing.assert_allclose(pitches, np.where(y, 200, 600), rtol=0.15)

    other = load(tmp_path, sample_rate=4000, duration=0.07)
    assert other.image_shape == (280, 1) and names(other.test) == names(data.test)
    assert any("only the first 0.07 s of 16 longer" in note for note in other.notes)


def test_sounds_beside_as_many_images_are_read_only_on_request(tmp_path):
    for index, path in enumerate(list(sound_folders(tmp_path, 4).rglob("*.wav"))):
        image_files.save(path.with_suffix(".png"), image_files.pixels(index))
    assert (load(tmp_path).noun, load(tmp_path, dims=1).noun) == ("image", "sound")


@pytest.mark.parametrize("folder", ["", "repo/recordings", "{digit}"])
def test_takes_0_to_4_of_spoken_digits_are_the_test_split(tmp_path, folder):
    for digit in (0, 7):
        for take in (0, 4, 5, 10, 41):
            name = f"{folder.format(digit=digit)}/{digit}_theo_{take}.wav".lstrip("/")
            save(tmp_path / name, tone(300, seed=[digit, take]))
    data = load(tmp_path)
    takes = {name.rpartition("_")[2] for name in names(data.test)}
    assert (data.class_names, takes, len(data.train)) == (("0", "7"), {"0.wav", "4.wav"}, 6)
    assert list(loading.read(tmp_path, split_column="none").splits) == ["all"]


def test_split_folders_and_archives_work_as_for_images(tmp_path):
    sound_folders(tmp_path / "set/train", 4)
    sound_folders(tmp_path / "set/test", 2, seed=1)
    data = load(shutil.make_archive(tmp_path / "a", "zip", tmp_path, "set"))
    assert (len(data.train), len(data.test)) == (8, 4)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.wav", b"", "Format not recognised"),
        ("a.m4a", b"\0\0\0\x20ftypM4A " * 9, "Convert it to WAV"),
        ("a.wav", np.zeros(0), "no samples"),
        ("a.wav", np.array([0, np.nan]), "NaN"),
        ("a.wav", np.array([0, 12000.0]), "reach 12000, and full scale is 1"),
    ],
)
def test_a_file_that_cannot_be_read_is_named_or_left_out(tmp_path, name, content, message):
    path = sound_folders(tmp_path, 3) / "low" / name
    if isinstance(content, bytes):
        path.write_bytes(content)
    else:
        save(path, content, subtype="FLOAT")
    with pytest.raises(ValueError, match=rf"(?s)low/{name}: .*{message}.*skip_corrupt"):
        load(tmp_path)
    assert sum(map(len, load(tmp_path, skip_corrupt=True).splits.values())) == 6


def test_a_resampled_copy_of_a_test_sound_is_no_unlabelled_sample(tmp_path):
    data = load(sound_folders(tmp_path / "labelled"))
    sound_folders(tmp_path / "more", 3, seed=1)
    copy = signal.resample_poly(data.test.images([0])[0], 3, 1)
    save(tmp_path / "more/copy.wav", copy, 6000)
    found = extra.read(tmp_path / "more", data, Reading())
    assert (len(found.split), found.held_out) == (6, 1)


def test_sounds_are_refused_by_name_where_images_are_needed(tmp_path):
    with pytest.raises(ValueError, match=r"sound files, such as high/0\.wav.*`dims=1`"):
        load(sound_folders(tmp_path, 2), dims=2)


def test_folders_that_only_hold_sounds_are_no_classes(tmp_path):
    for index in range(4):
        save(tmp_path / f"audio/fold{index % 2}/{index}.wav", tone(300, seed=index))
    with pytest.raises(ValueError, match="folders like 'fold0', which are no classes"):
        load(tmp_path)


def test_a_codec_that_cannot_seek_is_read(tmp_path):
    save(sound_folders(tmp_path, 3) / "low/phone.wav", tone(200, rate=8000), 8000, subtype="GSM610")
    assert sum(map(len, load(tmp_path).splits.values())) == 7
