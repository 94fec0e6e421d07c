"""One small set, laid out as each site hands it out, against the same set in clean folders."""

import collections
import json
import shutil
import zipfile

import numpy as np
import pandas as pd
import pytest

from keras_lipconv.data import load
from tests.image_files import contents, pixels, save

CLASSES = ("cat", "dog", "emu")
SHAPE = (6, 6)
Sample = collections.namedtuple("Sample", "id label split image")
SET = [
    Sample(f"{number:04d}", label, split, pixels(number, SHAPE))
    for index, label in enumerate(CLASSES)
    for start, split, count in ((10, "train", 4), (20, "test", 2))
    for number in range(100 * index + start, 100 * index + start + count)
]
TRAIN, TEST = ([s for s in SET if s.split == split] for split in ("train", "test"))


def fill(pattern, sample):
    return pattern.format(**sample._asdict(), code=CLASSES.index(sample.label))


def images(root, pattern, samples=SET):
    for sample in samples:
        save(root / fill(pattern, sample), sample.image)
    return root


def table(path, header, pattern, samples=SET, encoding="utf-8"):
    path.parent.mkdir(parents=True, exist_ok=True)
    lines = [header] * bool(header) + [fill(pattern, sample) for sample in samples]
    path.write_text("\n".join(lines) + "\n", encoding)
    return path


def frame(samples=SET):
    return pd.DataFrame([(f"{s.id}.png", s.label, s.split) for s in samples], None, TITLES)


TITLES = ["file", "label", "split"]
CLEAN, FLAT = "{split}/{label}/{id}.png", "images/{id}.png"
LAYOUTS, TRAINING_ONLY = {}, {}


def layout(build, kind=LAYOUTS):
    kind[build.__name__] = build


def training_only(build):
    layout(build, TRAINING_ONLY)


for name, pattern in {
    "set_in_the_name": "{split}ing_set/{label}/{id}.png",
    "joined_words": "{split}Data/{label}/{id}.png",
    "shared_prefix": "seg_{split}/seg_{split}/{label}/{id}.png",
    "doubled_by_unzipping": "{split}/{split}/{label}/{id}.png",
    "wrapped_twice": "archive/pets/{split}/animals/{label}/{id}.png",
    "named_like_cat_0": "{split}/{label}.{id}.png",
    "named_like_cat_0_and_doubled": "{split}/{split}/{label}_{id}.png",
}.items():
    LAYOUTS[name] = lambda root, pattern=pattern: images(root, pattern)


@layout
def kaggle_with_both_tables(root):
    table(root / "train.csv", "id_code,diagnosis", "{id},{label}", TRAIN)
    table(root / "test.csv", "id_code,diagnosis", "{id},{label}", TEST)
    table(root / "sample_submission.csv", "id_code,diagnosis", "{id},cat", TEST)
    return images(root, "{split}_images/{id}.png")


@layout
def shards_beside_metadata(root):
    for index, sample in enumerate(SET):
        images(root, f"images_part_{index // 10}/{{id}}.png", [sample])
    table(root / "metadata.csv", "image_id,label,age,phase", "{id},{label},7,{split}")
    return root


@layout
def shards_with_plain_numbers(root):
    for index, sample in enumerate(SET):
        images(root, f"0{index // 10}/{{id}}.png", [sample])
    table(root / "metadata.csv", "file_name,label,split", "{id}.png,{label},{split}")
    return root


@layout
def split_column_called_data_set(root):
    header, row = "class id,filepaths,labels,data set", "{code},images/{id}.png,{label},{split}"
    return table(images(root, FLAT) / "birds.csv", header, row)


@layout
def splits_only_in_the_paths(root):
    return table(images(root, "{split}/{id}.png") / "a.csv", "", "{split}/{id}.png,{label}")


@layout
def paths_of_another_machine(root):
    row = "C:\\Users\\x\\pets\\images\\{id}.png,{label},{split}"
    return table(images(root, FLAT) / "a.csv", "path,class,set", row)


@layout
def ids_without_their_zeros_and_a_pandas_index(root):
    rows = frame().assign(file=[int(sample.id) for sample in SET])
    rows.rename(columns={"label": "breed"}).to_csv(images(root, "jpg/x/{id}.png") / "a.csv")
    return root / "a.csv"


@layout
def hugging_face_csv(root):
    for split, samples in (("train", TRAIN), ("test", TEST)):
        table(root / split / "metadata.csv", "file_name,label", "{id}.png,{label}", samples)
    return images(root, "{split}/{id}.png")


@layout
def hugging_face_jsonl(root):
    images(root, "data/{split}/{id}.png")
    for split, samples in (("train", TRAIN), ("test", TEST)):
        rows = [{"file_name": f"{s.id}.png", "text": "x", "label": s.label} for s in samples]
        (root / "data" / split / "metadata.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return root


@layout
def roboflow_one_hot(root):
    images(root, "{split}/{id}_jpg.rf.1a.png")
    (root / "README.roboflow.txt").write_text("Pets - v1\nExported, with 18 images.")
    for split, samples in (("train", TRAIN), ("test", TEST)):
        marks = ([int(sample.label == name) for name in CLASSES] for sample in samples)
        rows = [
            f"{s.id}_jpg.rf.1a.png, {str(m)[1:-1]}" for s, m in zip(samples, marks, strict=True)
        ]
        (root / split / "_classes.csv").write_text("\n".join(["filename, cat, dog, emu", *rows]))
    return root


@layout
def one_hot_with_remarks(root):
    marks = pd.get_dummies(frame().label, dtype=float)
    rows = frame().drop(columns="label").join(marks).assign(remarks=["blurred", *[""] * 17])
    rows.to_csv(images(root, FLAT) / "a.csv", index=False, float_format="%.1e")
    return root / "a.csv"


@layout
def a_title_that_is_also_a_value(root):
    return table(images(root, FLAT) / "a.csv", "file,label,train", "{id}.png,{label},{split}")


@layout
def name_label_lines(root):
    table(root / "train.txt", "", "{id}.png {label}", TRAIN)
    table(root / "test.txt", "", "{id}.png   {label}", TEST)
    return images(root, FLAT)


@layout
def workbook(root):
    frame().to_excel(images(root, FLAT) / "labels.xlsx", startrow=2)
    return root / "labels.xlsx"


def pixel_rows(samples):
    rows = pd.DataFrame([sample.image.ravel() for sample in samples]).add_prefix("pixel")
    rows.insert(0, "label", [sample.label for sample in samples])
    return rows


@layout
def tables_of_pixels(root):
    pixel_rows(TRAIN).sort_index(axis=1).to_csv(root / "pets_train.csv", index=False)
    pixel_rows(TEST).to_csv(root / "pets_test.csv", index=False, header=False, sep=";")
    return root


@layout
def one_table_of_pixels_from_pandas(root):
    rows = pd.DataFrame([sample.image.ravel() / 255 for sample in SET])
    rows.join(frame()[["label", "split"]]).to_csv(root / "a.csv", sep=";", decimal=",")
    return root / "a.csv"


@layout
def zip_file(root):
    return shutil.make_archive(root / "pets", "zip", images(root / "x", "pets/" + CLEAN))


@layout
def tar_file(root):
    return shutil.make_archive(root / "pets", "gztar", images(root / "x", CLEAN))


@layout
def class_folders_beside_a_table_of_codes(root):
    table(root / "labels.csv", "file,label", CLEAN + ",{code}")
    return images(root, CLEAN)


@layout
def class_folders_beside_another_table(root):
    table(root / "credits.csv", "file,photographer", CLEAN + ",{id}")
    return images(root, CLEAN)


def arrays(split, samples):
    x, y = np.stack([s.image for s in samples]), np.array([s.label for s in samples])
    return {f"x_{split}": x, f"y_{split}": y}


@layout
def dev_in_an_npz(root):
    np.savez(root / "a.npz", **arrays("train", TRAIN), **arrays("dev", TEST))
    return root / "a.npz"


@training_only
def flat_test_folder(root):
    return images(images(root, CLEAN, TRAIN), "test/{id}.png", TEST)


@training_only
def dogs_versus_cats(root):
    return images(images(root, "train/{label}.{id}.png", TRAIN), "test1/{id}.png", TEST)


@training_only
def flat_files_alone(root):
    return images(root, "{label}.{id}.png", TRAIN)


@training_only
def kaggle_competition(root):
    table(root / "train.csv", "id,age,target", "{id},3,{label}", TRAIN)
    table(root / "test.csv", "id,age", "{id},3", TEST)
    # Its test images have the same ids.
    images(root, "test_images/{id}.png", [s._replace(image=255 - s.image) for s in TRAIN])
    return images(images(root, "test_images/{id}.png", TEST), "train_images/{id}.png", TRAIN)


@training_only
def table_with_empty_test_labels(root):
    rows = frame().assign(label=[s.label if s.split == "train" else None for s in SET])
    rows.to_csv(images(root, FLAT) / "a.csv", index=False)
    return root / "a.csv"


@training_only
def npz_without_test_labels(root):
    np.savez(root / "a.npz", **arrays("train", TRAIN), x_test=arrays("test", TEST)["x_test"])
    return root / "a.npz"


def assert_same(found, expected):
    assert (found.class_names, list(found.splits)) == (expected.class_names, list(expected.splits))
    for ours, theirs in zip(found.splits.values(), expected.splits.values(), strict=True):
        assert ours.labels.tolist() == theirs.labels.tolist()
        np.testing.assert_allclose(ours.arrays()[0], theirs.arrays()[0], rtol=0, atol=1e-7)


@pytest.mark.parametrize("name", [*LAYOUTS, *TRAINING_ONLY])
def test_every_layout_gives_the_data_of_the_clean_folders(tmp_path, name):
    clean = load(images(tmp_path / "clean", CLEAN, SET if name in LAYOUTS else TRAIN))
    (tmp_path / "other").mkdir()
    assert_same(load({**LAYOUTS, **TRAINING_ONLY}[name](tmp_path / "other")), clean)


def test_the_clean_folders_keep_the_fingerprint_of_903b303(tmp_path):
    data = load(images(tmp_path, CLEAN))
    np.testing.assert_allclose(data.test.arrays()[0][..., 0] * 255, [s.image for s in TEST])
    assert data.fingerprint == "9c770bd730b435768256abd06a1397c9"


@pytest.mark.parametrize("other", ["train", "test_tube", "dev", "valid"])
def test_a_class_may_be_called_like_a_split(tmp_path, other):
    images(tmp_path, "{label}/{id}.png")
    (tmp_path / "emu").rename(tmp_path / other)
    assert set(load(tmp_path).class_names) == {"cat", "dog", other}


def written(header, row, **options):
    return lambda root: table(images(root, FLAT) / "a.csv", header, row, **options)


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
def test_a_message_names_the_flag_that_settles_it(tmp_path, build, message, options):
    source = build(tmp_path / "other")
    with pytest.raises(ValueError, match=message):
        raise ValueError(load(source).notes)
    assert_same(load(source, **options), load(images(tmp_path / "clean", CLEAN)))


def unlabelled_test_class(root):
    return images(images(root, CLEAN, TRAIN), "test/unknown/{id}.png", TEST)


def in_both_tables(root):
    table(root / "train.csv", "file,label", "{id}.png,{label}", [*TRAIN, TEST[0]])
    table(root / "test.csv", "file,label", "{id}.png,{label}", TEST)
    return images(root, FLAT)


def several_marks(root):
    return written("file,cat,dog", "{id}.png,1,1")(root)


def bad_pixel(root):
    rows = pixel_rows(SET).astype(object)
    rows.iloc[3, 5] = "?"
    rows.to_csv(root / "a.csv", index=False)
    return root / "a.csv"


def damaged(name):
    return lambda root: (root / name).write_bytes(b"PK\3\4\x81 cut short") and root / name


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
        (unlabelled_test_class, "No class of the test images has a training image"),
        (lambda root: images(root, "{split}_images/{id}.png"), "no table of their labels"),
        (lambda root: images(root, "IMG_{id}.png"), "no images in class folders"),
        (in_both_tables, r"test\.csv, line 2: .* is already listed in .*train\.csv, line 14"),
        (several_marks, "line 2: several classes are marked"),
        (bad_pixel, "line 5: 'pixel4' has '[?]'"),
        (damaged("a.zip"), "Cannot unpack"),
        (damaged("a.xlsx"), "damaged"),
    ],
)
def test_what_cannot_be_read_is_refused_with_its_cause(tmp_path, build, message):
    with pytest.raises(ValueError, match=message):
        load(build(tmp_path))


@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        ("cp1251", ("кошка", "собака", "эму")),
        ("shift_jis", ("犬", "猫", "鳥")),
        ("gbk", ("狗", "猫", "鸟")),
        ("cp1250", ("koń", "kot", "żółw")),
    ],
)
def test_labels_in_other_encodings_are_right_or_name_the_flag(tmp_path, encoding, names):
    rows = frame().replace(dict(zip(CLASSES, names, strict=True)))
    rows.to_csv(images(tmp_path, FLAT) / "a.csv", index=False, encoding=encoding)
    with pytest.raises(ValueError, match="`encoding`"):
        raise ValueError(load(tmp_path / "a.csv").notes)
    assert set(load(tmp_path / "a.csv", encoding=encoding).class_names) == set(names)


def test_the_class_order_can_be_given_and_may_hold_na(tmp_path):
    frame().replace("emu", "NA").to_csv(images(tmp_path, FLAT) / "a.csv", index=False)
    data = load(tmp_path / "a.csv", class_order="NA,dog,cat")
    assert (data.class_names, data.test.labels.tolist()) == (
        ("NA", "dog", "cat"),
        [2, 2, 1, 1, 0, 0],
    )
    with pytest.raises(ValueError, match="lacks 'cat'"):
        load(tmp_path / "a.csv", class_order=["NA", "dog"])


def test_a_table_that_contradicts_the_folders_wins_and_can_be_turned_off(tmp_path):
    expected = contents(load(images(tmp_path, "{label}/{id}.png")))
    table(tmp_path / "metadata.csv", "file_name,label", "{label}/{id}.png,in {split} light")
    data = load(tmp_path)
    assert len(data.class_names) == 2 and '`label_column="none"`' in data.notes[0]
    assert contents(load(tmp_path, label_column="none")) == expected


def test_a_zip_file_cannot_write_outside_its_folder(tmp_path, monkeypatch):
    (tmp_path / "scratch").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "scratch"))
    path = LAYOUTS["zip_file"](tmp_path)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("../../escaped.md", "text")
    assert load(path).class_names == CLASSES
    assert not list(tmp_path.rglob("escaped.md")) and not list((tmp_path / "scratch").iterdir())
