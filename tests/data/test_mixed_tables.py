"""Tables with categories, dates, units and missing cells."""

import numpy as np
import pandas as pd
import pytest
from sklearn import compose, impute, pipeline, preprocessing

import keras_lipconv as klc
from keras_lipconv.data.tables import new_rows
from keras_lipconv.models.preparation import MARK, NumberColumn, Preparation

RANDOM = np.random.default_rng(0)
COUNT = 90
FRAME = pd.DataFrame(
    {
        "id": np.arange(COUNT) + 100,
        "name": [f"Person, number {chr(65 + n % 26)}{n}x" for n in range(COUNT)],
        "income": RANDOM.normal(40_000, 9000, COUNT).round(2),
        "age": np.where(np.arange(COUNT) % 7 == 3, np.nan, RANDOM.integers(18, 80, COUNT)),
        "town": RANDOM.choice(np.array(["New York", "Köln", "Lyon", None]), COUNT),
        "smokes": RANDOM.random(COUNT) < 0.4,
        "joined": pd.Timestamp("2021-01-01") + pd.to_timedelta(RANDOM.integers(0, 900, COUNT), "D"),
        "label": RANDOM.choice(["stays", "leaves"], COUNT),
    }
)
FEATURES = ["income", "age", "town", "smokes", "joined"]
CSV = {"index": False}


def load(tmp_path, table, **options):
    text = table if isinstance(table, str) else table.to_csv(**CSV)
    (tmp_path / "table.csv").write_text(text, "utf-8", newline="")
    return klc.data.load(tmp_path / "table.csv", **options)


def column(data, name):
    return next(each for each in data.preparation.columns if each.name == name)


def positions(split):
    return [int(split.name(index).split(":")[-1]) - 2 for index in range(len(split))]


def same(data, other):
    pairs = zip(data.splits.values(), other.splits.values(), strict=True)
    return all(np.array_equal(one.arrays()[0], two.arrays()[0]) for one, two in pairs)


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return load(tmp_path_factory.mktemp("clean"), FRAME)


@pytest.mark.parametrize("validation", [0, 0.3])
def test_rows_are_those_of_a_pipeline_fitted_on_the_training_rows(validation, tmp_path):
    data = load(tmp_path, FRAME, validation=validation)
    days = (FRAME.joined - pd.Timestamp("1970-01-01")).dt.days
    cells = FRAME.assign(joined=days, town=FRAME.town.fillna("").str.lower())
    train = cells.iloc[positions(data.train)]

    def scaled():
        return pipeline.make_pipeline(
            preprocessing.StandardScaler(), impute.SimpleImputer(strategy="median")
        )

    oracle = compose.make_column_transformer(
        (scaled(), ["income", "age"]),
        (impute.MissingIndicator(), ["age"]),
        (preprocessing.OneHotEncoder(sparse_output=False), ["town", "smokes"]),
        (scaled(), ["joined"]),
    ).fit(train)
    marks = [1, 1, *[MARK] * 7, 1]
    for split in data.splits.values():
        expected = oracle.transform(cells.iloc[positions(split)]) * marks
        np.testing.assert_allclose(split.arrays()[0], expected, atol=1e-6)
    assert data.columns[2:5] == ("age is missing", "town is missing", "town is köln")
    assert "'id'" in data.notes[0] and "free text, and are left out: 'name'" in data.notes[1]


@pytest.mark.parametrize(
    "text",
    [
        FRAME.to_csv(sep=";", decimal=",", date_format="%d.%m.%Y", lineterminator="\r\n", **CSV),
        FRAME.to_csv(date_format="%m/%d/%Y", na_rep="NA", **CSV).replace("True", "TRUE"),
        FRAME.to_csv(date_format="%d/%m/%y 0:00", na_rep="?", sep="\t", **CSV),
        FRAME.to_csv(date_format="%d-%b-%Y", na_rep="#N/A", **CSV),
        FRAME.to_csv(date_format="%B %d, %Y", **CSV),
        FRAME.to_csv(date_format="%Y-%m-%dT02:00:00+02:00", **CSV),
        FRAME.assign(income=FRAME.income.map("${:,.2f}".format)).to_csv(**CSV),
        FRAME.assign(age=FRAME.age.map("{:.0f} years".format, "ignore")).to_csv(**CSV),
        FRAME.to_csv(**CSV).replace("Lyon", "LYON.", 3),
        FRAME.assign(smokes=FRAME.smokes * 1.0).to_csv(),
        "\ufeffOur customers in May\nas of today\n\n" + FRAME.to_csv(**CSV),
        FRAME.to_csv(header=False, columns=[*FEATURES, "label"], **CSV),
    ],
    ids=range(12),
)
def test_each_way_to_save_it_gives_the_same_rows(text, clean, tmp_path):
    data = load(tmp_path, text, label_column="label" if "label" in text else 6)
    assert same(data, clean) and data.fingerprint == clean.fingerprint


def test_workbooks_and_frames_give_the_same_rows(clean, tmp_path):
    FRAME.to_excel(tmp_path / "book.xlsx", startrow=2, **CSV)
    typed = FRAME.astype({"town": "category", "age": "Int64"})
    for source in (tmp_path / "book.xlsx", FRAME, (typed.drop(columns="label"), FRAME.label)):
        assert same(klc.data.load(source), clean)
    assert klc.data.load((clean.train, clean.test)).preparation == clean.preparation


def test_a_gap_in_the_test_table_alone_is_filled_from_the_training_table(tmp_path):
    numbers = FRAME[["income", "age", "label"]]
    train = numbers[:60].dropna()
    train.to_csv(tmp_path / "train.csv", **CSV)
    numbers[60:].iloc[:, ::-1].to_csv(tmp_path / "test.csv", **CSV)
    pairs = [(part.drop(columns="label"), part.label) for part in (train, numbers[60:])]
    expected = (numbers.age[60:].fillna(train.age.median()) - train.age.mean()) / train.age.std(
        ddof=0
    )
    for source in (tmp_path, pairs):
        np.testing.assert_allclose(klc.data.load(source).test.arrays()[0][:, 1], expected, 1e-5)


def test_bare_numbers_stay_as_they_are_unless_asked(tmp_path):
    table = FRAME[["name", "income", "smokes", "label"]]
    assert load(tmp_path, table).train.arrays()[0].max() > 40_000
    data = load(tmp_path, table, standardize=True)
    assert data.train.arrays()[0][:, 0].std() == pytest.approx(1)


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        (["0", "1", "2", "3+", "1", "2"], "category"),
        (["1st", "2nd", "3rd"], "category"),
        (["12%", "7.5%", "", "80%", "1%", "3%"], "number"),
        (["2024-01", "2024-05", "2023-12"], "date"),
    ],
)
def test_a_columns_kind_follows_from_its_cells(cells, kind, tmp_path):
    data = load(tmp_path, FRAME.assign(more=np.resize(cells, COUNT)))
    assert column(data, "more").kind == kind
    if kind == "number":
        assert data.train.cells.more.max() == 0.8


def test_codes_and_unwanted_columns_are_named(tmp_path):
    table = FRAME.assign(store_id=RANDOM.choice([4, 7, 9], COUNT))
    with pytest.raises(ValueError, match="'store_id' could be ids or features"):
        load(tmp_path, table)
    data = load(tmp_path, table, category_columns="store_id", ignore_columns="town,7")
    assert [each.name for each in data.preparation.columns] == [
        "income",
        "age",
        "smokes",
        "store_id",
    ]
    assert column(data, "store_id").categories == ("4", "7", "9")


def test_of_thousands_of_categories_the_commonest_are_kept():
    codes = np.r_[np.repeat(np.arange(1500), 2), np.repeat(np.arange(100), 30)]
    frame = pd.DataFrame({"x": RANDOM.normal(size=len(codes)), "zip": [f"z{n}" for n in codes]})
    data = klc.data.load((frame, RANDOM.integers(0, 2, len(codes))))
    assert set(column(data, "zip").categories) == {f"z{n}" for n in range(100)}
    is_other = data.test.cells.zip.str[1:].astype(int) >= 100
    assert (data.test.arrays()[0][:, 1:].any(axis=1) == ~is_other).all()


def test_dates_that_could_be_read_in_two_ways_are_asked_about(tmp_path):
    table = FRAME.assign(joined=np.resize(["01/02/2024", "03/04/2024"], COUNT))
    with pytest.raises(ValueError, match=r"line 2: 'joined' has '01/02/2024'.*`date_order"):
        load(tmp_path, table)
    for order, first in (("dmy", "2024-02-01"), ("mdy", "2024-01-02")):
        data = load(tmp_path, table, date_order=order)
        assert data.train.cells.joined.min() == np.datetime64(first).astype(int)
        later, _ = new_rows.cells_in([tmp_path / "table.csv"], data.preparation)
        assert later.joined.min() == np.datetime64(first).astype(int)
    by_year = Preparation((NumberColumn("joined", date_order="ymd"),))
    with pytest.raises(ValueError, match=r"Write the dates as 2024-12-31\.$"):
        new_rows.cells_in([tmp_path / "table.csv"], by_year)


@pytest.mark.parametrize(
    ("name", "cell"),
    [("joined", "2023-02-30"), ("joined", "soon"), ("joined", "01/02/2023"), ("income", "12 kg")],
)
def test_a_mistyped_cell_is_refused_by_its_line(name, cell, tmp_path):
    table = FRAME.astype({name: str})
    table.loc[4, name] = cell
    with pytest.raises(ValueError, match=f"line \\d: '{name}' has '{cell}'"):
        load(tmp_path, table)


@pytest.mark.parametrize(
    "leak",
    [
        FRAME.label.map({"stays": "no", "leaves": "yes"}),
        FRAME.income.where(FRAME.label == "leaves"),
    ],
)
def test_a_column_that_gives_the_label_away_is_refused(leak, tmp_path):
    table = FRAME.assign(notice=leak)
    with pytest.raises(ValueError, match=r"'notice' alone gives the answer.*`ignore_columns`"):
        load(tmp_path, table)
    assert load(tmp_path, table, feature_columns="income,notice").preparation


def test_leaks_among_bare_numbers_and_of_amounts(tmp_path):
    table = FRAME[["income", "label"]].assign(code=(FRAME.label == "stays") * 5)
    assert "'code' alone gives the answer" in load(tmp_path, table).notes[-1]
    with pytest.raises(ValueError, match="'income' alone gives the answer"):
        klc.data.load((FRAME[FEATURES], np.log(FRAME.income)), task="regression")


def test_an_accountants_negatives_are_read(tmp_path):
    data = load(tmp_path, FRAME.assign(more=np.resize(["($1,200.50)", "$7.25", "$3.00-"], COUNT)))
    assert set(data.train.cells.more) == {-1200.5, 7.25, -3}


def test_a_row_of_totals_is_refused(tmp_path):
    with pytest.raises(ValueError, match="line 92: this seems to be a row of totals"):
        load(tmp_path, FRAME.to_csv(**CSV) + ",Total,3600000,,,,,stays\n")


def test_a_table_of_categories_alone_is_refused(tmp_path):
    with pytest.raises(ValueError, match="a radius would cover nothing"):
        load(tmp_path, FRAME[["town", "smokes", "label"]])


def test_a_frames_column_of_splits_is_no_feature():
    with pytest.raises(ValueError, match=r"'part' .* marks a split"):
        klc.data.load((FRAME[FEATURES].assign(part=["train", "test"] * 45), FRAME.label))
