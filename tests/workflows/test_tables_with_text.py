"""A table with categories, dates and missing cells, through the jobs and the commands."""

import keras
import numpy as np
import pandas as pd
import pytest

import keras_lipconv as klc
from keras_lipconv.data.rows import converting
from keras_lipconv.models.pixels import preparation_of
from tests import oracles
from tests.commands import call, read

pytestmark = oracles.tensorflow_only
RANDOM = np.random.default_rng(0)
COUNT = 160
SIDES = np.arange(COUNT) % 2
DAYS = pd.to_timedelta(RANDOM.integers(0, 400, COUNT) + 200 * SIDES, "D")
FRAME = pd.DataFrame(
    {
        "<b>income": RANDOM.normal(40_000 + 15_000 * SIDES, 9000).round(),
        "pH": np.where(np.arange(COUNT) % 5, RANDOM.normal(7 + 0.02 * SIDES, 0.02), np.nan),
        "plan": RANDOM.choice(["free", "paid", "trial"], COUNT),
        "joined": pd.Timestamp("2022-01-01") + DAYS,
    }
)
LABELLED = FRAME.assign(label=np.where(SIDES, "yes", "no"))
MOVING = ["<b>income", "pH", "joined"]
QUICK = {"epochs": 1, "width": 8, "method": "global", "verbose": False}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("table")
    LABELLED.to_csv(folder / "t.csv", index=False)
    options = ["--width", 8, "--epochs", 8, "--batch-size", 16, "--learning-rate", 0.03]
    options += ["--validation", 0.2, "--method", "global"]
    assert call("train", "--data", folder / "t.csv", *options, "--out", folder / "run") == 0
    return folder


@pytest.fixture(scope="module")
def model(folder):
    return klc.models.load(folder / "run/model.keras")


def moved(frame, changes):
    """Add these changes to a frame's columns, in their own units."""
    frame = frame.copy()
    for name, change in changes.items():
        change = np.nan_to_num(change)
        frame[name] += pd.to_timedelta(change, "D") if name == "joined" else change
    return frame


def classes(model, frame):
    return model.predict_on_batch(klc.data.prepare(model, frame)).argmax(1)


def test_the_run_is_evaluated_again_from_any_form_of_its_table(folder, model):
    metrics = read(folder / "run/metrics.json")
    assert metrics["test"]["accuracy"] > 0.75
    assert list(metrics["test"]["certified_accuracy"]) == ["0.1", "0.2", "0.3"]
    assert metrics["columns_per_radius"]["<b>income"] == pytest.approx(11_700, 0.15)
    report = (folder / "run/report.html").read_text("utf-8")
    assert "Radii by column" in report and "joined (days)" in report and "<b>income" not in report
    for data in (LABELLED.iloc[::-1, ::-1], klc.data.load(folder / "t.csv")):
        again = klc.evaluate(model, data, verbose=False).metrics["test"]
        assert again["count"] == metrics["test"]["count"]
        assert again["mean_radius"] == pytest.approx(metrics["test"]["mean_radius"], 1e-4)
    with pytest.raises(ValueError, match="Give it a file or a DataFrame"):
        klc.evaluate(model, (klc.data.prepare(model, FRAME), SIDES), verbose=False)


def test_predict_finds_columns_by_name_and_writes_their_radii(folder, model, capsys):
    new = FRAME.iloc[:, ::-1].assign(other="x")
    new.to_csv(folder / "new.csv", sep=";", decimal=",", date_format="%d.%m.%Y")
    assert (
        call("predict", folder / "run/model.keras", folder / "new.csv", "--out", folder / "p.csv")
        == 0
    )
    assert "a missing cell stays missing" in capsys.readouterr().out
    written = pd.read_csv(folder / "p.csv")
    found = klc.predict(model, FRAME)
    assert list(found.column_radii) == MOVING
    for name, radii in found.column_radii.items():
        np.testing.assert_allclose(written[f"radius of {name}"], radii, 1e-4)
    assert (written["radius of pH"].isna() == FRAME.pH.isna()).all()
    np.testing.assert_allclose(klc.predict(model, FRAME[5:6]).radii, found.radii[5:6], 1e-4)

    with pytest.raises(ValueError, match="no one column 'plan', which the model takes"):
        klc.predict(model, FRAME.drop(columns="plan"))
    with pytest.raises(ValueError, match="must be a table or a DataFrame"):
        klc.predict(model, np.zeros((1, 7)))
    with pytest.raises(ValueError, match="leave out `box`"):
        klc.predict(model, FRAME, method="local", box=(0, 1))
    with pytest.warns(UserWarning, match="'plan' has a category .* such as 'gold'"):
        klc.predict(model, FRAME.assign(plan="gold"))
    with pytest.warns(UserWarning, match="'joined' is missing"):
        assert np.isnan(klc.predict(model, FRAME.assign(joined="")).column_radii["joined"]).all()


@pytest.mark.parametrize("method", ["global", pytest.param("local", marks=pytest.mark.slow)])
def test_no_change_of_the_cells_within_their_radii_alters_the_class(method, model):
    frame = FRAME[:24]
    found = klc.predict(model, frame, method=method)
    shares = RANDOM.normal(size=(100, 3))
    shares = np.r_[np.eye(3), -np.eye(3), shares / np.linalg.norm(shares, axis=1, keepdims=True)]
    many = pd.concat([frame] * len(shares))
    before = np.tile(found.predictions, len(shares))
    changes = {
        name: np.outer(share, found.column_radii[name]).ravel()
        for name, share in zip(MOVING, shares.T, strict=True)
    }
    assert (classes(model, moved(many, changes)) == before).all()
    further = moved(many, {name: 3 * change for name, change in changes.items()})
    assert (classes(model, further) != before).reshape(-1, len(frame)).any(0).mean() > 0.7


def test_an_attack_leaves_categories_and_missing_cells_alone(model):
    x = klc.data.prepare(model, FRAME)
    attacker = klc.attacks.Attacker(model)
    can_move = np.zeros(x.shape, bool)
    can_move[:, [0, 6]] = True
    can_move[:, 1] = FRAME.pH.notna()
    for attack in (attacker.pgd_l2, attacker.fgsm):
        assert ((attack(x, SIDES, 0.5, clip=None) != x) == can_move).all()


@pytest.mark.slow
def test_an_export_says_how_to_prepare_a_row(folder, model):
    klc.export_model(model, folder / "saved")
    rule = read(folder / "saved/assets.extra/keras_lipconv.json")["input"]
    frame = FRAME.assign(joined=(FRAME.joined - pd.Timestamp("1970-01-01")).dt.days)
    values = []
    for entry in rule["preparation"]:
        cells = frame[entry["name"]]
        if entry["kind"] == "category":
            values += [rule["mark"] * (cells == category) for category in entry["categories"]]
            continue
        values.append((cells.fillna(entry["fill"]) - entry["mean"]) * entry["factor"])
        if entry["marks_missing"]:
            values.append(rule["mark"] * cells.isna())
    np.testing.assert_allclose(np.transpose(values), klc.data.prepare(model, FRAME), 1e-6)


@pytest.mark.exhaustive
def test_no_change_of_the_cells_within_their_radii_leaves_an_interval():
    price = FRAME["<b>income"] / 10 + 500 * (FRAME.plan == "paid") + RANDOM.normal(0, 200, COUNT)
    for table in (FRAME, FRAME[["<b>income", "pH"]].fillna(7)):
        run = klc.train(None, table.assign(price=price), label_column="price", **QUICK)
        found = klc.predict(run.model, table)
        assert found.column_radii["<b>income"][0] > 500
        used = []
        for name, radii in found.column_radii.items():
            rows = klc.data.prepare(run.model, moved(table, {name: radii}))
            change = run.model.predict_on_batch(rows) - found.values
            used.append(np.abs(change) / (found.upper - found.values))
        assert 0.3 < np.max(used) <= 1


@pytest.mark.exhaustive
def test_several_labels_are_learnt_from_such_a_table():
    table = FRAME.assign(late=SIDES, large=RANDOM.integers(0, 2, COUNT))
    run = klc.train(None, table, label_column="late,large", **QUICK)
    found = klc.predict(run.model, FRAME)
    assert found.predictions.shape == (COUNT, 2) and list(found.column_radii) == MOVING


def test_a_teacher_gets_the_rows_as_it_prepares_them(model):
    student = klc.data.load(LABELLED.iloc[:, ::-1].assign(more=1.5 * DAYS.days % 7), seed=3)
    convert = converting.for_teacher(student, preparation_of(model), ())
    rows, _ = student.test.arrays()
    frame = FRAME.iloc[student.test.cells.index - 1]
    np.testing.assert_allclose(convert(rows), klc.data.prepare(model, frame), atol=1e-5)
    bare = converting.for_teacher(student, None, ["pH", "<b>income"])(rows)
    expected = frame[["pH", "<b>income"]].fillna(student.train.cells.pH.median())
    np.testing.assert_allclose(bare, expected, 1e-6)
    with pytest.raises(ValueError, match="'plan' is a number for the teacher"):
        converting.for_teacher(student, None, ["plan"])


@pytest.mark.exhaustive
def test_unlabelled_rows_are_prepared_alike_and_hold_no_test_row(model):
    run = klc.train(None, LABELLED[:100], teacher=model, unlabeled=FRAME.iloc[:, ::-1], **QUICK)
    assert run.teacher["model_labelled"] == 60


@pytest.mark.exhaustive
def test_a_stored_model_keeps_its_preparation_when_it_is_trained_further(folder, model):
    more = LABELLED.assign(**{"<b>income": FRAME["<b>income"] + 5000})
    for options in ({}, {"new_head": True}):
        run = klc.train(
            folder / "run/model.keras", more, epochs=1, validation=0.2, verbose=False, **options
        )
        assert preparation_of(run.model) == preparation_of(model)


@pytest.mark.exhaustive
def test_your_own_model_a_search_and_the_attack_take_such_a_table(folder):
    with pytest.raises(ValueError, match="becomes 7 numbers, and the model takes 4"):
        klc.train(oracles.model_of((4,), keras.layers.Dense(2)), LABELLED, verbose=False)
    own = oracles.model_of((7,), keras.layers.Dense(2))
    with pytest.raises(ValueError, match="does not record how"):
        klc.evaluate(own, LABELLED, verbose=False)
    run = klc.train(own, LABELLED, epochs=1, verbose=False)
    assert list(klc.predict(run.model, FRAME).column_radii) == MOVING
    options = {**QUICK, "width": [2, 4], "retrain": 1}
    run = klc.tune(None, LABELLED[:100], unlabeled=FRAME, trials=2, **options)
    assert preparation_of(run.model) == run.evaluation.data.preparation
    assert call("attack", folder / "run/model.keras", "--data", folder / "t.csv") == 0
    assert call("data", folder / "t.csv", "--sheet", folder / "sheet.png") == 0
