import pandas as pd
import pytest

from keras_lipconv.data import load
from tests.pets import FLAT, SET, assert_same, frame, images, pixel_rows, table


def split_column_called_data_set(root):
    header, row = "class id,filepaths,labels,data set", "{code},images/{id}.png,{label},{split}"
    return table(images(root, FLAT) / "birds.csv", header, row)


def splits_only_in_the_paths(root):
    return table(images(root, "{split}/{id}.png") / "a.csv", "", "{split}/{id}.png,{label}")


def paths_of_another_machine(root):
    row = "C:\\Users\\x\\pets\\images\\{id}.png,{label},{split}"
    return table(images(root, FLAT) / "a.csv", "path,class,set", row)


def ids_without_their_zeros_and_a_pandas_index(root):
    rows = frame().assign(file=[int(sample.id) for sample in SET])
    rows.rename(columns={"label": "breed"}).to_csv(images(root, "jpg/x/{id}.png") / "a.csv")
    return root / "a.csv"


def one_hot_with_remarks(root):
    marks = pd.get_dummies(frame().label, dtype=float)
    rows = frame().drop(columns="label").join(marks).assign(remarks=["blurred", *[""] * 17])
    rows.to_csv(images(root, FLAT) / "a.csv", index=False, float_format="%.1e")
    return root / "a.csv"


def a_title_that_is_also_a_value(root):
    return table(images(root, FLAT) / "a.csv", "file,label,train", "{id}.png,{label},{split}")


def workbook(root):
    frame().to_excel(images(root, FLAT) / "labels.xlsx", startrow=2)
    return root / "labels.xlsx"


def one_table_of_pixels_from_pandas(root):
    rows = pd.DataFrame([sample.image.ravel() / 255 for sample in SET])
    rows.join(frame()[["label", "split"]]).to_csv(root / "a.csv", sep=";", decimal=",")
    return root / "a.csv"


@pytest.mark.parametrize(
    "build",
    [
        split_column_called_data_set,
        splits_only_in_the_paths,
        paths_of_another_machine,
        ids_without_their_zeros_and_a_pandas_index,
        one_hot_with_remarks,
        a_title_that_is_also_a_value,
        workbook,
        one_table_of_pixels_from_pandas,
    ],
)
def test_each_layout_gives_the_data_of_the_clean_folders(tmp_path, clean, build):
    assert_same(load(build(tmp_path)), clean)


def table_with_empty_test_labels(root):
    rows = frame().assign(label=[s.label if s.split == "train" else None for s in SET])
    rows.to_csv(images(root, FLAT) / "a.csv", index=False)
    return root / "a.csv"


def test_test_rows_without_labels_are_left_out(tmp_path, clean_training):
    assert_same(load(table_with_empty_test_labels(tmp_path)), clean_training)


def written(header, row):
    return lambda root: table(images(root, FLAT) / "a.csv", header, row)


def changed(line, text):
    def build(root):
        path = written("file,label,split", "{id}.png,{label},{split}")(root)
        lines = path.read_text().split("\n")
        path.write_text("\n".join([*lines[: line - 1], text, *lines[line:]]))
        return path

    return build


def in_two_folders(root):
    images(root, "small/{id}.png", [sample._replace(image=sample.image[:2]) for sample in SET])
    return written("id,label,split", "{id},{label},{split}")(root)


def with_a_flag_column(root):
    rows = frame().assign(split=[sample.split == "test" for sample in SET])
    rows.rename(columns={"split": "test"}).to_csv(images(root, FLAT) / "a.csv", index=False)
    return root / "a.csv"


def two_columns_of_ids(root):
    images(root, "masks/m{id}.png")
    return written("a,b,label,split", "m{id},{id},{label},{split}")(root)


@pytest.mark.parametrize(
    ("build", "message", "options"),
    [
        (
            written("filename,x,y,w,h,species,set", "{id}.png,1,{id},3,4,{label},{split}"),
            "'x', 'y', 'w', 'h', 'species'.*`label_column`",
            {"label_column": "species"},
        ),
        (
            written("", "{id}.png,{split},7,{label}"),
            "number 3.*`label_column`",
            {"label_column": 4},
        ),
        (in_two_folders, "line 2: '0010' could be.*`image_dir`", {"image_dir": "images"}),
        (two_columns_of_ids, "`file_column`", {"file_column": "b"}),
        (with_a_flag_column, "'test'.*`split_column`", {"split_column": "test"}),
        (
            written("file,label,set,use", "{id}.png,{label},A,{split}"),
            "line 2: the split must be.*`split_column`",
            {"split_column": "use"},
        ),
    ],
)
def test_a_message_names_the_argument_that_settles_it(tmp_path, clean, build, message, options):
    source = build(tmp_path)
    with pytest.raises(ValueError, match=message):
        load(source)
    assert_same(load(source, **options), clean)


def several_marks(root):
    return written("file,cat,dog", "{id}.png,1,1")(root)


def bad_pixel(root):
    rows = pixel_rows(SET).astype(object)
    rows.iloc[3, 5] = "?"
    rows.to_csv(root / "a.csv", index=False)
    return root / "a.csv"


def damaged_workbook(root):
    (root / "a.xlsx").write_bytes(b"PK\3\4\x81 cut short")
    return root / "a.xlsx"


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (changed(2, "a.heic,cat,train"), "line 2: 'a.heic' is in a format that is not read"),
        (changed(2, "gone,cat,train"), "line 2: expected an image's file name or id"),
        (changed(1, "a.xyz,cat,train"), "line 1: expected an image's file name or id"),
        *(
            (changed(3, f"0011.png,{word},train"), "line 3: .* has no label")
            for word in ("NA", "#N/A", "nan", "NULL", "#REF!")
        ),
        (changed(4, '0012.png,"cat,train'), "quote left open"),
        (several_marks, "line 2: several classes are marked"),
        (bad_pixel, "line 5: 'pixel4' has '[?]'"),
        (damaged_workbook, "damaged"),
    ],
)
def test_what_cannot_be_read_is_refused_with_its_cause(tmp_path, build, message):
    with pytest.raises(ValueError, match=message):
        load(build(tmp_path), task="classification")


def test_the_class_order_can_be_given_and_may_hold_na(tmp_path):
    frame().replace("emu", "NA").to_csv(images(tmp_path, FLAT) / "a.csv", index=False)
    data = load(tmp_path / "a.csv", class_order="NA,dog,cat")
    assert (data.class_names, data.test.labels.tolist()) == (
        ("NA", "dog", "cat"),
        [2, 2, 1, 1, 0, 0],
    )
    with pytest.raises(ValueError, match="lacks 'cat'"):
        load(tmp_path / "a.csv", class_order=["NA", "dog"])
