import numpy as np
import pytest

from keras_lipconv.data import load
from tests.image_files import contents
from tests.pets import CLEAN, TEST, TRAIN, assert_same, images, table


@pytest.mark.parametrize(
    "pattern",
    [
        "{split}ing_set/{label}/{id}.png",
        "{split}Data/{label}/{id}.png",
        "seg_{split}/seg_{split}/{label}/{id}.png",
        "{split}/{split}/{label}/{id}.png",
        "archive/pets/{split}/animals/{label}/{id}.png",
    ],
)
def test_split_folders_by_any_name_and_at_any_depth(tmp_path, clean, pattern):
    assert_same(load(images(tmp_path, pattern)), clean)


def class_folders_beside_a_table_of_codes(root):
    table(root / "labels.csv", "file,label", CLEAN + ",{code}")
    return images(root, CLEAN)


def class_folders_beside_another_table(root):
    table(root / "credits.csv", "file,photographer", CLEAN + ",{id}")
    return images(root, CLEAN)


@pytest.mark.parametrize(
    "build", [class_folders_beside_a_table_of_codes, class_folders_beside_another_table]
)
def test_each_layout_gives_the_data_of_the_clean_folders(tmp_path, clean, build):
    assert_same(load(build(tmp_path)), clean)


def test_a_flat_test_folder_is_left_out(tmp_path, clean_training):
    images(tmp_path, "test/{id}.png", TEST)
    assert_same(load(images(tmp_path, CLEAN, TRAIN)), clean_training)


def test_a_test_folder_that_is_no_class_is_refused(tmp_path):
    images(tmp_path, "test/unknown/{id}.png", TEST)
    with pytest.raises(ValueError, match="No class of the test images has a training image"):
        load(images(tmp_path, CLEAN, TRAIN))


def test_the_clean_folders_keep_the_fingerprint_of_903b303(tmp_path):
    data = load(images(tmp_path, CLEAN))
    np.testing.assert_allclose(data.test.arrays()[0][..., 0] * 255, [s.image for s in TEST])
    assert data.fingerprint == "9c770bd730b435768256abd06a1397c9"


@pytest.mark.parametrize("other", ["train", "test_tube", "dev", "valid"])
def test_a_class_may_be_called_like_a_split(tmp_path, other):
    images(tmp_path, "{label}/{id}.png")
    (tmp_path / "emu").rename(tmp_path / other)
    assert set(load(tmp_path).class_names) == {"cat", "dog", other}


def test_a_table_that_contradicts_the_folders_wins_and_can_be_turned_off(tmp_path):
    expected = contents(load(images(tmp_path, "{label}/{id}.png")))
    table(tmp_path / "metadata.csv", "file_name,label", "{label}/{id}.png,in {split} light")
    data = load(tmp_path)
    assert len(data.class_names) == 2 and '`label_column="none"`' in data.notes[0]
    assert contents(load(tmp_path, label_column="none")) == expected
