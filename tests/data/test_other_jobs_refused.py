import pytest

from keras_lipconv.data import load
from tests.image_files import class_folders, pixels, save


@pytest.mark.parametrize(
    "patterns",
    [
        ("images/{}.png", "masks/{}.png"),
        ("images/{}.jpg", "annotations/trimaps/{}.png"),
        ("JPEGImages/{}.jpg", "SegmentationClass/{}.png"),
        ("train/images/{}.png", "train/labels/{}.png"),
        ("images/train/{}.png", "ground_truth/train/{}.png"),
        ("train_images/{}.png", "train_masks/{}.png"),
        ("case{0}/images/{0}.png", "case{0}/masks/{0}.png"),
        ("{}.png", "{}_mask.png"),
        ("image_{}.png", "mask_{}.png"),
        ("benign/b ({}).png", "benign/b ({})_mask.png", "malignant/{}.png"),
    ],
)
def test_masks_are_not_taken_for_a_class(tmp_path, patterns):
    for index in range(4):
        for number, pattern in enumerate(patterns):
            save(tmp_path / pattern.format(index), pixels(10 * number + index))
    with pytest.raises(ValueError, match=r'masks.*`task="segmentation"`'):
        load(tmp_path, task="classification")


@pytest.mark.parametrize("classes", [("mask", "no_mask"), ("face_images", "mask_images")])
def test_a_class_may_be_called_mask(tmp_path, classes):
    assert load(class_folders(tmp_path, classes)).class_names == classes
