import numpy as np
import pytest

from keras_lipconv.data import load, loading

LABELS = np.array([-1, 1] * 6)
SERIES = np.random.default_rng(0).normal(size=(12, 64)).round(3)


def write(folder, series=SERIES, suffix=".tsv", fmt="%g", delimiter="\t", **options):
    rows = np.c_[LABELS, series]
    for name, part in (("TRAIN", rows[:8]), ("TEST", rows[8:])):
        np.savetxt(folder / f"Waves_{name}{suffix}", part, fmt, delimiter, **options)
    return folder


@pytest.mark.parametrize(
    "form",
    [
        {},
        {"suffix": ".txt", "fmt": "%16.7e", "delimiter": ""},
        {"suffix": "", "delimiter": ","},
        {"suffix": ".txt", "encoding": "utf-16", "newline": "\r\n"},
    ],
)
def test_each_edition_of_the_archive_is_read_as_series(tmp_path, form):
    data = load(write(tmp_path, **form))
    x, y = data.test.arrays()
    np.testing.assert_array_equal(x[..., 0], SERIES[8:].astype("float32"))
    assert [data.class_names[label] for label in y] == ["-1", "1", "-1", "1"]


def test_only_the_end_of_a_series_may_be_missing(tmp_path):
    series = SERIES.copy()
    series[9, 40:] = np.nan
    x, _ = load(write(tmp_path, series)).test.arrays()
    np.testing.assert_array_equal(x[..., 0], np.nan_to_num(series[8:]).astype("float32"))
    series[9, 50] = 1
    with pytest.raises(ValueError, match=r"Waves_TEST\.tsv, line 2: step 41"):
        load(write(tmp_path, series))


def test_a_lone_file_has_no_splits_and_can_still_be_read_as_rows(tmp_path):
    path = write(tmp_path) / "Waves_TRAIN.tsv"
    assert list(loading.read(path).splits) == ["all"]
    assert loading.read(path, dims=0, label_column=1).image_shape == (64,)
