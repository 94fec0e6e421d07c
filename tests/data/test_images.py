"""Image files and arrays whose pixels are easy to misread."""

import struct
import zlib

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image, ImageFile, ImageOps, PngImagePlugin

import keras_lipconv as klc
from keras_lipconv.data import load, load_for_model
from keras_lipconv.data.images import decoding
from tests import oracles
from tests.image_files import class_folders, contents, pixels, save, stamp_of

TWELVE_BITS = np.random.default_rng(0).integers(0, 4096, (8, 6, 5, 3)).astype("uint16")


@pytest.mark.parametrize("kind", ["grey.png", "grey.tif", "float.tif", "colour.png"])
def test_twelve_bits_need_their_white_and_then_lose_nothing(tmp_path, kind):
    values = TWELVE_BITS if kind == "colour.png" else TWELVE_BITS[..., :1]
    for index, image in enumerate(values):
        path = tmp_path / ("train", "test")[index // 4] / str(index // 2 % 2) / f"{index}{kind}"
        save(path, image[..., 0].astype("float32" if kind == "float.tif" else "uint16"))
        if kind == "colour.png":
            path.write_bytes(tf.io.encode_png(image).numpy())
    with pytest.raises(ValueError, match="`pixel_max`"):
        load(tmp_path)
    with pytest.raises(ValueError, match="`pixel_max` is 1023"):
        load(tmp_path, pixel_max=1023)
    data = load(tmp_path, pixel_max=4095)
    np.testing.assert_allclose(data.test.arrays()[0] * 4095, values[4:], atol=1e-3)
    info = klc.layers.DataInfo(data.class_names, pixel_max=data.pixel_max)
    model = oracles.model_of(data.image_shape, keras.layers.Flatten(), keras.layers.Dense(2), info)
    assert contents(load_for_model(tmp_path, model)) == contents(data)
    np.testing.assert_array_equal(klc.data.prepare(model, tmp_path / "test"), data.test.arrays()[0])


@pytest.mark.parametrize("shape", [(4, 32, 32), (2, 12, 20), (13, 64, 64), (4, 100, 80)])
def test_channels_come_first_where_they_could_not_come_last(shape):
    x, y = pixels(0, (6, *shape)), np.arange(6) % 2
    data = load(((255 - x, y), (x, y)))
    np.testing.assert_allclose(data.test.arrays()[0] * 255, np.moveaxis(x, 1, -1), atol=1e-4)


def test_the_data_format_can_be_given():
    data = pixels(0, (6, 4, 8, 8)), np.arange(6) % 2
    assert load(data, data_format="channels_last").image_shape == (4, 8, 8)
    assert load((data[0].transpose(0, 2, 1, 3), data[1])).image_shape == (8, 4, 8)


def test_white_strokes_on_a_transparent_ground_are_refused(tmp_path):
    for index in range(6):
        image = np.dstack([np.full((8, 6, 3), 255, "uint8"), pixels(index, (8, 6))])
        save(tmp_path / str(index % 2) / f"{index}.png", image)
    with pytest.raises(ValueError, match=r"All 6 images are alike.*Transparency"):
        load(tmp_path)


def test_photos_of_all_different_sizes_get_the_median_size_and_shape(tmp_path):
    # The one of the median area is a tall strip.
    for index, size in enumerate([(15, 20), (18, 24), (100, 12), (45, 60), (48, 64)]):
        save(tmp_path / str(index % 2) / f"{index}.png", pixels(index, size))
    assert load(tmp_path).image_shape == (30, 40, 1)


def test_a_png_with_much_xmp(tmp_path):
    text = PngImagePlugin.PngInfo()
    text.add_itxt("XML:com.adobe.xmp", "<x/>" * 2**19, zip=True)
    path = save(tmp_path / "a.png", pixels(0), pnginfo=text)
    np.testing.assert_array_equal(stamp_of(str(path), (8, 6)), pixels(0))
    assert PngImagePlugin.MAX_TEXT_CHUNK == ImageFile.SAFEBLOCK  # As Pillow sets it.


def test_a_png_that_claims_one_endless_row_is_named_or_skipped(tmp_path):
    content = bytearray((class_folders(tmp_path) / "dog/0.png").read_bytes())
    content[16:24] = struct.pack(">II", 170_000_000, 1)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    (tmp_path / "dog/row.png").write_bytes(content)
    with pytest.raises(ValueError, match=r"(?s)row\.png: a side is past.*`skip_corrupt=True`"):
        load(tmp_path)
    assert "row.png" in "".join(load(tmp_path, skip_corrupt=True).notes)
    model = oracles.model_of((8, 6, 3), keras.layers.Flatten(), keras.layers.Dense(2))
    with pytest.raises(ValueError, match=r"row\.png"):
        klc.data.prepare(model, tmp_path)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_rotation_survives_a_mistyped_tag(tmp_path, orientation):
    def exif(*more):
        tags = [struct.pack("<HHII", 0x112, 3, 1, orientation), *more]
        return b"Exif\0\0II*\0\x08\0\0\0" + struct.pack("<H", len(tags)) + b"".join(tags) + bytes(4)

    resolution_as_text = struct.pack("<HHI4s", 0x11A, 2, 3, b"72")
    right = ImageOps.exif_transpose(Image.open(save(tmp_path / "a.jpg", pixels(0), exif=exif())))
    path = save(tmp_path / "b.jpg", pixels(0), exif=exif(resolution_as_text))
    (size,) = decoding.sizes([str(path)], 1)
    np.testing.assert_array_equal(stamp_of(str(path), size), right)


def test_corrupt_images_are_all_named_and_can_be_skipped(tmp_path):
    clean = load(class_folders(tmp_path))
    for name in ("cat/00.png", "dog/9.jpg"):
        (tmp_path / name).write_text("<html>")
    with pytest.raises(ValueError, match=r"(?s)00\.png.*9\.jpg.*`skip_corrupt=True`"):
        load(tmp_path)
    data = load(tmp_path, skip_corrupt=True)
    assert (data.fingerprint, data.test.name(1)) == (clean.fingerprint, clean.test.name(1))
    assert "9.jpg" in data.notes[0]
    model = oracles.model_of(data.image_shape, keras.layers.Flatten(), keras.layers.Dense(2))
    with pytest.raises(ValueError, match=r"(?s)00\.png.*9\.jpg"):
        klc.predict(model, tmp_path)
    with pytest.warns(UserWarning, match="Left out 2"):
        result = klc.predict(model, tmp_path, skip_corrupt=True)
    assert len(result.files) == len(result.radii) == 10


def test_numbered_folders_have_two_orders_for_a_model_without_names(tmp_path):
    for number in range(12):
        save(tmp_path / str(number) / "a.png", 255 * np.eye(12, dtype="uint8")[number, None])
    # It learnt from Keras, whose class 2 is the folder 10.
    learnt = np.eye(12)[:, sorted(range(12), key=str)]
    head = keras.layers.Dense(12, kernel_initializer=keras.initializers.Constant(learnt))
    model = oracles.model_of((1, 12, 1), keras.layers.Flatten(), head)
    with pytest.raises(ValueError, match=r"`class_order=.text.`.*0, 1, 10, 11"):
        load_for_model(tmp_path, model)
    runs = [klc.evaluate(model, tmp_path, class_order=order) for order in ("text", "number")]
    assert [run.metrics["test"]["accuracy"] for run in runs] == [1, 2 / 12]
