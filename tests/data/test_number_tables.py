import numpy as np
import pandas as pd
import pytest

import keras_lipconv as klc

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
        FRAME.assign(sample_id=X[:, 0], remark=list(map(hex, range(30)))).to_csv(**CSV),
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
    with pytest.raises(ValueError, match=r"holds the labels: 'ill', 'flag', 'kind'"):
        klc.data.load(path)
    data = klc.data.load(path, label_column="ill", feature_columns="PH,6")
    assert data.columns == ("pH", "flag") and data.class_names == ("-1", "1")
    assert whole(data)[0].tolist() == frame[["pH", "flag"]].to_numpy("float32").tolist()
    with pytest.raises(ValueError, match="cannot be a feature"):
        klc.data.load(path, label_column="ill", feature_columns=["ill"])
    with pytest.raises(ValueError, match="'mass' holds no classes"):
        klc.data.load(path, label_column="mass")


def test_sixteen_measurements_are_no_image(tmp_path):
    frame = pd.DataFrame(np.arange(480).reshape(30, 16) % 97, columns=list("abcdefghijklmnop"))
    path = written(tmp_path, frame.assign(label=FRAME.kind).to_csv(**CSV))
    assert klc.data.load(path).image_shape == (16,)
    assert klc.data.load(path, dims=2).image_shape == (4, 4, 1)


@pytest.mark.parametrize("cell", ["", "NA", "?", "1e99", "1.2.3", "1,5", "12 kg"])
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
    with pytest.raises(ValueError, match="--image-dir"):
        klc.data.load(written(tmp_path, "image_id,w,h,label\n" + "7,30,40,x\n8,50,60,y\n" * 5))
