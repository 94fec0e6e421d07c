"""Folders of images with masks or target images, as people lay them out."""

import shutil

import numpy as np
import pytest
from PIL import Image

from keras_lipconv.data import load
from tests.image_files import save

COUNT = 6
GREYS = np.array([0, 128, 255], "uint8")
COLOURS = np.array([[0, 0, 0], [0, 200, 0], [255, 0, 0]], "uint8")


def classes_of(index, size=(12, 12)):
    rows, columns = np.indices(size)
    return (columns > 1 + index) * (1 + (rows > size[0] // 2))


def image_of(index, size=(12, 12)):
    noise = np.random.default_rng(index).integers(20, size=(*size, 3))
    return (100 * classes_of(index, size)[..., None] + noise).astype("uint8")


def lay_out(root, image="images/{}.png", mask="masks/{}.png", values=GREYS, indices=range(COUNT)):
    for index in indices:
        save(root / image.format(index), image_of(index))
        save(root / mask.format(index), values[classes_of(index)])
    return root


def assert_paired(data):
    assert data.task == "segmentation" and sum(map(len, data.splits.values())) == COUNT
    for split in data.splits.values():
        images, masks = split.arrays()
        np.testing.assert_array_equal(masks, (255 * images[..., 0] + 1) // 100)


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("images/{}.png", "masks/{}.png"),
        ("Images/IMG_{}.BMP", "Masks/img_{}_Mask.PNG"),
        ("images/{}.bmp", "annotations/trimaps/{}.png"),
        ("set/JPEGImages/{}.bmp", "set/SegmentationClass/{}.png"),
        ("case{}/images/scan.png", "case{}/masks/scan.png"),
        ("{}.png", "{}_mask.png"),
        ("image_{}.png", "mask_{}.png"),
        ("benign/b ({}).png", "benign/b ({})_mask.png"),
        ("{}.bmp", "{}.png"),
    ],
)
def test_masks_are_found_unasked(tmp_path, image, mask):
    assert_paired(load(lay_out(tmp_path, image, mask)))


def test_a_zip_file_and_a_folder_of_any_name_work(tmp_path):
    root = lay_out(tmp_path / "cells")
    assert_paired(load(shutil.make_archive(tmp_path / "packed", "zip", root)))
    (root / "masks").rename(tmp_path / "drawn")
    assert_paired(load(root / "images", target_dir=tmp_path / "drawn"))


@pytest.mark.parametrize("pattern", ["{split}/{role}/{{}}.png", "{split}_{role}/{{}}.png"])
def test_folders_give_the_splits(tmp_path, pattern):
    for split, indices in (("train", range(4)), ("test", range(4, COUNT))):
        names = [pattern.format(split=split, role=role) for role in ("images", "masks")]
        lay_out(tmp_path, *names, indices=indices)
    data = load(tmp_path)
    assert_paired(data)
    assert all("test" in data.test.name(position) for position in range(2)) and len(data.test) == 2


@pytest.mark.parametrize(
    ("values", "names"),
    [
        (np.arange(3, dtype="uint8"), ("0", "1", "2")),
        (np.array([0, 1000, 2000], "uint16"), ("0", "1000", "2000")),
        (COLOURS, ("#000000", "#00c800", "#ff0000")),
    ],
)
def test_any_kind_of_mask_gives_the_same_classes(tmp_path, values, names):
    data = load(lay_out(tmp_path, values=values))
    assert_paired(data)
    assert data.class_names == names


def test_a_palette_goes_by_its_indices_and_has_255_as_void(tmp_path):
    lay_out(tmp_path)
    for index in range(COUNT):
        mask = Image.fromarray(np.array([0, 1, 255], "uint8")[classes_of(index)])
        mask.putpalette([9, 9, 200, 200, 0, 0, *[50] * 762])
        mask.save(tmp_path / "masks" / f"{index}.png")
    data = load(tmp_path)
    assert data.class_names == ("0", "1") and set(data.test.arrays()[1].ravel()) == {0, 1, 255}
    assert "void" in " ".join(data.notes)


def test_the_user_names_classes_and_the_void(tmp_path):
    lay_out(tmp_path, values=COLOURS)
    data = load(tmp_path, mask_values="cell=#ff0000, ground=#000000", void_value="#00c800")
    images, masks = data.test.arrays()
    expected = np.array([1, 255, 0])[(255 * images[..., 0] + 1).astype(int) // 100]
    assert data.class_names == ("cell", "ground") and (masks == expected).all()


def test_an_image_of_another_shape_is_kept_whole_with_its_own_mask(tmp_path):
    lay_out(tmp_path)
    save(tmp_path / "images/wide.png", image_of(0, (12, 48)))
    save(tmp_path / "masks/wide.png", GREYS[classes_of(0, (12, 48))])
    data = load(tmp_path, validation=0)
    ((split, position),) = [
        (split, position)
        for split in data.splits.values()
        for position in range(len(split))
        if "wide" in split.name(position)
    ]
    np.testing.assert_array_equal(split.own_target(position), classes_of(0, (12, 48)))
    # A crop of the middle would have lost the dark left edge.
    assert split.images([position])[0, 0, 0, 0] < 0.9 * split.images([position])[0, 0, 6, 0]


def test_an_image_without_a_mask_is_noted_and_a_mask_without_an_image_refused(tmp_path):
    lay_out(tmp_path)
    save(tmp_path / "images/new.png", image_of(9))
    assert "such as images/new.png" in " ".join(load(tmp_path).notes)
    save(tmp_path / "masks/lost.png", GREYS[classes_of(0)])
    with pytest.raises(ValueError, match=r"masks/lost\.png has no image"):
        load(tmp_path)


def test_soft_edges_get_a_question_and_are_mended_by_a_list(tmp_path):
    lay_out(tmp_path)
    for index in range(COUNT):
        mask = GREYS[classes_of(index)]
        mask[0, 0], mask[1, 0] = 1 + index, 10 + index
        save(tmp_path / "masks" / f"{index}.png", mask)
    with pytest.raises(ValueError, match=r"soft edges.*`mask_values="):
        load(tmp_path)
    assert_paired(load(tmp_path, mask_values=[0, 128, 255]))


def test_a_damaged_mask_is_named_or_left_out(tmp_path):
    (lay_out(tmp_path) / "masks/3.png").write_bytes(b"")
    with pytest.raises(ValueError, match=r"3\.png.*\n.*skip_corrupt"):
        load(tmp_path)
    assert sum(map(len, load(tmp_path, skip_corrupt=True).splits.values())) == COUNT - 1


@pytest.mark.parametrize("folders", [("noisy", "clean"), ("input", "target")])
def test_pairs_of_images_are_a_regression(tmp_path, folders):
    for index in range(COUNT):
        save(tmp_path / folders[0] / f"{index}.png", image_of(index))
        save(tmp_path / folders[1] / f"{index}.png", 255 - image_of(index))
    images, targets = load(tmp_path, task="regression").train.arrays()
    np.testing.assert_allclose(targets, 1 - images, atol=1e-6)
