import pytest

from keras_lipconv.data import load
from tests.pets import TEST, TRAIN, assert_same, images


@pytest.mark.parametrize(
    "pattern", ["{split}/{label}.{id}.png", "{split}/{split}/{label}_{id}.png"]
)
def test_split_folders_by_any_name_and_at_any_depth(tmp_path, clean, pattern):
    assert_same(load(images(tmp_path, pattern)), clean)


def dogs_versus_cats(root):
    return images(images(root, "train/{label}.{id}.png", TRAIN), "test1/{id}.png", TEST)


def flat_files_alone(root):
    return images(root, "{label}.{id}.png", TRAIN)


@pytest.mark.parametrize("build", [dogs_versus_cats, flat_files_alone])
def test_only_the_training_images_need_to_be_named(tmp_path, clean_training, build):
    assert_same(load(build(tmp_path)), clean_training)


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("{split}_images/{id}.png", "no table of their labels"),
        ("IMG_{id}.png", "no images in class folders"),
    ],
)
def test_names_that_say_no_class_are_refused(tmp_path, pattern, message):
    with pytest.raises(ValueError, match=message):
        load(images(tmp_path, pattern))
