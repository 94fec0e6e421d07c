"""A run keeps its split and its files, whatever comes after it."""

import errno
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest

import keras_lipconv as klc
from keras_lipconv.training.run_folder import RunFolder
from tests import oracles
from tests.commands import read
from tests.image_files import class_folders, pixels, save

pytestmark = [oracles.tensorflow_only, pytest.mark.usefixtures("blank_plots")]
STORED = Path(__file__).parent.parent / "stored/drawn_splits"
TINY = {"width": 2, "epochs": 1, "verbose": False}
JOBS = {"run": (klc.train, {}), "search": (klc.tune, {"trials": 1})}


def names(data):
    return {
        name: [split.name(position) for position in range(len(split))]
        for name, split in data.splits.items()
    }


def files_in(folder):
    paths = [path for path in folder.rglob("*") if path.is_file() and "/." not in str(path)]
    return {path: path.read_bytes() for path in paths}


@pytest.fixture
def pets(tmp_path):
    """What the stored run and search began on. Four test images are copies."""
    for index in range(30):
        folder = tmp_path / "pets" / ("cat", "dog")[index % 2] / ("train" if index < 20 else "test")
        save(folder / f"{index}.png", pixels(index % 26, (4, 4, 3)))
    return tmp_path / "pets"


@pytest.mark.parametrize("kind", JOBS)
def test_work_of_the_first_release_resumes_with_the_split_that_it_began_with(pets, tmp_path, kind):
    job, options = JOBS[kind]
    out = shutil.copytree(STORED / kind, tmp_path / kind)
    run = job("mlp-3", pets, out=out, validation=0.2, **options, **TINY)
    assert names(run.evaluation.data) == read(STORED / "splits.json")
    assert (out / "config.json").read_bytes() == (STORED / kind / "config.json").read_bytes()


def test_a_run_that_replaces_one_of_the_first_release_gets_the_marked_split(pets, tmp_path):
    out = shutil.copytree(STORED / "run", tmp_path / "run")
    run = klc.train("mlp-3", pets, out=out, overwrite=True, seed=1, validation=0.2, **TINY)
    tested = names(run.evaluation.data)["test"]
    assert len(tested) == 10 and all("/test/" in name for name in tested)
    assert run.folder == out and read(out / "config.json")["settings"]["seed"] == 1


def test_a_model_of_the_first_release_knows_its_training_images(pets):
    model = keras.saving.load_model(STORED / "run/checkpoints/epoch-0001.keras", compile=False)
    with pytest.raises(ValueError, match="does not record which"):
        klc.train(model, pets, epochs=1)
    found = names(klc.data.load_for_model(pets, model, split_column="none"))
    assert found["test"] and set(found["test"]) <= set(read(STORED / "splits.json")["test"])


def test_training_on_with_one_more_image_tests_on_none_that_was_trained_on(tmp_path):
    folder = class_folders(tmp_path / "data", count=100)
    first = klc.train("mlp-3", klc.data.load(folder, seed=1), out=tmp_path / "first", **TINY)
    save(folder / "cat/00.png", pixels(999))
    second = klc.train(first.folder / "model.keras", folder, epochs=1, verbose=False)
    before = names(first.evaluation.data)
    after = names(second.evaluation.data)
    assert set(after["test"]) - {"cat/00.png"} == set(before["test"])
    with_other_head = klc.models.with_new_head(second.model, ["cat", "dog"])
    assert names(klc.data.load_for_model(folder, with_other_head)) == after


@pytest.mark.parametrize("kind", JOBS)
def test_overwrite_keeps_the_old_results_until_the_new_are_complete(tmp_path, monkeypatch, kind):
    job, options = JOBS[kind]
    data = pixels(0, (20, 4, 4, 3)), np.arange(20) % 2
    options = {**options, **TINY, "rank_ratio": 1, "out": tmp_path, "overwrite": True}
    job("mlp-3", data, **options)
    before = files_in(tmp_path)

    def fill_up(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr("keras_lipconv.reports.page.write_results", fill_up)
        job("mlp-3", data, seed=1, **options)
    assert files_in(tmp_path) == before
    monkeypatch.setattr("keras_lipconv.training.fit.fit", None)  # It has only to resume.
    run = job("mlp-3", data, seed=1, **options)
    assert run.folder == tmp_path and run.metrics == read(tmp_path / "metrics.json")
    assert (tmp_path / "model.keras").read_bytes() != before[tmp_path / "model.keras"]
    assert not (tmp_path / ".replacement").exists()


@pytest.mark.parametrize("renames", range(4))
def test_a_crash_while_the_new_run_moves_in_is_mended(tmp_path, monkeypatch, renames):
    def write(folder, text, *more):
        folder.start({"run": text}, {}, overwrite=True)
        for name in ("model.keras", "metrics.json", *more):
            (folder.path / name).write_text(text)

    folder = RunFolder(tmp_path)
    write(folder, "old", "radii.csv")
    write(folder.place_for({"run": "new"}, overwrite=True), "new")
    rename = Path.rename
    allowed = iter(range(renames))

    def crash(path, target):
        if next(allowed, None) is None:
            raise KeyboardInterrupt
        return rename(path, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "rename", crash)
        folder.take_replacement()
    assert not folder.metrics.exists()
    with folder.lock():
        assert {path.name for path in files_in(tmp_path)} == {
            "config.json",
            "model.keras",
            "metrics.json",
        }
    assert folder.model.read_text() == folder.metrics.read_text() == "new"
