import numpy as np
import pandas as pd
import pytest

import keras_lipconv as klc
from keras_lipconv.data.tables import new_rows
from tests.image_files import pixels, save

X = (np.random.default_rng(0).normal(size=(30, 3)) * [1, 2000, 0.05]).round(2)
FRAME = pd.DataFrame(X, columns=["mass", "price (€)", "pH"]).assign(kind=["a", "b", "c"] * 10)
CSV = {"index": False}


def whole(data):
    """All rows in their file's order, with their labels."""
    splits = data.splits.values()
    order = np.argsort([int(s.name(i).split(":")[-1]) for s in splits for i in range(len(s))])
    x, y = (
        np.concatenate(parts)[order] for parts in zip(*(s.arrays() for s in splits), strict=True)
    )
    return x, [data.class_names[label] for label in y]


def written(tmp_path, text, name="table.csv"):
    (tmp_path / name).write_text(text, "utf-8", newline="")
    return tmp_path / name


@pytest.mark.parametrize(
    "text",
    [
        FRAME.to_csv(**CSV),
        FRAME.to_csv(),
        FRAME.to_csv(header=False, **CSV),
        FRAME.to_csv(sep=";", decimal=",", lineterminator="\r\n", **CSV),
        FRAME.to_csv(decimal=",", **CSV),
        FRAME.to_csv(float_format="{:,.2f}".format, **CSV),
        FRAME.to_csv(sep="\t", float_format="%.6E", **CSV).replace("\t-", "\t\u2212"),
        "\ufeffSamples of May\n\n" + FRAME.to_csv(**CSV).replace("\n", ",\n") + ",,,,\n\x1a",
        FRAME[:9].to_csv(**CSV) + FRAME[9:].to_csv(**CSV),
        FRAME.assign(sample_id=list(map(hex, range(30))), No=range(1, 31)).to_csv(**CSV),
        FRAME.iloc[:, [3, 0, 1, 2]].to_csv(**CSV),
    ],
    ids=range(11),
)
def test_each_way_to_save_a_table_gives_the_same_rows(text, tmp_path):
    data = klc.data.load(written(tmp_path, text))
    x, labels = whole(data)
    assert x.tolist() == X.astype("float32").tolist() and labels == FRAME.kind.tolist()
    assert data.noun == "row" and data.columns in ((), ("mass", "price (€)", "pH"))


def test_a_folder_with_the_tables_of_a_competition(tmp_path):
    FRAME[:21].to_csv(tmp_path / "train.csv")
    FRAME.iloc[21:, ::-1].to_excel(tmp_path / "valid.xlsx", **CSV)
    FRAME.drop(columns="kind").to_csv(tmp_path / "test.csv")
    (tmp_path / "README.txt").write_text("Thirty samples, in 3 classes.\n")
    data = klc.data.load(tmp_path)
    assert data.test.arrays()[0].tolist() == X[21:].astype("float32").tolist()
    assert any("test.csv has no labels" in note for note in data.notes)


def test_columns_are_chosen_by_title_or_number(tmp_path):
    frame = FRAME.assign(ill=[-1, 1] * 15, flag=[True, False, False] * 10)
    path = written(tmp_path, frame.to_csv(**CSV))
    with pytest.raises(ValueError, match=r"holds the labels: 'kind', 'ill', 'flag'"):
        klc.data.load(path)
    data = klc.data.load(path, label_column="ill", feature_columns="PH,6")
    assert data.columns == ("pH", "flag") and data.class_names == ("-1", "1")
    assert whole(data)[0].tolist() == frame[["pH", "flag"]].to_numpy("float32").tolist()
    with pytest.raises(ValueError, match="cannot be a feature"):
        klc.data.load(path, label_column="ill", feature_columns=["ill"])
    with pytest.raises(ValueError, match="'mass' holds no classes"):
        klc.data.load(path, label_column="mass", feature_columns="pH", task="classification")


def test_sixteen_measurements_are_no_image(tmp_path):
    frame = pd.DataFrame(np.arange(480).reshape(30, 16) % 97, columns=list("abcdefghijklmnop"))
    path = written(tmp_path, frame.assign(label=FRAME.kind).to_csv(**CSV))
    assert klc.data.load(path).image_shape == (16,)
    assert klc.data.load(path, dims=2).image_shape == (4, 4, 1)


@pytest.mark.parametrize("cell", ["1e99", "1.2.3", "1,5", "12 kg"])
def test_a_cell_that_is_no_number_is_refused_by_its_line(cell, tmp_path):
    frame = FRAME.astype(object)
    frame.loc[4, "pH"] = cell
    with pytest.raises(ValueError, match=r"line 6: 'pH' has .*no finite number"):
        klc.data.load(written(tmp_path, frame.to_csv(**CSV)))


def test_what_could_be_misread_is_refused(tmp_path):
    with pytest.raises(ValueError, match="'1,250' could mark decimals or thousands"):
        klc.data.load(written(tmp_path, "a;b;label\n" + "1,250;3;x\n2,500;4;y\n" * 5))
    with pytest.raises(ValueError, match="line 32: there are more cells than columns"):
        klc.data.load(written(tmp_path, FRAME.to_csv(**CSV) + "1,250,3,4,5\n"))
    with pytest.raises(ValueError, match="`image_dir`"):
        klc.data.load(written(tmp_path, "image_id,w,h,label\n" + "7,30,40,x\n8,50,60,y\n" * 5))


LABELLED = FRAME.rename(columns={"kind": "label", "price (€)": "price"})
HELD = np.arange(30) >= 18


def load(tmp_path, frame, **options):
    return klc.data.load(written(tmp_path, frame.to_csv(**CSV)), **options)


def rows_of(split):
    return split.arrays()[0].tolist()


@pytest.mark.parametrize(
    ("columns", "asked"),
    [
        ({"class": [1, 2, 3] * 10, "survived": [0, 1] * 15}, "'class', 'survived'"),
        ({"quality": [3, 4, 5, 6, 7] * 6, "color": ["red", "white"] * 15}, "'quality', 'color'"),
        ({"label": [1, 2, 3] * 10, "target": [0, 1] * 15}, "'label', 'target'"),
    ],
)
def test_it_asks_where_several_columns_could_be_the_labels(columns, asked, tmp_path):
    with pytest.raises(
        ValueError, match=f"holds the labels: {asked}. Pick one with `label_column`"
    ):
        load(tmp_path, FRAME.drop(columns="kind").assign(**columns))


def test_labels_that_differ_in_case_are_as_the_user_lists_them(tmp_path):
    frame = LABELLED.assign(label=["CO", "Co", "Fe"] * 10)
    with pytest.raises(ValueError, match=r"'CO' and 'Co' differ only in letter case"):
        load(tmp_path, frame)
    assert whole(load(tmp_path, frame, class_order="CO,Co,Fe"))[1] == frame.label.tolist()
    assert whole(load(tmp_path, frame, class_order="Co,Fe"))[1] == ["Co", "Co", "Fe"] * 10


@pytest.mark.parametrize(
    "columns",
    [
        {"is_valid": HELD},
        {"is_test": HELD * 1},
        {"is_train": ~HELD},
        {"train": ~HELD * 1, "test": HELD * 1},
        {"usage": np.where(HELD, "holdout", "training")},
    ],
)
def test_a_column_of_splits_is_used_and_is_no_feature(columns, tmp_path):
    data = load(tmp_path, LABELLED.assign(**columns))
    assert rows_of(data.train) == X[:18].astype("float32").tolist()
    assert rows_of(data.test) == X[18:].astype("float32").tolist()
    unused = load(tmp_path, LABELLED.assign(**columns), split_column="none")
    assert unused.columns == ("mass", "price", "pH")


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"test": HELD * 1}, "'test' .* may say which rows are for testing"),
        ({"partition": HELD * 2}, "'partition' .* may say which rows are for testing"),
        ({"use": ["train", "test", "spare"] * 10}, "'use' .* may say which rows are for testing"),
        ({"is_test": HELD, "is_train": True}, "line 20: the row is marked as both test and train"),
        ({"is_test": ["maybe", 0] * 15}, "line 2: 'is_test' must be 1 or 0"),
    ],
)
def test_unclear_splits_name_their_flag(columns, message, tmp_path):
    with pytest.raises(ValueError, match=f"{message}.*`split_column`"):
        load(tmp_path, LABELLED.assign(**columns))


def test_a_flag_in_the_test_table_does_not_make_its_rows_training_rows(tmp_path):
    LABELLED[:18].assign(is_valid=[0, 0, 0, 1, 1, 1] * 3).to_csv(tmp_path / "train.csv", **CSV)
    LABELLED[18:].assign(is_valid=0).to_csv(tmp_path / "test.csv", **CSV)
    data = klc.data.load(tmp_path)
    assert rows_of(data.test) == X[18:].astype("float32").tolist()
    assert (len(data.train), len(data.splits["validation"])) == (9, 9)


def test_a_frame_does_not_take_a_split_for_a_feature():
    with pytest.raises(ValueError, match=r"'is_test' .* marks a split"):
        klc.data.load((LABELLED.drop(columns="label").assign(is_test=HELD), LABELLED.label))


def workbook(tmp_path, **frames):
    with pd.ExcelWriter(tmp_path / "book.xlsx") as writer:
        for name, frame in frames.items():
            frame.to_excel(writer, sheet_name=name, **CSV)
    return tmp_path / "book.xlsx"


@pytest.mark.parametrize("name", ["train", "measurements"])
def test_a_workbooks_sheets_are_its_splits(name, tmp_path):
    cover = pd.DataFrame({"About": ["Samples of May"]})
    sheets = {"cover": cover, "Test": FRAME.iloc[9:, ::-1], name: FRAME[:9]}
    data = klc.data.load(workbook(tmp_path, **sheets))
    assert rows_of(data.train) == X[:9].astype("float32").tolist()
    assert rows_of(data.test) == X[9:].astype("float32").tolist()


def test_a_second_sheet_of_samples_is_not_dropped(tmp_path):
    with pytest.raises(ValueError, match=r"'June' and 'May' .* have the same columns"):
        klc.data.load(workbook(tmp_path, May=FRAME[:9], June=FRAME[9:]))


@pytest.mark.parametrize(
    ("column", "message"),
    [
        ({"store_id": [4, 7] * 15}, "'store_id' could be ids or features"),
        ({"year": range(1990, 2020)}, "'year' could be ids or features"),
    ],
)
def test_no_column_is_dropped_unasked(column, message, tmp_path):
    with pytest.raises(ValueError, match=f"{message}.*`feature_columns=.mass,price,pH.`$"):
        load(tmp_path, LABELLED.assign(**column))
    data = load(tmp_path, LABELLED.assign(**column), feature_columns="1-3")
    assert whole(data)[0].tolist() == X.astype("float32").tolist()


@pytest.mark.parametrize("separator", [";", ",", "\t"])
def test_a_point_that_may_mark_thousands_is_asked_about(separator, tmp_path):
    text = "price;km;label\n" + "900;10;a\n2.507;20;b\n950;30;a\n3.514;40;b\n" * 3
    with pytest.raises(ValueError, match=r"'price'.*'2.507' could mark decimals or thousands"):
        klc.data.load(written(tmp_path, text.replace(";", separator)))


@pytest.mark.parametrize(
    ("row", "expected"),
    [("2.507;10,5;", [2507, 10.5]), ("2.507;0.5;", [2.507, 0.5]), ("2.507,3.514,", [2.507, 3.514])],
)
def test_other_cells_settle_the_decimal_mark(row, expected, tmp_path):
    text = row[-1].join(["price", "km", "label\n"]) + f"{row}a\n{row}b\n" * 5
    x, _ = new_rows.numbers_in(written(tmp_path, text), ("price", "km"), 2)
    assert x.tolist() == [np.float32(expected).tolist()] * 10


def test_values_that_float32_merges_are_refused_by_name(tmp_path):
    frame = LABELLED.assign(time=1_700_000_000 + 2 * np.arange(30))
    with pytest.raises(ValueError, match=r"column 'time' .* Subtract 1700000000 from each"):
        load(tmp_path, frame)
    with pytest.raises(ValueError, match="column 'time'"):
        klc.data.load((frame.drop(columns="label"), frame.label))
    assert (
        load(tmp_path, frame.assign(time=frame.time + 86_400 * np.arange(30))).columns[3] == "time"
    )


def test_a_wide_table_is_read(tmp_path):
    x = np.random.default_rng(0).normal(size=(14, 5000)).round(3)
    data = load(tmp_path, pd.DataFrame(x).add_prefix("gene").assign(label=["a", "b"] * 7))
    assert whole(data)[0].tolist() == x.astype("float32").tolist()


def test_images_nearby_do_not_change_what_a_table_means(tmp_path):
    frame = LABELLED.assign(mass=np.random.default_rng(0).permutation(30) + 20)
    alone = load(tmp_path, frame)
    for age in frame.mass:
        save(tmp_path / f"seg/images/{age}.png", pixels(age))
    assert load(tmp_path, frame).fingerprint == alone.fingerprint
    with pytest.raises(ValueError, match=r"could name images.*`file_column`.*`dims=0`"):
        load(tmp_path, frame.rename(columns={"mass": "id"}))


def test_predict_is_told_of_no_flag(tmp_path):
    path = written(tmp_path, "mass,pH\n1.5,NA\n")
    for names, message in ((("mass", "pH"), "line 2: 'pH' has 'NA'"), (("mass", "2"), "no one")):
        with pytest.raises(ValueError, match=message) as raised:
            new_rows.numbers_in(path, names, 2)
        assert "--" not in str(raised.value)


@pytest.mark.parametrize(("name", "form"), [("a.tsv", ("%g", "\t")), ("a.txt", ("%15.7e", " "))])
def test_the_rows_of_the_ucr_archive_are_sequences(name, form, tmp_path):
    x = np.random.default_rng(0).normal(size=(20, 30)).round(3)
    np.savetxt(tmp_path / name, np.c_[[-1, 1] * 10, x], *form)
    found, labels = whole(klc.data.load(tmp_path / name, dims=1))
    assert found.tolist() == x[..., None].astype("float32").tolist()
    assert labels == ["-1", "1"] * 10


def test_a_first_row_that_rises_evenly_is_no_header(tmp_path):
    x, _ = new_rows.numbers_in(written(tmp_path, "1,2,3,4\n7,5,9,2\n"), (), 4)
    assert x.tolist() == [[1, 2, 3, 4], [7, 5, 9, 2]]


def test_no_other_column_stands_in_for_empty_labels(tmp_path):
    with pytest.raises(ValueError, match=r"'label' of .* is empty"):
        load(tmp_path, FRAME.assign(label=""))


def test_a_folder_of_the_ucr_archive_keeps_its_splits(tmp_path):
    rows = np.c_[[1, 2] * 10, np.random.default_rng(0).normal(size=(20, 30))]
    np.savetxt(tmp_path / "Waves_TRAIN.tsv", rows[:6], "%g", "\t")
    np.savetxt(tmp_path / "Waves_TEST.tsv", rows[6:], "%g", "\t")
    (tmp_path / "Waves.txt").write_text("Twenty waves, of two kinds.\n")
    data = klc.data.load(tmp_path, dims=1)
    assert (data.train.arrays()[0].shape, len(data.test)) == ((6, 30, 1), 14)
