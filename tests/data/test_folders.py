import io
import shutil
import unicodedata

import numpy as np
import pytest
from PIL import Image

import keras_lipconv as klc
from keras_lipconv.data import limits, load, load_for_model
from keras_lipconv.data.images import decoding
from keras_lipconv.layers import DataInfo
from keras_lipconv.training.data_facts import DataFacts
from tests.image_files import class_folders, contents, pixels, save, stamp_of
from tests.oracles import model_of


def split_folders(root, names=("train", "test"), **options):
    for seed, name in enumerate(names):
        class_folders(root / name, seed=seed, **options)
    return root


def test_pixels_labels_and_names(tmp_path):
    data = load(split_folders(tmp_path))
    x, y = data.train.arrays()
    assert (data.class_names, y.tolist(), data.train.name(6)) == (
        ("cat", "dog"),
        [0] * 5 + [1] * 5,
        "train/dog/1.png",
    )
    np.testing.assert_array_equal(x[6], pixels(101).astype("float32") / 255)
    np.testing.assert_array_equal(np.concatenate([batch for batch, _ in data.train.dataset(4)]), x)
    # On one core, `fit` would wait up to a minute for the tuner's thread.
    assert data.train.dataset().options().autotune.enabled is False


@pytest.mark.parametrize(
    "names",
    [("TRAIN", "Test", "Val"), ("Training", "testing", "valid"), ("train", "test", "VALIDATION")],
)
def test_split_folders_in_any_spelling(tmp_path, names):
    clean = load(split_folders(tmp_path / "a", ("train", "test", "val")))
    assert list(clean.splits) == ["train", "validation", "test"]
    assert contents(load(split_folders(tmp_path / "b", names))) == contents(clean)


def test_without_split_folders_the_split_is_seeded_and_has_every_class(tmp_path):
    data = load(class_folders(tmp_path, count=10), validation=0.25)
    assert [set(split.labels) for split in data.splits.values()] == [{0, 1}] * 3
    assert len({split.name(i) for split in data.splits.values() for i in range(len(split))}) == 20
    assert (
        contents(load(tmp_path, validation=0.25))
        == contents(data)
        != contents(load(tmp_path, validation=0.25, seed=1))
    )


def test_clutter_changes_nothing(tmp_path):
    clean = load(split_folders(tmp_path / "clean", classes=("café au lait", "thé")))
    root = shutil.copytree(tmp_path / "clean", tmp_path / "download" / "archive")
    (root / "train/thé/1.png").rename(root / "train/thé/1.PNG")
    (root / "test/café au lait").rename(
        root / "test" / unicodedata.normalize("NFD", "Café au lait")
    )
    for name in (
        ".DS_Store",
        "train/thé/._0.png",
        "train/thé/Thumbs.db",
        "train/thé/notes.txt",
        "train/.ipynb_checkpoints/0.png",
        "__MACOSX/train/x.png",
        "train/thé/@eaDir/0.png",
    ):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("not an image")
    (root / "train/thé/loop").symlink_to(root / "train/thé")
    data = load(tmp_path / "download")
    assert contents(data) == contents(clean)
    assert "notes.txt" in data.notes[0]


def test_a_class_missing_from_one_split_keeps_the_numbering(tmp_path):
    class_folders(tmp_path / "train", ("a", "c"))
    class_folders(tmp_path / "test", ("b", "c"), seed=1)
    data = load(tmp_path)
    assert (data.class_names, set(data.train.labels), set(data.test.labels)) == (
        ("a", "b", "c"),
        {0, 2},
        {1, 2},
    )
    assert "no training image" in data.notes[0]


def turned(image):
    exif = Image.Exif()
    exif[0x0112] = 6
    return np.rot90(image).copy(), {"exif": exif}


COLOUR, GREY = pixels(0), pixels(1, (8, 6))


@pytest.mark.parametrize(
    ("name", "make", "expected"),
    [
        ("grey.png", lambda: (GREY, {}), GREY[..., None]),
        ("deep.png", lambda: (GREY.astype("uint16") * 257, {}), GREY[..., None]),
        ("deep.tif", lambda: (GREY.astype("uint16") * 257, {}), GREY[..., None]),
        ("palette.png", lambda: (Image.fromarray(COLOUR).quantize(256), {}), COLOUR),
        ("opaque.png", lambda: (Image.fromarray(COLOUR).convert("RGBA"), {}), COLOUR),
        ("clear.png", lambda: (np.dstack([COLOUR, 0 * GREY]), {}), 255),
        ("cmyk.tif", lambda: (Image.fromarray(COLOUR).convert("CMYK"), {}), COLOUR),
        ("turned.png", lambda: turned(COLOUR), COLOUR),
        ("turned.tif", lambda: turned(COLOUR), COLOUR),
        ("wide.bmp", lambda: (np.pad(COLOUR, [(0, 0), (2, 2), (0, 0)]), {}), COLOUR),
    ],
)
def test_every_kind_of_image_decodes_to_the_same_pixels(tmp_path, name, make, expected):
    image, options = make()
    path = str(save(tmp_path / name, image, **options))
    np.testing.assert_array_equal(stamp_of(path, (8, 6)), np.broadcast_to(expected, (8, 6, 3)))
    np.testing.assert_allclose(
        255 * decoding.read(path).fitted((8, 6), 3), np.broadcast_to(expected, (8, 6, 3)), atol=1e-9
    )
    assert name == "wide.bmp" or decoding.sizes([path], 1) == {(8, 6): 1}


def test_cmyk_jpeg_is_not_inverted():
    file = io.BytesIO()
    Image.new("RGB", (8, 8), (200, 40, 90)).convert("CMYK").save(file, "jpeg", quality=100)
    np.testing.assert_allclose(stamp_of(file.getvalue(), (8, 8))[0, 0], (200, 40, 90), atol=2)


def test_size_and_channels_follow_the_images(tmp_path):
    for index in range(10):
        grey = pixels(index, (200, 400) if index else (30, 30))
        save(
            tmp_path / str(index % 2) / f"{index}.png",
            np.dstack([grey] * 3) if index == 3 else grey,
        )
    data = load(tmp_path)
    assert data.image_shape == (80, 160, 1) and "`image_size`" in data.notes[0]
    assert load(tmp_path, image_size=12).image_shape == (12, 12, 1)


@pytest.mark.parametrize(
    "damage", [lambda content: b"", lambda content: content[:60], lambda content: b"<html>"]
)
def test_a_corrupt_image_is_named(tmp_path, damage):
    path = class_folders(tmp_path) / "dog" / "3.png"
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(ValueError, match=r"Cannot read the image .*dog/3\.png"):
        load(tmp_path)


def test_limits(tmp_path, monkeypatch):
    class_folders(tmp_path, ("a", "b", "c"))
    with pytest.raises(ValueError, match="1,048,576 pixels"):
        load(tmp_path, image_size=2000)
    save(tmp_path / "a" / "0.png", pixels(0, (2, 300, 3)))  # A thumbnail is never near the limit.
    monkeypatch.setattr(decoding, "MAX_FILE_PIXELS", 10)
    with pytest.raises(ValueError, match=r"0\.png.*limit of 10 pixels"):
        load(tmp_path)
    monkeypatch.setattr(limits, "MAX_CLASSES", 2)
    with pytest.raises(ValueError, match="3 classes, past the limit"):
        load(tmp_path)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda root: root / "missing", "no file or folder"),
        (lambda root: root, "no images in class folders"),
        (lambda root: class_folders(root, ["cat"]), "only the class 'cat'"),
        (lambda root: class_folders(root, count=1), "too few images"),
        (lambda root: split_folders(root, ["test"]), "no train split"),
        (lambda root: split_folders(root, ["train", "val", "valid"]), "Keep one"),
        (lambda root: save(root / "one.png", COLOUR), "must be a folder"),
    ],
)
def test_wrong_layouts_are_explained(tmp_path, make, message):
    with pytest.raises(ValueError, match=message):
        load(make(tmp_path))


def test_tiny_imagenet_as_it_is_distributed(tmp_path):
    (tmp_path / "wnids.txt").write_text("n02\nn01\n")
    for index, name in enumerate(["n01", "n02"]):
        save(tmp_path / f"train/{name}/images/{name}_0.JPEG", pixels(index, (64, 64, 3)))
        (tmp_path / f"train/{name}/{name}_boxes.txt").write_text("boxes")
        save(tmp_path / f"val/images/val_{index}.JPEG", pixels(index, (64, 64)))
    save(tmp_path / "test/images/test_0.JPEG", pixels(0, (64, 64, 3)))
    (tmp_path / "val/val_annotations.txt").write_text(
        "val_0.JPEG\tn02\t0\t0\t9\t9\nval_1.JPEG\tn01\t0\t0\t9\t9\n"
    )
    data = load(tmp_path)
    assert (data.image_shape, data.train.labels.tolist(), data.test.labels.tolist()) == (
        (64, 64, 3),
        [0, 1],
        [1, 0],
    )


def classifier(data):
    info = DataInfo(data.class_names, samples=DataFacts.of(data).samples)
    return model_of(
        data.image_shape,
        klc.layers.L2NormPooling2D(None),
        klc.OrthogonalDense(len(data.class_names)),
        info,
    )


def test_a_model_brings_its_classes_size_and_split(tmp_path):
    data = load(class_folders(tmp_path / "old", ("ant", "bee", "cow")), image_size=4)
    model = classifier(data)
    assert contents(load_for_model(tmp_path / "old", model)) == contents(data)
    new = load_for_model(class_folders(tmp_path / "new", ["Cow"], seed=1), model)
    assert (list(new.splits), new.test.labels.tolist(), new.image_shape) == (
        ["test"],
        [2] * 5,
        (4, 4, 3),
    )
    with pytest.raises(ValueError, match="'yak' is not one of the model's 3 classes"):
        load_for_model(class_folders(tmp_path / "other", ["yak"]), model)
    with pytest.raises(ValueError, match="carries no class names"):
        load_for_model(tmp_path / "new", model_of((4, 4, 3), *model.layers[:-1]))
