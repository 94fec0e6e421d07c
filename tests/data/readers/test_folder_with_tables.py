import json

import pytest

from keras_lipconv.data import load
from tests.pets import (
    CLASSES,
    FLAT,
    SET,
    TEST,
    TRAIN,
    assert_same,
    images,
    pixel_rows,
    table,
)


def kaggle_with_both_tables(root):
    table(root / "train.csv", "id_code,diagnosis", "{id},{label}", TRAIN)
    table(root / "test.csv", "id_code,diagnosis", "{id},{label}", TEST)
    table(root / "sample_submission.csv", "id_code,diagnosis", "{id},cat", TEST)
    return images(root, "{split}_images/{id}.png")


def shards_beside_metadata(root):
    for index, sample in enumerate(SET):
        images(root, f"images_part_{index // 10}/{{id}}.png", [sample])
    table(root / "metadata.csv", "image_id,label,age,phase", "{id},{label},7,{split}")
    return root


def shards_with_plain_numbers(root):
    for index, sample in enumerate(SET):
        images(root, f"0{index // 10}/{{id}}.png", [sample])
    table(root / "metadata.csv", "file_name,label,split", "{id}.png,{label},{split}")
    return root


def hugging_face_csv(root):
    for split, samples in (("train", TRAIN), ("test", TEST)):
        table(root / split / "metadata.csv", "file_name,label", "{id}.png,{label}", samples)
    return images(root, "{split}/{id}.png")


def hugging_face_jsonl(root):
    images(root, "data/{split}/{id}.png")
    for split, samples in (("train", TRAIN), ("test", TEST)):
        rows = [{"file_name": f"{s.id}.png", "text": "x", "label": s.label} for s in samples]
        (root / "data" / split / "metadata.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return root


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


def name_label_lines(root):
    table(root / "train.txt", "", "{id}.png {label}", TRAIN)
    table(root / "test.txt", "", "{id}.png   {label}", TEST)
    return images(root, FLAT)


def tables_of_pixels(root):
    pixel_rows(TRAIN).sort_index(axis=1).to_csv(root / "pets_train.csv", index=False)
    pixel_rows(TEST).to_csv(root / "pets_test.csv", index=False, header=False, sep=";")
    return root


@pytest.mark.parametrize(
    "build",
    [
        kaggle_with_both_tables,
        shards_beside_metadata,
        shards_with_plain_numbers,
        hugging_face_csv,
        hugging_face_jsonl,
        roboflow_one_hot,
        name_label_lines,
        tables_of_pixels,
    ],
)
def test_each_layout_gives_the_data_of_the_clean_folders(tmp_path, clean, build):
    assert_same(load(build(tmp_path)), clean)


def kaggle_competition(root):
    table(root / "train.csv", "id,age,target", "{id},3,{label}", TRAIN)
    table(root / "test.csv", "id,age", "{id},3", TEST)
    # Its test images have the same ids.
    images(root, "test_images/{id}.png", [s._replace(image=255 - s.image) for s in TRAIN])
    return images(images(root, "test_images/{id}.png", TEST), "train_images/{id}.png", TRAIN)


def test_a_test_table_without_labels_is_left_out(tmp_path, clean_training):
    assert_same(load(kaggle_competition(tmp_path)), clean_training)


def in_both_tables(root):
    table(root / "train.csv", "file,label", "{id}.png,{label}", [*TRAIN, TEST[0]])
    table(root / "test.csv", "file,label", "{id}.png,{label}", TEST)
    return images(root, FLAT)


def test_a_file_in_both_tables_is_refused(tmp_path):
    message = r"test\.csv, line 2: .* is already listed in .*train\.csv, line 14"
    with pytest.raises(ValueError, match=message):
        load(in_both_tables(tmp_path))


def test_pixels_for_one_split_and_files_for_another_are_refused(tmp_path):
    pixel_rows(TRAIN).to_csv(tmp_path / "train.csv", index=False)
    table(tmp_path / "test.csv", "file,label", "{id}.png,{label}", TEST)
    with pytest.raises(ValueError, match="test split names image files"):
        load(images(tmp_path, FLAT, TEST))
