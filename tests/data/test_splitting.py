"""No test sample is trained on, and none that was trained on is a test sample."""

import shutil

import numpy as np
import pandas as pd
import pytest

from keras_lipconv.data import load, loading, splitting
from keras_lipconv.layers import DataInfo
from keras_lipconv.training.data_facts import DataFacts
from tests.image_files import class_folders, contents, pixels, save

X = pixels(0, (400, 4, 4, 3))
Y = np.arange(400) % 2


def names(split):
    return {split.name(position) for position in range(len(split))}


def samples(split):
    return {sample.tobytes() for sample in split.arrays()[0]}


def info_of(data):
    facts = DataFacts.of(data)
    return DataInfo(data.class_names, fingerprint=data.fingerprint, samples=facts.samples)


def released_info(data):
    """As version 0.1.0 wrote it, whose splits were those of `Split.hold_out`."""
    train, test = data.splits["all"].hold_out(0.2)
    seen = [f"{key:012x}" for key in train.sample(64).keys]
    return DataInfo(data.class_names, fingerprint=data.fingerprint, seen=seen), test


def test_a_split_depends_on_no_other_sample_nor_on_the_order():
    whole = load((X, Y), validation=0.1)
    chosen = np.random.default_rng(0).permutation(400)[:300]
    part = load((X[chosen], Y[chosen]), validation=0.1)
    for name, split in part.splits.items():
        assert samples(split) <= samples(whole.splits[name])
    assert 60 <= len(whole.test) <= 100 and 18 <= len(whole.validation) <= 46
    assert samples(load((X, Y), seed=1).test) != samples(whole.test)


@pytest.mark.parametrize("shape", [(8, 6, 3), (170, 8, 3)])
def test_a_files_split_depends_on_no_name_size_or_neighbour(tmp_path, shape):
    for index in range(60):
        save(tmp_path / "ab"[index % 2] / f"{index}.png", pixels(index, shape))
    before = names(load(tmp_path).test)
    save(tmp_path / "a/00.png", pixels(99, shape))
    assert names(load(tmp_path, image_size=4, channels=1).test) - {"a/00.png"} == before


@pytest.mark.parametrize("count", [3, 4, 5])
def test_a_tiny_class_is_in_every_split(count):
    for seed in range(10):
        data = load((X[: 2 * count], Y[: 2 * count]), validation=0.1, seed=seed)
        assert [set(split.labels) for split in data.splits.values()] == [{0, 1}] * 3


def test_the_digits_keep_their_split():
    from sklearn.datasets import load_digits

    labels = load_digits().target
    order = np.random.default_rng(0).permutation(len(labels))
    expected = set()
    for digit in range(10):
        members = order[labels[order] == digit]
        expected |= set(map(str, members[: round(0.2 * len(members))]))
    data = load("digits")
    assert names(data.test) == expected and len(data.train) == 1438


def test_our_own_split_keeps_copies_together(tmp_path):
    for path in list(class_folders(tmp_path, count=20).rglob("*.png")):
        shutil.copy(path, path.with_stem(f"{path.stem} - Copy"))
    rows = np.tile(X[:50].reshape(50, -1), (2, 1))
    for data in (load(tmp_path, validation=0.2), load((rows, Y[:100]), dims=0, validation=0.2)):
        distinct = [len(samples(split)) for split in data.splits.values()]
        assert [len(split) for split in data.splits.values()] == [2 * n for n in distinct]


def test_copies_of_the_users_test_samples_are_left_out_and_counted(tmp_path):
    class_folders(tmp_path / "files/train")
    class_folders(tmp_path / "files/test", seed=1)
    for index in range(2):
        shutil.copy(
            tmp_path / f"files/test/cat/{index}.png", tmp_path / f"files/train/cat/c{index}.png"
        )
    rows = pd.DataFrame(X[[*range(12), *range(10, 20)], 0, 0], columns=["a", "b", "c"])
    rows.assign(label=Y[:22], split=["train"] * 12 + ["test"] * 10).to_csv(
        tmp_path / "rows.csv", index=False
    )
    arrays = (X[:12], Y[:12]), (X[10:20] / np.float32(255), Y[10:20])
    for source in (tmp_path / "files", tmp_path / "rows.csv", arrays):
        data = load(source)
        assert (len(data.train), len(data.test)) == (10, 10)
        assert not samples(data.train) & samples(data.test)
        assert "Left out 2 training" in data.notes[-1]
        assert len(load(source, keep_copies=True).train) == 12


def test_rows_that_are_equal_by_chance_can_be_kept():
    rows = np.tile(np.eye(2), (50, 1))
    unsplit = (rows, Y[:100])
    assert "`keep_copies=True`" in load(unsplit, dims=0).notes[-1]
    with pytest.raises(ValueError, match="`keep_copies=True`"):
        load((unsplit, unsplit), dims=0)
    for source in (unsplit, (unsplit, unsplit)):
        data = load(source, dims=0, keep_copies=True)
        assert len(samples(data.train)) == len(samples(data.test)) == 2


def test_what_a_model_has_seen_is_never_its_test():
    first = load((X[:300], Y[:300]), seed=1, validation=0.1)
    grown = loading.read((X, Y))
    second = splitting.for_training(grown, info_of(first))
    assert not samples(second.test) & (samples(first.train) | samples(first.validation))
    assert samples(first.test) < samples(second.test)
    other = splitting.for_training(loading.read((255 - X, Y)), info_of(second))
    found = splitting.for_evaluation(grown, info_of(other))
    assert contents(found) == contents(second)


def test_trained_samples_leave_the_users_test_split():
    info = info_of(load(((X[:20], Y[:20]), (X[20:30], Y[20:30]))))
    given = loading.read(((X[50:60], Y[50:60]), (X[16:30], Y[16:30])))
    for data in (splitting.for_training(given, info), splitting.for_evaluation(given, info)):
        assert names(data.test) == set(map(str, range(4, 14))) and len(data.train) == 10
        assert "Left out 4 test" in data.notes[-1]
    with pytest.raises(ValueError, match="trained on all of these"):
        splitting.for_training(loading.read((X[:20], Y[:20])), info)
    all_seen = loading.read(((X[50:60], Y[50:60]), (X[:6], Y[:6])))
    with pytest.raises(ValueError, match="trained on every test image"):
        splitting.for_training(all_seen, info)
    assert list(splitting.for_evaluation(all_seen, info).splits) == ["all"]


def test_a_model_that_records_no_samples_keeps_its_split_or_is_refused():
    same = loading.read((X[:300], Y[:300]))
    info, test = released_info(same)
    assert names(splitting.for_training(same, info).test) == names(test)
    assert names(splitting.for_evaluation(same, info).test) == names(test)
    grown = loading.read((X[:301], Y[:301]))
    with pytest.raises(ValueError, match="does not record which"):
        splitting.for_training(grown, info)
    assert list(splitting.for_evaluation(grown, info).splits) == ["all"]


def write(root, pattern):
    """Write 12 images, and return a table of them. The last four are test images."""
    rows = []
    for index in range(12):
        label = ("cat", "dog")[index % 2]
        split = "train" if index < 8 else "test"
        file = pattern.format(index=index, label=label, split=split)
        save(root / file, X[index])
        rows.append({"filename": file, "label": label, "split": split})
    return pd.DataFrame(rows)


def assert_marked_split(data):
    assert data.class_names == ("cat", "dog")
    for split, expected in ((data.train, X[:8]), (data.test, X[8:12])):
        assert samples(split) == {(image / np.float32(255)).tobytes() for image in expected}


@pytest.mark.parametrize(
    "pattern",
    [
        "{label}/{split}/{index}.png",
        "{label}/images/{split}ing/{index}.png",
        "{label}/{label}_{split}/{index}.png",
        "{label}/{split}_{index}.png",
    ],
)
def test_splits_inside_class_folders(tmp_path, pattern):
    write(tmp_path, pattern)
    assert_marked_split(load(tmp_path))
    assert list(loading.read(tmp_path, split_column="none").splits) == ["all"]
    save(tmp_path / "cat/stray.png", X[20])
    with pytest.raises(ValueError, match=r"stray\.png is in no split.*`split_column=.none.`"):
        load(tmp_path)


def test_class_folders_take_the_splits_of_a_table(tmp_path):
    rows = write(tmp_path, "{label}/{index}.png")
    rows.to_csv(tmp_path / "labels.csv", index=False)
    assert_marked_split(load(tmp_path))
    assert_marked_split(load(tmp_path, label_column="none"))
    save(tmp_path / "cat/unlisted.png", X[20])
    assert_marked_split(load(tmp_path))
    (tmp_path / "cat/unlisted.png").unlink()
    (tmp_path / "labels.csv").unlink()
    rows[8:].drop(columns="split").to_csv(tmp_path / "test.csv", index=False)
    assert_marked_split(load(tmp_path))


@pytest.mark.parametrize(
    "change",
    [lambda rows: rows.drop(columns="label"), lambda rows: rows.replace("cat/2.png", "gone.png")],
)
def test_splits_in_a_table_that_cannot_be_used_are_not_passed_over(tmp_path, change):
    change(write(tmp_path, "{label}/{index}.png")).to_csv(tmp_path / "a.csv", index=False)
    with pytest.raises(ValueError, match=r"seems to mark test images.*`split_column=.none.`"):
        load(tmp_path)
    assert load(tmp_path, split_column="none").class_names == ("cat", "dog")


def test_a_list_of_test_files_beside_a_table_is_not_passed_over(tmp_path):
    rows = write(tmp_path, "images/{index}.png")
    rows.drop(columns="split").to_csv(tmp_path / "labels.csv", index=False)
    (tmp_path / "test.txt").write_text("other.png\n")
    assert load(tmp_path).class_names == ("cat", "dog")
    (tmp_path / "test.txt").write_text("\n".join(rows.filename[8:]))
    with pytest.raises(ValueError, match="seems to mark test images"):
        load(tmp_path)


@pytest.mark.parametrize(("column", "value"), [("label", "dog"), ("split", "test")])
def test_a_table_that_contradicts_the_folders_needs_a_flag(tmp_path, column, value):
    rows = write(tmp_path, "{split}/{label}/{index}.png")
    rows.loc[0, column] = value
    rows.to_csv(tmp_path / "labels.csv", index=False)
    with pytest.raises(ValueError, match=f"line 2: train/cat/0.png.*`{column}_column=.none.`"):
        load(tmp_path)
    assert_marked_split(load(tmp_path, **{f"{column}_column": "none"}))
    by_table = load(tmp_path, **{f"{column}_column": column})
    assert (by_table.train.labels == 0).sum() == 3


@pytest.mark.parametrize("name", ["test", "Test_Images", "test1", "val"])
def test_a_flat_test_folder_is_a_class_only_if_the_user_says_so(tmp_path, name):
    expected = contents(load(class_folders(tmp_path)))
    class_folders(tmp_path, [name], seed=1)
    with pytest.raises(ValueError, match=r"`class_order=.cat,dog.` leaves"):
        load(tmp_path)
    assert contents(load(tmp_path, class_order="cat,dog")) == expected
    assert len(load(tmp_path, class_order=f"cat,dog,{name}").class_names) == 3


@pytest.mark.parametrize(
    ("more", "message"), [("is_test", "`split_column=.none.`"), ("labels", "two arrays of labels")]
)
def test_an_npz_that_says_more_is_not_half_read(tmp_path, more, message):
    np.savez(tmp_path / "a.npz", x=X, y=Y, **{more: 1 - Y})
    with pytest.raises(ValueError, match=message):
        load(tmp_path / "a.npz")


def test_classes_that_repeat_one_sample_train_without_a_test_split():
    y = np.arange(8) % 2
    x = np.outer(1 + y, np.arange(5.0))
    data = load((x, y), dims=1)
    assert list(data.splits) == ["train"] and len(data.train) == 8
    assert "no test split" in data.notes[-1]
    assert "test" in load((x, y), dims=1, keep_copies=True).splits
