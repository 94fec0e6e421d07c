"""Radii from the data, in L-infinity, of noise and of captures, and what the report says."""

import math

import keras
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.spatial import distance

import keras_lipconv as klc
from keras_lipconv.tasks import epsilons, findings, neighbours, radius_guide
from keras_lipconv.tasks.radii import Asked
from keras_lipconv.utils.tables import Table
from tests import image_files, oracles, sound_files
from tests.oracles import normal

Y = np.arange(40) % 2
PAPERS = ["36/255", "72/255", "108/255"]


def images(side, count=40):
    return np.random.default_rng(0).random((count, side, side, 3), "float32")


def adder(*shape):
    """Return a model whose class says whether a sample's sum is above 0."""
    dense = keras.layers.Dense(2, use_bias=False)
    model = oracles.model_of(shape, keras.layers.Flatten(), dense)
    dense.set_weights([np.tile(np.float32([-1, 1]), (math.prod(shape), 1))])
    return model


def test_small_images_keep_the_papers_radii_and_large_ones_add_their_own():
    assert list(epsilons.for_data(klc.data.load((images(32), Y)))) == PAPERS
    # Uniform pixels have a deviation of 0.29, so these lie 50 from their mean.
    large = klc.data.load((images(100), Y))
    assert list(epsilons.for_data(large)) == [*PAPERS, "0.5", "1", "1.5"]


def test_the_test_split_has_no_say_in_the_default_radii():
    train = (normal(40, 100), Y)
    sets = [klc.data.load((train, (scale * normal(40, 100, seed=1), Y))) for scale in (1, 1000)]
    assert [list(epsilons.for_data(data)) for data in sets] == [["0.1", "0.2", "0.3"]] * 2


@oracles.tensorflow_only
def test_a_model_keeps_its_default_radii_for_other_data(tmp_path):
    options = {"epochs": 1, "epsilons": 5, "verbose": False}
    klc.train(adder(100, 1), (normal(40, 100), Y), dims=1, out=tmp_path, **options)
    louder = (1000 * normal(40, 100, seed=1), Y)
    run = klc.evaluate(tmp_path / "model.keras", louder, verbose=False)
    assert list(run.metrics["test"]["certified_accuracy"]) == ["0.1", "0.2", "0.3"]


def test_l_infinity_figures_are_exact_where_the_worst_change_is_a_corner():
    x = normal(40, 25)
    reach = np.abs(x.mean(1))  # A step of this size in every value takes the sum to 0.
    labels = (x.sum(1) > 0).astype(int)
    model = adder(25)
    np.testing.assert_allclose(klc.predict(model, x, norm="linf").radii, reach, atol=1e-4)
    run = klc.evaluate(model, (x, labels), epsilons=[0.1, 0.2], norm="linf", verbose=False)
    expected = {f"Linf {limit}": np.mean(reach > limit) for limit in (0.1, 0.2)}
    assert run.metrics["test"]["certified_accuracy"] == expected
    assert run.metrics["l2_radii"] == pytest.approx({"Linf 0.1": 0.5, "Linf 0.2": 1})


def test_an_l_infinity_interval_is_reached_by_a_corner():
    dense = keras.layers.Dense(1, use_bias=False, kernel_initializer="ones")
    model = oracles.model_of((25,), dense)
    found = klc.predict(model, np.zeros((1, 25)), task="regression", epsilon=0.1, norm="linf")
    assert 2.5 <= found.upper[0, 0] < 2.501
    with pytest.raises(ValueError, match="one size"):
        klc.predict(oracles.model_of((None, 2), keras.layers.GlobalMaxPooling1D()), [], norm="linf")


def test_the_radius_of_a_noise_covers_99_in_100_of_its_draws():
    radii = Asked(noise=0.02).radii(klc.data.load((images(4), Y)), {"1": 1.0}, {})
    lengths = np.linalg.norm(0.02 * normal(20_000, 48), axis=1)
    assert np.mean(lengths < radii.l2["noise"]) == pytest.approx(0.99, abs=0.003)
    assert list(radii.l2) == ["noise", "1"]


def test_captures_pair_by_name_and_are_measured_as_the_model_gets_them(tmp_path):
    model = klc.models.MLP(3, width=2, input_shape=(4, 4, 3), classes=2)
    random = np.random.default_rng(0)
    for name in "abc":
        scene = random.integers(10, 240, (16, 16, 3))
        for folder, file in (("one", f"{name}.png"), ("two", f"{name.upper()}.bmp")):
            (tmp_path / folder).mkdir(exist_ok=True)
            noisy = scene + random.integers(-2, 3, scene.shape)
            Image.fromarray(noisy.astype("uint8")).save(tmp_path / folder / file)
    folders = (tmp_path / "one", tmp_path / "two")
    first, second = (klc.data.prepare(model, folder).reshape(3, -1) for folder in folders)
    data = klc.data.load((images(4), Y))
    radius = Asked(captures=folders).radii(data, {}, {}).l2["captures"]
    assert radius == pytest.approx(np.linalg.norm(first - second, axis=1).max(), rel=1e-4)

    image_files.save(tmp_path / "two/lone.png", image_files.pixels(0))
    with pytest.raises(ValueError, match=r"lone\.png has no file of its name"):
        Asked(captures=folders).radii(data, {}, {})


def test_captures_in_arrays_are_in_the_units_of_the_data():
    x = (255 * images(4)).astype("uint8") // 2
    data = klc.data.load((x, Y))
    radius = Asked(captures=(x, x + 3)).radii(data, {}, {}).l2["captures"]
    assert radius == pytest.approx(3 / 255 * math.sqrt(48), rel=1e-5)
    with pytest.raises(ValueError, match="equally many"):
        Asked(captures=(x, x[:5])).radii(data, {}, {})


def test_the_gap_is_the_median_distance_to_the_nearest_sample_of_another_class():
    split = klc.data.load((1e4 + normal(40, 5), Y), dims=0).train
    x, y = split.arrays()
    apart = np.where(y[:, None] != y, distance.cdist(x, x), np.inf)
    assert neighbours.usual_gap(split).distance == pytest.approx(np.median(apart.min(1)), rel=1e-3)


def blocks_for(data, kind):
    section = radius_guide.section(Asked([0.5, 2]).radii(data, {}, {}))
    return [block for block in section.blocks if isinstance(block, kind)]


@pytest.mark.parametrize("shape", [(30, 2), (5, 4, 3), (3, 4, 5, 1)])
def test_each_shown_copy_lies_at_its_radius(shape):
    x = np.random.default_rng(0).random((40, *shape))
    (changes,) = blocks_for(klc.data.load((x, Y), dims=len(shape) - 1), findings.Changes)
    for copies in changes.ways.values():
        lengths = [np.linalg.norm(copy - changes.sample) for copy in copies.values()]
        assert lengths == pytest.approx([0.5, 2])


def test_a_shown_row_keeps_its_categories():
    frame = pd.DataFrame({"size": 100 * normal(40), "kind": list("abcde") * 8, "label": Y})
    data = klc.data.load(frame)
    terms, row = blocks_for(data, Table)
    (_, *sizes), (_, *kinds) = row.rows
    moves = np.abs(np.array(sizes[1:], float) - float(sizes[0])) / data.train.cells["size"].std()
    assert moves == pytest.approx([0.5, 2], rel=0.03) and len(set(kinds)) == 1
    assert [line[2] for line in terms.rows] == ["0.5", "2"]  # One value can move.


@pytest.mark.parametrize(
    ("task", "y"),
    [
        ("regression", normal(40)),
        ("multilabel", np.c_[Y, np.arange(40) % 3 == 0]),
        ("segmentation", (images(4)[..., 0] > 0.5).astype(int)),
    ],
)
@pytest.mark.slow
def test_every_task_reports_them(tmp_path, task, y):
    x = images(4)
    head = [keras.layers.Dense(2)]
    if task != "segmentation":
        head = [keras.layers.Flatten(), keras.layers.Dense(y[0].size)]
    options = {"noise": 0.01, "captures": (x, x + 0.25), "method": "global", "verbose": False}
    model = oracles.model_of((4, 4, 3), *head)
    run = klc.evaluate(model, (x, y), task=task, out=tmp_path, **options)
    assert run.metrics["l2_radii"]["captures"] == pytest.approx(0.25 * math.sqrt(48))
    assert "certified noise" in str(run)
    assert "share of the gap" in (tmp_path / "report.html").read_text()


def test_the_noise_of_a_sound_is_given_in_decibels(tmp_path):
    data = klc.data.load(sound_files.sound_folders(tmp_path))
    (terms,) = blocks_for(data, Table)
    (changes,) = blocks_for(data, findings.Changes)
    ratio = np.sum(changes.sample**2) / 0.5**2
    assert terms.rows[0][terms.header.index("signal to noise")] == f"{10 * np.log10(ratio):.0f} dB"


def test_a_noise_in_a_prepared_table_is_said_to_count_deviations():
    frame = pd.DataFrame({"dose": 0.01 * normal(40), "kind": list("abcde") * 8, "label": Y})
    for columns, is_said in ((["dose", "kind", "label"], True), (["dose", "label"], False)):
        radii = Asked(noise=0.005).radii(klc.data.load(frame[columns]), {}, {})
        assert ("standard deviations of each column" in radii.remarks[-1]) == is_said
