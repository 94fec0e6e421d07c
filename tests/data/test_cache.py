"""The cache of decoded images. The oracle is the same call with the cache turned off."""

import concurrent.futures
import errno
import hashlib
import io
import os
import shutil
import types

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageFile

import keras_lipconv
from keras_lipconv.data import load
from keras_lipconv.data.images import blocks, decoding, png
from keras_lipconv.utils import cache
from tests.image_files import class_folders, contents, pixels, save


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv(cache.FOLDER_VARIABLE, str(tmp_path / "cache"))
    monkeypatch.setattr(blocks, "_USUAL_FILES", 4)
    return tmp_path / "cache" / "decoded-images"


@pytest.fixture
def root(tmp_path):
    return class_folders(tmp_path / "data", count=12)


@pytest.fixture
def decoded(monkeypatch):
    """The files that were decoded since it was last cleared."""
    files = []
    read = decoding.read
    monkeypatch.setattr(
        decoding, "read", lambda file, *more: files.append(file) or read(file, *more)
    )
    return files


def everything(source, **options):
    data = load(source, **options)
    of_splits = [
        (split.keys.tolist(), split.places("").tolist(), repr(split.stretches))
        for split in data.splits.values()
    ]
    return contents(data), of_splits, data.fingerprint, data.notes, data.pixel_max


def uncached(source, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(cache.LIMIT_VARIABLE, "0")
        return everything(source, **options)


def entries(folder):
    return sorted(path for path in folder.iterdir() if path.name != ".lock")


def key(number):
    return hashlib.sha256(bytes([number])).digest()


def test_a_second_reading_decodes_nothing_and_gives_the_same(root, decoded):
    save(root / "cat" / "large.jpg", pixels(1, (200, 170, 3)))
    save(root / "cat" / "clear.png", pixels(2, (8, 6, 4)))
    save(root / "dog" / "deep.png", pixels(3, (8, 6)).astype("uint16") * 257)
    save(root / "dog" / "grey.bmp", pixels(4, (8, 6)))
    before = sorted(root.rglob("*"))
    choices = [{}, {"image_size": 5}, {"image_size": (6, 8)}, {"channels": 1}, {"pixel_max": 70000}]
    for options in choices:
        expected = uncached(root, **options)
        assert everything(root, **options) == expected
        decoded.clear()
        assert everything(root, **options) == expected
        assert not decoded
    assert sorted(root.rglob("*")) == before


def rewrite_with_the_same_size_and_date(root):
    path = root / "cat" / "plain.bmp"
    status = path.stat()
    save(path, pixels(78))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert path.stat().st_size == status.st_size


def swap(root):
    (root / "cat" / "1.png").rename(root / "held")
    (root / "dog" / "1.png").rename(root / "cat" / "1.png")
    (root / "held").rename(root / "dog" / "1.png")


@pytest.mark.parametrize(
    "change",
    [
        rewrite_with_the_same_size_and_date,
        swap,
        lambda root: save(root / "cat" / "00.png", pixels(79)),
        lambda root: (root / "cat" / "0.png").unlink(),
        lambda root: (root / "cat" / "0.png").rename(root / "dog" / "z.png"),
    ],
)
def test_a_change_shows_and_only_the_blocks_near_it_are_decoded(root, decoded, change):
    save(root / "cat" / "plain.bmp", pixels(77))
    before = everything(root)
    change(root)
    decoded.clear()
    after = everything(root)
    assert len(decoded) < 24
    assert after == uncached(root) != before


def test_a_file_that_changes_while_it_is_read_leaves_nothing_stale(root, monkeypatch):
    path = root / "cat" / "0.png"
    original = path.read_bytes()
    expected = uncached(root)
    key_of = blocks.key_of
    with monkeypatch.context() as patch:
        patch.setattr(blocks, "key_of", lambda *args: save(path, pixels(5)) and key_of(*args))
        load(root)
    path.write_bytes(original)
    assert everything(root) == expected


def test_a_moved_or_packed_folder_is_known_by_its_content(root, tmp_path, decoded):
    expected = everything(root)
    decoded.clear()
    assert everything(shutil.make_archive(tmp_path / "packed", "zip", root)) == expected
    assert everything(root.rename(tmp_path / "moved")) == expected
    assert not decoded


@pytest.mark.parametrize(
    "setting",
    [
        (keras_lipconv, "__version__", "99"),
        (Image, "__version__", "99"),
        (blocks.features, "version", lambda codec: "99"),
        (ImageFile, "LOAD_TRUNCATED_IMAGES", True),
    ],
)
def test_another_release_or_decoder_decodes_again(root, decoded, monkeypatch, setting):
    load(root)
    decoded.clear()
    monkeypatch.setattr(blocks, "_decoder", blocks._decoder.__wrapped__)
    monkeypatch.setattr(*setting)
    load(root)
    assert len(decoded) == 24


def test_a_corrupt_file_is_named_every_time(root):
    (root / "dog" / "broken.png").write_bytes(b"no image")
    expected = uncached(root, skip_corrupt=True)
    for _ in range(2):
        assert everything(root, skip_corrupt=True) == expected
        with pytest.raises(ValueError, match=r"broken\.png(.|\n)*skip_corrupt"):
            load(root)


def test_a_very_long_file_is_decoded_every_time(root, decoded, monkeypatch):
    path = save(root / "cat" / "long.bmp", pixels(1, (40, 40, 3)))
    expected = uncached(root)
    monkeypatch.setattr(blocks, "_LONGEST_FILE", 1000)
    load(root)
    decoded.clear()
    assert everything(root) == expected
    assert str(path) in decoded


def test_damaged_entries_are_made_again(root, folder, decoded):
    expected = everything(root)
    cut, flipped, empty, renamed, other, *_ = entries(folder)
    cut.write_bytes(cut.read_bytes()[:-1])
    content = bytearray(flipped.read_bytes())
    content[200] ^= 1
    flipped.write_bytes(content)
    empty.write_bytes(b"")
    shutil.copyfile(other, renamed)
    assert everything(root) == expected
    decoded.clear()
    load(root)
    assert not decoded


def test_an_interrupted_reading_keeps_its_blocks(root, folder, decoded, monkeypatch):
    replace = os.replace

    def only_twice(*paths):
        if len(entries(folder)) > 2:
            raise KeyboardInterrupt
        replace(*paths)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(os, "replace", only_twice)
        load(root)
    assert len(entries(folder)) == 2
    decoded.clear()
    found = everything(root)
    assert 0 < len(decoded) < 24
    assert found == uncached(root)


def test_jobs_that_write_and_evict_at_once_get_the_right_arrays(monkeypatch, recwarn):
    monkeypatch.setenv(cache.LIMIT_VARIABLE, "1e-4")

    def job(seed):
        hits = 0
        for number in np.random.default_rng(seed).integers(0, 20, 100).tolist():
            kept = cache.Cache("shared")
            arrays = kept.get(key(number))
            if arrays is None:
                kept.put(key(number), [np.full(1000, number)])
            else:
                assert arrays[0].tolist() == [number] * 1000
                hits += 1
        return hits

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(job, range(4))) > 0


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS])
def test_a_full_or_read_only_disk_warns_once_and_is_still_read(
    root, folder, decoded, monkeypatch, code
):
    def fail(*args, **kwargs):
        raise OSError(code, os.strerror(code))

    load(root)
    before = entries(folder)
    save(root / "cat" / "00.png", pixels(79))
    save(root / "dog" / "z.png", pixels(80))
    expected = uncached(root)
    decoded.clear()
    monkeypatch.setattr(os, "replace", fail)
    monkeypatch.setattr(os, "utime", fail)
    with pytest.warns(UserWarning, match=os.strerror(code)) as caught:
        assert everything(root) == expected
    assert len(caught) == 1
    assert len(decoded) < 24
    assert entries(folder) == before


def test_it_leaves_room_on_the_disk(root, folder, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: types.SimpleNamespace(free=10**9))
    with pytest.warns(UserWarning, match="less than 2 GB free"):
        load(root)
    assert not entries(folder)


def test_a_folder_that_cannot_be_made_only_warns(root, folder):
    folder.parent.write_text("A file stands in the way.")
    with pytest.warns(UserWarning, match=cache.FOLDER_VARIABLE):
        assert everything(root) == uncached(root)


@pytest.mark.skipif(os.name != "posix", reason="It needs owners and modes.")
def test_it_is_private_and_distrusts_a_folder_that_is_not(root, folder, decoded, monkeypatch):
    load(root)
    assert not any(path.stat().st_mode & 0o077 for path in [folder, *folder.iterdir()])
    decoded.clear()
    folder.chmod(0o777)
    with pytest.warns(UserWarning, match="open to other users"):
        load(root)
    folder.chmod(0o700)
    monkeypatch.setattr(os, "getuid", lambda: folder.stat().st_uid + 1)
    with pytest.warns(UserWarning, match="open to other users"):
        load(root)
    assert len(decoded) == 2 * 24


def test_the_entries_used_longest_ago_go_first_and_no_other_file(folder, monkeypatch):
    monkeypatch.setenv(cache.LIMIT_VARIABLE, "25e-6")  # Room for three.
    for number in range(3):
        cache.Cache(folder.name).put(key(number), [np.zeros(1000)])
        os.utime(folder / key(number).hex(), (number + 1, number + 1))
    for name in ("notes.txt", f"{key(9).hex()}.of_a_kill.partial"):
        (folder / name).write_bytes(bytes(5000))
        os.utime(folder / name, (0, 0))
    kept = cache.Cache(folder.name)
    assert kept.get(key(0))
    kept.put(key(3), [np.zeros(1000)])
    left = {path.name for path in entries(folder)}
    assert left == {"notes.txt", key(0).hex(), key(2).hex(), key(3).hex()}


def test_data_that_are_past_the_limit_keep_their_first_part(root, folder, decoded, monkeypatch):
    monkeypatch.setenv(cache.LIMIT_VARIABLE, "5e-6")
    expected = everything(root)
    first = entries(folder)
    assert 0 < sum(path.stat().st_size for path in first) <= 5000
    decoded.clear()
    assert everything(root) == expected
    assert 0 < len(decoded) < 24
    assert entries(folder) == first


def test_a_limit_of_0_makes_no_folder_and_a_wrong_one_is_refused(root, folder, monkeypatch):
    uncached(root)
    assert not folder.parent.exists()
    for wrong in ("off", "-1", "nan"):
        monkeypatch.setenv(cache.LIMIT_VARIABLE, wrong)
        with pytest.raises(ValueError, match="number of gigabytes"):
            load(root)


def test_the_default_place_is_the_systems_own(root, tmp_path, monkeypatch):
    monkeypatch.delenv(cache.FOLDER_VARIABLE)
    monkeypatch.setattr("platformdirs.user_cache_path", lambda name, **_: tmp_path / name)
    load(root)
    assert entries(tmp_path / "keras-lipconv" / "decoded-images")


@pytest.mark.parametrize("suffix", ["tif", "bmp", "ppm", "jpg", "webp", "gif"])
@pytest.mark.parametrize("channels", [(), (3,)])
def test_a_files_content_decodes_as_its_path_does(tmp_path, suffix, channels):
    exif = Image.Exif()
    exif[0x0112] = 6
    path = save(tmp_path / f"turned.{suffix}", pixels(0, (8, 6, *channels)), exif=exif)
    assert np.array_equal(decoding.read(path.read_bytes()).values, decoding.read(str(path)).values)
    if suffix == "tif":
        upright = np.rot90(pixels(0, (8, 6, *channels)), -1)
        assert np.array_equal(decoding.read(str(path)).values.squeeze(), upright)


@settings(max_examples=150)
@given(
    st.integers(1, 9), st.integers(1, 9), st.booleans(), st.integers(0, 400), st.integers(0, 255)
)
def test_a_bare_thumbnail_is_what_opening_it_gives_even_if_damaged(height, width, grey, at, flip):
    stream = io.BytesIO()
    Image.fromarray(pixels(at, (height, width) if grey else (height, width, 3))).save(stream, "PNG")
    content = bytearray(stream.getvalue())
    assert png.bare_thumbnail(bytes(content)) is not None
    content[at % len(content)] ^= flip
    quick = png.bare_thumbnail(bytes(content))
    if quick is not None:
        assert np.array_equal(quick, Image.open(io.BytesIO(content)))
