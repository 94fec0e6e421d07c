"""Which samples the jobs refine, for how long, and where the local figures show."""

import csv
import itertools
import math
import types

import keras
import numpy as np
import pytest
from keras import layers
from PIL import Image

import keras_lipconv as klc
from keras_lipconv.tasks import probing, refining
from keras_lipconv.tasks.refining import Refinement
from keras_lipconv.tasks.robustness import Attack
from keras_lipconv.workflows import train as training
from keras_lipconv.workflows.audit import audit
from tests import stand_in
from tests.commands import call, read
from tests.oracles import model_of

pytestmark = pytest.mark.usefixtures("usual_method", "blank_plots")

# The last is wrong, and the one before it is certified at both radii.
X = stand_in.rows_at([0.04, 0.08, 0.19, 0.3, 0.15])
Y = np.array([0, 0, 0, 0, 1])
EPSILONS = {"0.1": 0.1, "0.2": 0.2}


@pytest.fixture
def calls(monkeypatch):
    return stand_in.doubling(monkeypatch)


@pytest.fixture(scope="module")
def identity():
    return model_of((2,), layers.Identity())


def ticking(monkeypatch, module, step):
    """Give a module a clock that is `step` seconds later at each look."""
    ticks = itertools.count(0, step)
    monkeypatch.setattr(module, "time", types.SimpleNamespace(monotonic=lambda: next(ticks)))


def test_evaluate_refines_the_undecided_and_shows_both_figures(identity, calls, tmp_path):
    run = klc.evaluate(identity, (X, Y), epsilons=EPSILONS, box=(0, math.inf), out=tmp_path)

    (refined,) = calls
    assert refined.inputs.tolist() == X[[2, 1, 0]].tolist()  # The nearest to its next radius first.
    assert refined.enough.tolist() == [0.2] * 3 and refined.box.low.tolist() == [0, 0]
    test = read(tmp_path / "metrics.json")["test"]
    assert test.pop("local") == {
        "certified_accuracy": {"0.1": 0.6, "0.2": 0.4},
        "attacked_accuracy": {"0.1": 0.6, "0.2": 0.4},
        "undecided": 3,
        "refined": 3,
        "box": [0, None],
    }
    plain = klc.evaluate(identity, (X, Y), epsilons=EPSILONS, method="global")
    assert test == plain.metrics["test"] and "local" not in str(plain) and len(calls) == 1
    assert str(run).splitlines()[2].split() == ["test,", "local", "5", "80.0%", "60.0%", "40.0%"]
    for text in (str(run), (tmp_path / "report.html").read_text()):
        assert "refined all 3 undecided" in text and "all values in [0, inf]" in text
    with open(tmp_path / "radii.csv") as file:
        rows = [[float(row["radius"]), float(row["local_radius"])] for row in csv.DictReader(file)]
    expected = [[0.04, 0.08], [0.08, 0.16], [0.19, 0.38], [0.3, 0.3], [0, 0]]
    np.testing.assert_allclose(rows, expected, atol=1e-5)


def test_what_is_still_undecided_is_attacked(monkeypatch):
    # Its Lipschitz bound is 10 times its slope, and the stand-in only doubles the radii.
    stretch = layers.Rescaling([1.0, 1.0, 10.0])
    model = model_of((3,), stretch, layers.Lambda(lambda x: x[:, :2]))
    x = np.pad(X, [(0, 0), (0, 1)])
    stand_in.doubling(monkeypatch)

    run = klc.evaluate(model, (x, Y), epsilons=EPSILONS)

    local = run.metrics["test"]["local"]
    assert local["certified_accuracy"] == {"0.1": 0, "0.2": 0}
    assert local["attacked_accuracy"] == {"0.1": 0.4, "0.2": 0.2}
    title, figures = str(run).splitlines()[3].split(")")
    assert title == "test, attacked (no proof" and figures.split()[1:] == [
        "80.0%",
        "40.0%",
        "20.0%",
    ]
    assert "PGD on the 4 row(s)" in str(run)

    ticking(monkeypatch, probing, 1e6)
    late = klc.evaluate(model, (x, Y), epsilons=EPSILONS)
    assert late.metrics["test"]["local"]["attacked_accuracy"] == {"0.1": 0.8, "0.2": 0.8}
    assert "PGD on 0 of the 4" in str(late)


def test_refining_stops_when_time_runs_out(monkeypatch):
    ticking(monkeypatch, refining, 4)  # Each chunk takes 4 s.
    radii = np.linspace(0.01, 0.99, 100)
    sizes = []

    def search(positions, enough):
        sizes.append(len(positions))
        return np.full(len(positions), 2.0)

    larger, effort = refining.refine(search, radii, np.ones((100, 1)), 10, show_progress=False)

    assert sizes == [8, 12, 8]  # As many as the time left allows, and at least 8.
    assert larger.tolist() == [*radii[:72], *[2] * 28]
    assert "refined 28 of 100 undecided rows, and then the limit of 10 s" in effort.remark("row")


def test_train_spends_a_share_of_its_own_time(calls, monkeypatch):
    ticking(monkeypatch, training, 100)
    run = klc.train("mlp-3", "digits", width=4, epochs=1, verbose=False)
    assert run.evaluation.refined.effort.seconds == 20
    assert run.metrics["test"]["local"]["refined"] == sum(len(each.inputs) for each in calls) > 0
    assert "local" not in run.metrics["train"]
    assert Refinement().after_fitting(1).limit == 3
    assert Refinement(seconds=1).after_fitting(100).limit == 1


def test_several_labels_are_refined_too(identity, calls):
    x = np.float32([[0.08, -1], [1, -1], [0.15, 1]])
    run = klc.evaluate(identity, (x, [[1, 0]] * 3), task="multilabel", epsilons=0.1)
    assert run.metrics["test"]["certified_accuracy"] == {"0.1": 1 / 3}
    assert run.metrics["test"]["local"]["certified_accuracy"] == {"0.1": 2 / 3}
    assert "every label right, local" in str(run)


def test_a_task_without_a_local_method_stays_global_or_refuses(identity):
    assert "local" not in klc.evaluate(identity, (X, X), task="regression").metrics["test"]
    for option in ({"method": "local"}, {"box": (0, 1)}, {"refine_seconds": 1}):
        with pytest.raises(ValueError, match="'regression' has only the global method"):
            klc.evaluate(identity, (X, X), task="regression", **option)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "exact"}, "`method` must be one of"),
        ({"method": "global", "box": (0, 1)}, "`box` needs"),
        ({"method": "global", "refine_seconds": 1}, "`refine_seconds` needs"),
        ({"refine_seconds": math.nan}, "`refine_seconds` must be above 0"),
        ({"box": (0, [1, 1])}, "must be two numbers"),
    ],
)
def test_bad_options_show_before_anything_is_read(options, message):
    with pytest.raises(ValueError, match=message):
        klc.evaluate("no model", "no data", **options)


def test_the_attack_spares_what_it_broke_and_audits_the_local_radii(calls):
    # The last layer's bound is 1.6 times its slope, so twice a radius is a quarter too much.
    stretch = layers.Rescaling([1.0, 1.0, 1.6])
    model = model_of((3,), stretch, layers.Lambda(lambda x: x[:, :2]))
    x = np.pad(stand_in.rows_at([0.08, 0.12, 0.21, 0.4]), [(0, 0), (0, 1)])
    attack = Attack("pgd", EPSILONS, steps=5, restarts=1, refinement=Refinement())

    result = audit(model, (np.vstack([x, x[0] + 1]), [0, 0, 0, 0, 1]), attack)

    (refined,) = calls
    assert refined.inputs.tolist() == x[[1, 2]].tolist() and refined.enough.tolist() == [0.1, 0.2]
    assert result.certified == {"0.1": 0.4, "0.2": 0.2} and result.broken == ["1", "2"]
    local = {"certified": {"0.1": 0.6, "0.2": 0.4}, "undecided": 2, "refined": 2}
    assert result.as_json()["local"] == local and "certified, local" in str(result)


def test_a_box_for_images_is_in_the_units_of_their_radii(calls, tmp_path, capsys):
    model = model_of((2, 2, 1), layers.Rescaling(1 / 255), layers.Flatten())
    model.save(tmp_path / "model.keras")
    image = np.full((4, 4), 100, "uint8")
    image[0, 0] = 150
    Image.fromarray(image).save(tmp_path / "image.png")
    words = ["predict", tmp_path / "model.keras", tmp_path / "image.png"]

    assert call(*words, "--method", "local", "--box", "0,1") == 0
    assert "keep every value in [0, 1]" in capsys.readouterr().out
    klc.predict(model, image[:2, :2], input_max=255, method="local", box=(0.25, 0.75))
    limits = [(each.box.low.min(), each.box.high.max()) for each in calls]
    assert limits == [(0, 255), (63.75, 191.25)]

    assert call(*words, "--method", "local", "--box", "0.25,0.75") == 1
    assert "--box must include all of 0 to 1" in capsys.readouterr().err
    assert call(*words, "--box", "0,1") == 1
    assert "--box needs --method local" in capsys.readouterr().err
    with pytest.raises(ValueError, match="For images, `box` must be two numbers"):
        klc.predict(model, tmp_path / "image.png", method="local", box=(0, np.ones(1)))


def test_enlarged_files_are_refined_in_their_own_units(calls, tmp_path):
    weights = keras.initializers.Constant(np.outer(np.ones(16), [1, -1]) / 4)
    bias = keras.initializers.Constant([-2, 2])  # The class turns at a mean of 0.5.
    model = model_of((4, 4, 1), layers.Flatten(), layers.Dense(2, None, True, weights, bias))
    for name, level in (("0", 153), ("1", 102)):
        (tmp_path / name).mkdir()
        Image.fromarray(np.full((2, 2), level, "uint8")).save(tmp_path / name / "image.png")

    run = klc.evaluate(model, tmp_path, epsilons=0.3, box=(0, 1))

    factor = run.evaluation.data.test.stretches[0].factor
    assert factor > 2
    np.testing.assert_allclose(calls[0].enough, [0.3 * factor] * 2)
    local = run.evaluation.refined.certificate
    np.testing.assert_allclose(local.global_radii, 0.4 / factor, rtol=1e-4)
    np.testing.assert_allclose(local.radii, 0.8 / factor, rtol=1e-4)
    with pytest.raises(ValueError, match="must include all of 0 to 1"):
        klc.evaluate(model, tmp_path, epsilons=0.3, box=(0.25, 0.75))


def test_the_local_method_lands_between_the_global_one_and_the_attack():
    model = model_of((4,), layers.Dense(16, "relu"), layers.Dense(16, "relu"), layers.Dense(3))
    x = np.random.default_rng(0).normal(size=(24, 4)).astype("float32")
    data = (x, klc.predict(model, x).predictions)
    epsilons = {"0.1": 0.1}

    test = klc.evaluate(model, data, epsilons=epsilons, refine_seconds=math.inf).metrics["test"]
    result = audit(model, data, Attack("pgd", epsilons, restarts=1, refinement=Refinement()))

    local = test["local"]["certified_accuracy"]["0.1"]
    assert test["certified_accuracy"]["0.1"] < local <= result.attacked["0.1"]
    assert result.certified["0.1"] < result.local["0.1"] and not result.broken
