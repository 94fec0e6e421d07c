import json

import keras
import numpy as np
import pandas as pd
import pytest

import keras_lipconv as klc
from keras_lipconv.data import load
from tests import oracles
from tests.image_files import class_folders, contents, pixels, save

ROWS = [(f"{name}/{index}.png", name) for name in ("café", "dog, big") for index in range(5)]


def lines(rows=ROWS, separator=",", header=("file", "label")):
    quote = '"{}"'.format if separator == "," else str
    return "".join(
        separator.join(map(quote, row)) + "\n" for row in [*([header] if header else []), *rows]
    )


@pytest.fixture
def table(tmp_path):
    return class_folders(tmp_path, ("café", "dog, big")) / "labels.csv"


@pytest.mark.parametrize(
    "content",
    [
        lines().encode(),
        lines(header=None).encode(),
        lines([(ROWS[0][0], "café."), *ROWS[1:]]).encode(),
        lines().encode("utf-8-sig"),
        lines(separator="\t").encode("utf-16"),
        lines(separator=";").replace("\n", "\r\n").encode("cp1252"),
        lines(separator="|").replace("\n", "\r").encode(),
        ("sep=;\n" + lines(separator=";")).encode(),
        ("My photos, March\n\n,\n" + lines().replace("\n", "\n\n") + ",,\n").encode(),
        lines(
            [(label, " " + name.replace("/", "\\")) for name, label in ROWS[::-1]],
            header=("Class", "Path"),
        ).encode(),
        lines(
            [(str(i), *row, "ok", "") for i, row in enumerate(ROWS)],
            header=("", "image", "Label ", "note", ""),
        ).encode(),
    ],
)
def test_a_table_as_people_save_it_equals_the_folders(table, content):
    expected = contents(load(table.parent))
    table.write_bytes(content)
    assert contents(load(table)) == expected


def test_split_column_and_numeric_labels(table):
    rows = [
        (name, "10.0" if "dog" in name else "9", "Test" if "4" in name else "train")
        for name, _ in ROWS
    ]
    table.write_text(lines(rows, header=("file", "label", "split")))
    data = load(table)
    assert (data.class_names, len(data.train), data.test.labels.tolist()) == (
        ("9", "10"),
        8,
        [0, 1],
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "labels.csv is empty"),
        ("file,label\n", "is empty: it has a line of titles"),
        (lines([(ROWS[0][0], "CAFÉ"), *ROWS[1:]]), "only in letter case.*`class_order`"),
        (lines([*ROWS, ("gone.png", "dog")]), "line 12: there is no file 'gone.png'"),
        (lines([*ROWS, ROWS[0]]), "line 12.*already listed on line 2"),
        (lines([(ROWS[0][0], ""), *ROWS[1:]]), "line 2.*has no label"),
        (lines([*ROWS, ("Total", "10")]), "line 12: expected an image's file name"),
        (lines([(*row, "x") for row in ROWS], header=("a", "b", "c")), "column named 'label'"),
        (lines() + "café/0.png,dog, big\n", "line 12: there are more cells"),
    ],
)
def test_what_is_ambiguous_is_refused_by_line(table, content, message):
    table.write_text(content)
    with pytest.raises(ValueError, match=message):
        load(table)


def names_in(split):
    return sorted(split.name(index) for index in range(len(split)))


@pytest.mark.parametrize(
    ("title", "held", "other"),
    [
        ("is_valid", "True", "False"),
        ("isTest", "1.0", "0.0"),
        ("is_test", "x", ""),
        ("is_training_image", "no", "yes"),
        ("holdout_flag", "1", "0"),
    ],
)
def test_a_column_that_marks_the_test_images_is_used(table, title, held, other):
    rows = [(name, label, held if "3" in name or "4" in name else other) for name, label in ROWS]
    table.write_text(lines(rows, header=("file", "kind", title)))
    assert names_in(load(table).test) == [name for name, _, mark in rows if mark == held]


def test_files_in_a_test_folder_are_test_images_wherever_the_others_are(tmp_path):
    rows = [(f"{'test' if n > 5 else 'photos'}/{n}.png", "ab"[n % 2]) for n in range(10)]
    for seed, (name, _) in enumerate(rows):
        save(tmp_path / name, pixels(seed))
    (tmp_path / "a.csv").write_text(lines(rows))
    assert names_in(load(tmp_path / "a.csv").test) == [name for name, _ in rows[6:]]


@pytest.mark.parametrize("header", [None, ("id", "breed")])
def test_no_row_is_lost_where_ids_and_rare_labels_look_like_titles(tmp_path, header):
    rows = list(zip("abcdefghijkl", ["emu", "owl", *["cat", "dog"] * 5], strict=True))
    for seed, (name, _) in enumerate(rows):
        save(tmp_path / f"{name}.png", pixels(seed))
    (tmp_path / "a.csv").write_text(lines(rows, header=header))
    data = load(tmp_path / "a.csv")
    assert data.class_names == ("cat", "dog", "emu", "owl")
    assert len(data.train) + len(data.test) == 12


def test_json_lines_keep_their_text(table):
    days = {"café": "2024-01-02", "dog, big": "2024-01-03"}
    records = [{"file": name, "date": days[label]} for name, label in ROWS]
    path = table.with_suffix(".jsonl")
    path.write_text("\n".join(map(json.dumps, records)))
    assert load(path).class_names == ("2024-01-02", "2024-01-03")


def test_all_of_an_images_pixels_may_be_in_one_cell(tmp_path):
    images = np.stack([pixels(seed, (5, 5, 1)) for seed in range(12)])
    frame = pd.DataFrame({"emotion": [0, 1] * 6})
    frame["pixels"] = [" ".join(map(str, image.ravel())) for image in images]
    frame["Usage"] = ["Training"] * 6 + ["PublicTest"] * 2 + ["PrivateTest"] * 4
    frame.to_csv(tmp_path / "faces.csv", index=False)
    data = load(tmp_path / "faces.csv")
    for split, rows in {"train": slice(6), "validation": slice(6, 8), "test": slice(8, 12)}.items():
        x, y = data.splits[split].arrays()
        np.testing.assert_allclose(x * 255, images[rows], atol=1e-4)
        assert y.tolist() == frame.emotion[rows].tolist()
    frame.loc[3, "pixels"] += " 7"
    frame.to_csv(tmp_path / "faces.csv", index=False)
    with pytest.raises(ValueError, match="line 5: there are 26 pixels"):
        load(tmp_path / "faces.csv")


def test_untitled_pixels_with_their_label_last_are_asked_about(tmp_path):
    images = np.stack([pixels(seed, (16,)) for seed in range(20)])
    labels = np.arange(20) % 2
    np.savetxt(tmp_path / "first.csv", np.c_[labels, images], "%d", ",")
    np.savetxt(tmp_path / "last.csv", np.c_[images, labels], "%d", ",")
    with pytest.raises(ValueError, match=r"number 1, number 17.*`label_column`"):
        load(tmp_path / "last.csv")
    first = load(tmp_path / "first.csv")
    assert first.fingerprint == load(tmp_path / "last.csv", label_column=17).fingerprint
    assert (first.class_names, first.image_shape) == (("0", "1"), (4, 4, 1))


def test_a_model_keeps_apart_its_classes_that_differ_in_case(tmp_path):
    rows = [f"{row % 2},{row * 7 % 20},{('CO', 'Co')[row % 2]}" for row in range(20)]
    (tmp_path / "a.csv").write_text("\n".join(["mass,price,label", *rows]))
    by_mass = keras.initializers.Constant([[-2, 2], [0, 0]])
    head = keras.layers.Dense(2, None, True, by_mass, keras.initializers.Constant([1, -1]))
    model = oracles.model_of((2,), head, klc.layers.DataInfo(("CO", "Co")))
    assert klc.evaluate(model, tmp_path / "a.csv").metrics["test"]["accuracy"] == 1
