import os
import shutil
import tarfile
import zipfile
from pathlib import Path

import pytest

from keras_lipconv.data import load
from tests.image_files import class_folders, contents
from tests.pets import CLASSES, CLEAN, assert_same, images


def zip_with_unmarked_name(root, name):
    """Return a zip file in which a class folder's name is these bytes."""
    stand_in = "Q" * len(name)
    folder = class_folders(root / "pets", ("ant", stand_in), count=2)
    path = Path(shutil.make_archive(root / "pets", "zip", folder))
    path.write_bytes(path.read_bytes().replace(stand_in.encode(), name))
    return path


@pytest.mark.parametrize("encoding", ["cp437", "utf-8"])
def test_accents_as_windows_and_macos_zip_them(tmp_path, encoding):
    path = zip_with_unmarked_name(tmp_path, "éléphant".encode(encoding))
    assert load(path).class_names == ("ant", "éléphant")


def test_another_script_asks_for_its_encoding(tmp_path):
    path = zip_with_unmarked_name(tmp_path, "собака".encode("cp866"))
    with pytest.raises(ValueError, match="`encoding`"):
        load(path)
    assert load(path, encoding="cp866").class_names == ("ant", "собака")


def test_a_tar_file_needs_no_filter_and_may_hold_links(tmp_path, monkeypatch):
    monkeypatch.delattr(tarfile.TarFile, "extractall")
    folder = class_folders(tmp_path / "pets")
    os.link(folder / "cat/0.png", folder / "cat/hard.png")
    (folder / "cat/soft.png").symlink_to("1.png")
    path = shutil.make_archive(tmp_path / "pets", "gztar", folder)
    assert contents(load(path)) == contents(load(folder))


@pytest.mark.parametrize(
    ("name", "kind", "message"),
    [("../out.png", tarfile.REGTYPE, "outside"), ("cat", tarfile.SYMTYPE, "neither a file")],
)
def test_a_tar_file_cannot_reach_outside_its_folder(tmp_path, monkeypatch, name, kind, message):
    (tmp_path / "scratch").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "scratch"))
    member = tarfile.TarInfo(name)
    member.type = kind
    member.linkname = str(tmp_path)
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        archive.addfile(member)
    with pytest.raises(ValueError, match=message):
        load(tmp_path / "a.tar")
    assert not list((tmp_path / "scratch").iterdir())


def zip_file(root):
    return shutil.make_archive(root / "pets", "zip", images(root / "x", "pets/" + CLEAN))


def tar_file(root):
    return shutil.make_archive(root / "pets", "gztar", images(root / "x", CLEAN))


@pytest.mark.parametrize("build", [zip_file, tar_file])
def test_each_layout_gives_the_data_of_the_clean_folders(tmp_path, clean, build):
    assert_same(load(build(tmp_path)), clean)


def test_a_zip_file_cannot_write_outside_its_folder(tmp_path, monkeypatch):
    (tmp_path / "scratch").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "scratch"))
    path = zip_file(tmp_path)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("../../escaped.md", "text")
    assert load(path).class_names == CLASSES
    assert not list(tmp_path.rglob("escaped.md")) and not list((tmp_path / "scratch").iterdir())


def test_a_damaged_archive_is_named(tmp_path):
    (tmp_path / "a.zip").write_bytes(b"PK\3\4\x81 cut short")
    with pytest.raises(ValueError, match="Cannot unpack"):
        load(tmp_path / "a.zip")
