import pytest

from keras_lipconv.data import load
from tests.image_files import class_folders, contents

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
        lines([(ROWS[0][0], "CAFÉ."), *ROWS[1:]]).encode(),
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
        ("", "Found no row"),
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
