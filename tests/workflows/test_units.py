"""A radius is in the user's units, and depends on that sample alone."""

import hashlib
import struct

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers
from PIL import Image, ImageOps

import keras_lipconv as klc
from keras_lipconv.data.images import decoding, resizing
from keras_lipconv.models.pixels import labelled
from keras_lipconv.tasks.robustness import Attack
from keras_lipconv.workflows.audit import audit
from tests import oracles
from tests.image_files import pixels, save
from tests.oracles import model_of

pytestmark = oracles.tensorflow_only


def brightness(shape, *first):
    """A model whose class is 1 if the mean of its input is above a half."""
    bias = keras.initializers.Constant(-np.prod(shape) / 2)
    head = layers.Dense(1, kernel_initializer="ones", bias_initializer=bias)
    return model_of(shape, *first, layers.Flatten(), head)


def flat(path, value, shape=(2, 2), dtype="uint8"):
    return save(path, np.full(shape, value, dtype))


@pytest.fixture(scope="module")
def counts():
    """A model as `train` leaves it after the digits, whose white is 16."""
    return labelled(klc.models.MLP(3, width=4, input_shape=(8, 8, 1)), "0123456789", pixel_max=16)


@pytest.mark.parametrize("outlier", [1.001, -0.001, 1.4])
def test_one_pixel_changes_no_other_answer(counts, outlier):
    x = pixels(0, (6, 8, 8, 1)) / np.float32(255)
    before = klc.predict(counts, x)
    x[0, 0, 0] = outlier
    after = klc.predict(counts, x)
    np.testing.assert_array_equal(after.predictions, oracles.array(counts(x)).argmax(1))
    np.testing.assert_array_equal(after.radii[1:], before.radii[1:])
    data = klc.data.load_for_model((x, np.arange(6)), counts)
    np.testing.assert_array_equal(data.test.arrays()[0], x)


def test_the_shipped_model_takes_a_pixel_just_past_white():
    x = np.ones((1, 32, 32, 3), "float32")
    x[0, 0, 0, 0] = 1.001
    np.testing.assert_array_equal(klc.data.prepare(klc.models.load("cifar10"), x), x)


def test_the_dtype_and_the_model_fix_white_and_other_ranges_are_refused(counts):
    ones = np.ones((1, 8, 8), "uint8")
    for x, white in [(ones, 16), (ones.astype("int64"), 16), (ones / 1, 1), (ones > 0, 1)]:
        assert klc.data.prepare(counts, x).max() == 1 / white
    for x in (4.0 * ones, 200 * ones):
        with pytest.raises(ValueError, match="pixel_max"):
            klc.predict(counts, x)
        with pytest.raises(ValueError, match="pixel_max"):
            klc.evaluate(counts, (x, [0]))
        assert klc.data.prepare(counts, x, pixel_max=400).max() == pytest.approx(x.max() / 400)
    with pytest.raises(ValueError, match="differ in dtype"):
        klc.predict(counts, [ones[0], ones[0] / 16])


@pytest.mark.parametrize("form", ["array", "data set", "dict"])
def test_floats_up_to_255_are_refused_by_index_until_white_is_given(counts, form):
    def given(x):
        if form == "dict":
            return {"pixels": x}
        if form == "data set":
            return tf.data.Dataset.from_tensor_slices((x, np.arange(6))).batch(2)
        return x

    x = pixels(0, (6, 8, 8, 1)).astype("float32")
    found = klc.predict(counts, given(x), pixel_max=255)
    np.testing.assert_allclose(found.radii, klc.predict(counts, x / 255).radii, rtol=1e-4)
    x[:3] /= 255
    with pytest.raises(ValueError, match=r"image 3 run from.*pixel_max"):
        klc.predict(counts, given(x))
    x[1] -= 2
    with pytest.raises(ValueError, match="image 1 run from -"):
        klc.predict(counts, given(x))


def test_one_training_image_does_not_set_the_scale_of_the_rest():
    x = pixels(0, (10, 4, 4)) / 255
    y = np.arange(10) % 2
    x[0, 0, 0] = 1.001
    assert klc.data.load((x, y)).pixel_max == 1
    x[0, 0, 0] = 200
    with pytest.raises(ValueError, match=r"some images only to about 1.*`pixel_max`"):
        klc.data.load((x, y))


@pytest.mark.parametrize(
    ("original", "size"),
    [
        ((2, 2), (4, 4)),
        ((5, 9), (7, 8)),
        ((23, 17), (4, 5)),
        ((6, 9), (6, 6)),
        ((1, 3), (5, 2)),
        ((31, 26), (19, 9)),
        ((3, 4), (18, 25)),
    ],
)
def test_the_resize_is_pillows_and_its_norm_that_of_its_matrix(original, size):
    impulses = np.eye(np.prod(original), dtype="float32").reshape(-1, *original)
    expected = [
        np.asarray(ImageOps.fit(Image.fromarray(impulse), size[::-1], Image.Resampling.BICUBIC))
        for impulse in impulses
    ]
    found = np.moveaxis(resizing.fit(np.moveaxis(impulses, 0, -1), size), -1, 0)
    np.testing.assert_allclose(found, expected, atol=1e-6)
    matrix = found.reshape(len(found), -1)
    norm, used = resizing.norm_and_pixels(original, size)
    assert np.linalg.norm(matrix, 2) <= norm <= np.linalg.norm(matrix, 2) * (1 + 1e-8)
    assert used >= matrix.any(1).sum()


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("mode", ["L", "LA", "RGB", "RGBA", "CMYK"])
def test_a_stretch_bounds_the_jacobian_from_the_files_bytes(tmp_path, mode, channels):
    def prepared(values):
        path = save(tmp_path / "a.tif", Image.frombytes(mode, (2, 2), values.tobytes()))
        return decoding.read(str(path)).fitted((3, 3), channels).ravel()

    # Nearly black and opaque, where a fourth channel has most effect.
    pixel = {"LA": [9, 250], "RGBA": [9, 9, 9, 250]}.get(mode, [9] * len(mode))
    values = np.tile(np.uint8(pixel), 4)
    steps = np.eye(len(values), dtype="uint8")
    slope = np.linalg.norm(
        [255 * (prepared(values + step) - prepared(values)) for step in steps], 2
    )
    factor = decoding.read(str(tmp_path / "a.tif")).form.stretch((3, 3), channels).factor
    assert slope <= factor <= 1.15 * slope


def test_the_radius_of_an_enlarged_file_holds_for_its_own_pixels(tmp_path):
    files = [flat(tmp_path / f"{value}.png", value) for value in (140, 120)]
    for shape in ((4, 4, 1), (2, 2, 3)):
        result = klc.predict(brightness(shape), files)
        assert result.predictions.tolist() == [1, 0]
        nearest = 2 * np.abs(np.array([140, 120]) - 127.5) / 255
        assert (result.radii <= nearest).all() and (result.radii > 0.8 * nearest).all()


def test_a_shrunk_file_is_not_rounded(tmp_path):
    image = np.full((8, 8), 127, "uint8")
    image[::2, ::2] = 128
    model = brightness((1, 1, 1))
    radius = klc.predict(model, save(tmp_path / "a.png", image)).radii[0]
    assert 255 * radius == pytest.approx(0.25, abs=0.01)


def test_every_workflow_reports_the_radii_of_the_files(tmp_path):
    for number, split in enumerate(("train", "validation", "test")):
        flat(tmp_path / split / "0" / "a.png", 110 + number)
        flat(tmp_path / split / "1" / "b.png", 145 - number)
    model = brightness((4, 4, 1))
    model.compile(keras.optimizers.SGD(0.0), keras.losses.BinaryCrossentropy(from_logits=True))
    expected = klc.predict(model, tmp_path / "test").radii
    assert (expected <= 2 * 15.5 / 255).all()
    between = 1.3 * expected.max()  # The tensors' radii are above it.

    run = klc.train(model, tmp_path, epochs=1, augment="none", verbose=False)
    np.testing.assert_allclose(run.evaluation.test.radii, expected, rtol=1e-3)
    validation = klc.predict(model, tmp_path / "validation").radii
    assert run.history[0]["val_mean_radius"] == pytest.approx(validation.mean(), rel=1e-3)
    data = run.evaluation.data
    np.testing.assert_allclose(klc.predict(model, data.test).radii, expected, rtol=1e-3)
    for source in (tmp_path, {"train": data.train, "test": data.test}):
        found = klc.evaluate(model, source, verbose=False).evaluation.test
        np.testing.assert_allclose(found.radii, expected, rtol=1e-3)
    attack = Attack("pgd", {"small": 0.01, "between": between}, steps=2, restarts=1)
    result = audit(model, tmp_path, attack, verbose=False)
    assert list(result.certified.values()) == [1, 0] and not result.broken


def test_a_radius_in_the_largest_change_counts_all_of_a_shrunk_file(tmp_path):
    for label, value in enumerate((100, 160)):
        flat(tmp_path / str(label) / "a.png", value, (16, 16))
    model = brightness((4, 4, 1))
    split = klc.data.load_for_model(tmp_path, model).test
    certificate = klc.certify(model, *split.arrays())
    assert split.in_source_units(certificate).input_size > certificate.input_size
    assert (split.in_source_units(certificate).radii_in(np.inf) <= [27.5 / 255, 32.5 / 255]).all()


def test_resized_files_keep_the_fingerprint_that_stored_runs_have(tmp_path):
    digest = hashlib.sha256()
    for seed, split in enumerate(("train", "test")):
        content = hashlib.sha256(b"(4, 4, 3)")
        for label in range(2):
            image = Image.fromarray(pixels(2 * seed + label))
            save(tmp_path / split / str(label) / "a.png", image)
            content.update(ImageOps.fit(image, (4, 4), Image.Resampling.BICUBIC).tobytes())
        digest.update(content.digest() + b"255.0" + np.arange(2).tobytes())
    assert klc.data.load(tmp_path, image_size=4).fingerprint == digest.hexdigest()[:32]


class Scaled(keras.Model):
    def __init__(self):
        super().__init__()
        self.body = brightness((2, 2, 1))
        self(np.zeros((1, 2, 2, 1), "float32"))

    def call(self, x):
        return self.body(x / 255)


@pytest.mark.parametrize(
    "build",
    [
        lambda: brightness((2, 2, 1), layers.Rescaling(1 / 255)),
        lambda: brightness((2, 2), layers.Rescaling(1 / 255)),
        lambda: brightness((2, 2, 1), layers.RandomFlip(), layers.Lambda(lambda x: x / 255)),
        lambda: brightness((2, 2, 1), keras.Sequential([layers.Rescaling(1 / 255)])),
        Scaled,
    ],
)
def test_a_model_that_scales_bytes_gets_bytes(tmp_path, build):
    result = klc.predict(build(), flat(tmp_path / "a.png", 200, (2, 2)))
    assert result.predictions.tolist() == [1]
    assert result.radii[0] == pytest.approx(2 * 72.5 / 255, rel=1e-3)


def test_evaluate_gives_it_bytes_too(tmp_path):
    flat(tmp_path / "0" / "a.png", 50)
    flat(tmp_path / "1" / "b.png", 200)
    run = klc.evaluate(brightness((2, 2, 1), layers.Rescaling(1 / 255)), tmp_path, verbose=False)
    np.testing.assert_allclose(run.evaluation.test.radii, [155 / 255, 145 / 255], rtol=1e-3)


@pytest.mark.parametrize(
    "first",
    [
        lambda: layers.Rescaling(1 / 16),
        lambda: layers.Rescaling(1.0, -120.0),
        lambda: layers.Normalization(mean=120.0, variance=3600.0),
    ],
)
def test_a_model_of_an_unclear_range_is_asked_for_it(tmp_path, first):
    model = brightness((2, 2, 1), first())
    file = flat(tmp_path / "a.png", 200)
    with pytest.raises(ValueError, match="input_max"):
        klc.predict(model, file)
    assert klc.predict(model, file, input_max=255).predictions.tolist() == [1]


@pytest.mark.parametrize("channels", [1, 3])
def test_sixteen_bits_keep_their_depth(tmp_path, channels):
    values = np.random.default_rng(0).integers(0, 65536, (4, 4, channels)).astype("uint16")
    (tmp_path / "a.png").write_bytes(tf.io.encode_png(values).numpy())
    model = brightness(values.shape)
    np.testing.assert_allclose(klc.data.prepare(model, tmp_path)[0] * 65535, values, atol=0.01)


def test_a_deep_file_is_judged_alone(tmp_path):
    model = brightness((2, 2, 1))
    files = [flat(tmp_path / f"{value}.png", value, dtype="uint16") for value in (32800, 4000)]
    together = klc.predict(model, files).radii
    np.testing.assert_allclose(together, np.array([65, 57535]) / 65535, rtol=0.02)
    assert klc.predict(model, files[1]).radii[0] == pytest.approx(together[1])
    with pytest.raises(ValueError, match=r"bytes\.png has 16 bits.*`pixel_max`"):
        klc.predict(model, flat(tmp_path / "bytes.png", 200, dtype="uint16"))


def colour_tiff(path, value):
    """Write 2x2 pixels of 16-bit RGB, which Pillow cannot."""
    tags = {256: 2, 257: 2, 258: 16, 259: 1, 262: 2, 273: 8, 277: 3, 278: 2, 279: 24}
    entries = b"".join(struct.pack("<HHII", tag, 3, 1, number) for tag, number in tags.items())
    content = np.full(12, value, "<u2").tobytes() + struct.pack("<H", len(tags)) + entries
    path.write_bytes(b"II*\0" + struct.pack("<I", 32) + content + bytes(4))
    return path


def test_bits_that_cannot_be_read_come_off_the_radius(tmp_path):
    files = [colour_tiff(tmp_path / f"{value}.tif", value) for value in (32767, 32768, 60000)]
    result = klc.predict(brightness((2, 2, 3)), files)
    assert result.predictions.tolist() == [0, 1, 1]
    assert result.radii[:2].tolist() == [0, 0]
    assert 1.3 < result.radii[2] < 12**0.5 * (60000 - 32767) / 65535


def test_a_model_of_any_size_gets_each_file_at_its_own(tmp_path):
    model = model_of((None, None, 1), layers.GlobalAveragePooling2D(), layers.Dense(2))
    sizes = [(4, 4), (4, 4), (2, 3)]
    files = [save(tmp_path / f"{i}.png", pixels(i, size)) for i, size in enumerate(sizes)]
    alone = klc.certify(model, pixels(2, (1, 2, 3, 1)) / 255).radii[0]
    assert klc.predict(model, files).radii[2] == pytest.approx(alone, rel=1e-5)


def test_one_cell_of_a_table_does_not_set_the_scale_of_the_rest(counts, tmp_path):
    rows = np.column_stack([np.arange(10), pixels(0, (10, 64)) // 16])
    table = tmp_path / "digits.csv"
    header = ",".join(["label", *(f"pixel{index}" for index in range(64))])
    np.savetxt(table, rows, "%d", ",", header=header, comments="")
    assert klc.data.load_for_model(table, counts).pixel_max == 16
    rows[0, 1] = 40
    np.savetxt(table, rows, "%d", ",", header=header, comments="")
    with pytest.raises(ValueError, match="`pixel_max`"):
        klc.data.load_for_model(table, counts)


class Shifted(keras.Sequential):
    def predict_step(self, data):
        return super().predict_step(data) + 1


@pytest.mark.parametrize("input_max", [None, 255])
def test_scaling_a_models_input_does_not_hide_its_own_predict_step(input_max):
    model = Shifted([keras.Input((2, 2, 1)), layers.Flatten(), layers.Dense(2)])
    data = np.ones((2, 2, 2, 1), "float32"), [0, 1]
    with pytest.raises(klc.certification.NoBoundError, match="predict_step"):
        klc.evaluate(model, data, input_max=input_max, verbose=False)
