"""Numbers and labels to predict, in a table's columns."""

import numpy as np
import pandas as pd
import pytest

from keras_lipconv.data import load
from tests.image_files import pixels, save

COUNT = 60
A = np.arange(COUNT) * 0.25 - 3
B = np.sin(np.arange(COUNT)).round(4)


def table(tmp_path, options=None, **columns):
    path = tmp_path / "table.csv"
    pd.DataFrame({"a": A, "b": B, **columns}).to_csv(path, index=False, **(options or {}))
    return path


def joined(data):
    """Return the targets in the order of the column a."""
    x, y = map(
        np.concatenate, zip(*(split.arrays() for split in data.splits.values()), strict=True)
    )
    return y[np.argsort(x[:, 0])]


@pytest.mark.parametrize("options", [{}, {"sep": ";", "decimal": ","}])
def test_a_column_of_amounts_is_a_regression(tmp_path, options):
    data = load(table(tmp_path, options, price=1000 * A + 0.5), label_column="price")
    assert (data.task, data.class_names, data.columns) == ("regression", ("price",), ("a", "b"))
    np.testing.assert_array_equal(joined(data)[:, 0], 1000 * A + 0.5)


def test_several_amounts_and_their_units_are_read(tmp_path):
    path = table(tmp_path, mass=[f"{a + 4} kg" for a in A], size=2 * A)
    data = load(path, label_column="size,mass")
    assert data.class_names == ("size", "mass")
    np.testing.assert_array_equal(joined(data), np.c_[2 * A, A + 4])


@pytest.mark.parametrize("values", [20 + np.arange(COUNT) // 2 * 3, np.arange(COUNT) % 4 / 2])
def test_numbers_that_may_be_classes_get_a_question(tmp_path, values):
    path = table(tmp_path, target=values)
    with pytest.raises(ValueError, match=r'`task="regression"` if.*`task="classification"` if'):
        load(path)
    assert load(path, task="classification").has_classes
    np.testing.assert_array_equal(joined(load(path, task="regression"))[:, 0], values)


def test_many_codes_from_0_are_classes(tmp_path):
    assert len(load(table(tmp_path, target=np.arange(COUNT) // 2)).class_names) == 30


@pytest.mark.parametrize(("cell", "message"), [("", "line 9.*no label"), ("n.a", "line 9.*'n.a'")])
def test_a_wrong_amount_is_refused_by_its_line(tmp_path, cell, message):
    values = np.where(np.arange(COUNT) == 7, cell, A.astype(str))
    with pytest.raises(ValueError, match=message):
        load(table(tmp_path, target=values), task="regression")


def test_regression_asks_what_to_predict(tmp_path):
    with pytest.raises(ValueError, match=r"what to predict.*`label_column`"):
        load(table(tmp_path, kind=["x", "y"] * 30), task="regression")


LABELS = np.c_[A > 0, B > 0, np.arange(COUNT) % 3 == 0]
NAMES = np.array(["big cat", "dog", "owl"])


@pytest.mark.parametrize(
    ("write", "task"),
    [
        (";".join, None),
        (" | ".join, None),
        (lambda names: str(names.tolist()), None),
        (", ".join, "multilabel"),
    ],
)
def test_a_list_in_a_cell_gives_labels(tmp_path, write, task):
    data = load(table(tmp_path, labels=[write(NAMES[row]) for row in LABELS]), task=task)
    assert (data.task, data.class_names) == ("multilabel", tuple(NAMES))
    np.testing.assert_array_equal(joined(data), LABELS)


@pytest.mark.parametrize("separator", [",", " "])
def test_commas_and_spaces_in_a_label_get_a_question(tmp_path, separator):
    names = np.array(["cat", "dog", "owl"])
    path = table(tmp_path, labels=[separator.join(names[row]) for row in LABELS])
    with pytest.raises(ValueError, match='`task="multilabel"` if'):
        load(path)
    np.testing.assert_array_equal(joined(load(path, task="multilabel")), LABELS)


def test_classes_may_share_words(tmp_path):
    classes = ["good", "very good", "bad", "very bad"]
    assert load(table(tmp_path, label=classes * 15)).class_names == tuple(sorted(classes))


@pytest.mark.parametrize("marks", [("0", "1"), ("no", "Yes"), ("", "x")])
@pytest.mark.parametrize("named", ["3-5", ["big cat", "dog", "owl"]])
def test_a_column_for_each_label(tmp_path, marks, named):
    path = table(tmp_path, **dict(zip(NAMES, np.array(marks)[LABELS.T.astype(int)], strict=True)))
    data = load(path, label_column=named)
    assert (data.task, data.class_names) == ("multilabel", tuple(NAMES))
    np.testing.assert_array_equal(joined(data), LABELS)


@pytest.mark.parametrize(
    ("columns", "task"),
    [
        ({"age": np.arange(24) + 0.5}, "regression"),
        ({"cat": np.arange(24) % 2, "dog": np.arange(24) // 12}, "multilabel"),
    ],
)
def test_a_table_of_files_gives_each_its_target(tmp_path, columns, task):
    frame = pd.DataFrame(columns, [f"{index}.png" for index in range(24)])
    for index, name in enumerate(frame.index):
        save(tmp_path / "images" / name, pixels(index))
    frame.to_csv(tmp_path / "labels.csv", index_label="file")
    data = load(tmp_path)
    assert (data.task, data.class_names) == (task, tuple(columns))
    names = [data.test.name(place).removeprefix("images/") for place in range(len(data.test))]
    np.testing.assert_array_equal(data.test.arrays()[1], frame.loc[names])
