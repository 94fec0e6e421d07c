"""Zip and tar files, unpacked for as long as their images are being read."""

import re
import shutil
import tarfile
import zipfile
import zlib
from pathlib import Path

from bs4 import UnicodeDammit

SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
_MARKED_AS_UTF8 = 0x800
# Other scripts, read as code page 437, come out as signs, Greek letters and pieces of boxes.
_NOT_WESTERN = re.compile(r"[^\0-\x7f°ºªÀ-ÿ]")


def unpack(path: Path, folder: Path, encoding: str | None) -> list[str]:
    """Unpack an archive into a folder, and return any notes. No member can land outside it."""
    try:
        if path.suffix.lower() == ".zip":
            return _unzip(path, folder, encoding)
        _untar(path, folder)
        return []
    except UnicodeError:
        advice = "Name their `encoding`, such as cp866, cp852, shift_jis or gbk."
        raise ValueError(f"Cannot read the names in {path}. {advice}") from None
    except (zipfile.BadZipFile, tarfile.TarError, zlib.error, EOFError, RuntimeError) as error:
        raise ValueError(f"Cannot unpack {path}, which is damaged or locked: {error}") from None


def _unzip(path: Path, folder: Path, encoding: str | None) -> list[str]:
    accented = []
    with zipfile.ZipFile(path, metadata_encoding=encoding) as zipped:
        _require_room(path, sum(member.file_size for member in zipped.infolist()), folder)
        for member in zipped.infolist():
            name = member.filename
            # Windows leaves code page 437 unmarked, and macOS leaves UTF-8 so.
            if not (encoding or name.isascii() or member.flag_bits & _MARKED_AS_UTF8):
                text = UnicodeDammit(name.encode("cp437"), ["utf-8", "cp437"])
                name = str(text.unicode_markup)
                if text.original_encoding == "cp437":
                    accented.append(name)
            member.filename = name.replace("\\", "/")  # As PowerShell writes.
            zipped.extract(member, folder)
    if any(map(_NOT_WESTERN.search, accented)):
        raise UnicodeError
    if not accented:
        return []
    return [f"Names are read as code page 437. If {accented[0]} looks wrong, give `encoding`."]


def _untar(path: Path, folder: Path) -> None:
    """Write only plain files. Python before 3.11.4 has no filter that makes `extractall` safe."""
    with tarfile.open(path) as tarred:
        members = [member for member in tarred if not member.isdir()]
        _require_room(path, sum(member.size for member in members), folder)
        for member in members:
            target = (folder / member.name.lstrip("/")).resolve()
            if not target.is_relative_to(folder.resolve()):
                raise ValueError(f"Cannot unpack {path}: {member.name} would land outside it.")
            try:
                content = tarred.extractfile(member)  # For a link, that of its target.
            except KeyError:
                content = None
            if content is None:
                raise ValueError(
                    f"Cannot unpack {path}: {member.name} is neither a file nor a link to one in "
                    "it. Unpack it yourself, and give the folder."
                )
            target.parent.mkdir(parents=True, exist_ok=True)
            with open(target, "wb") as file:
                shutil.copyfileobj(content, file)


def _require_room(path: Path, size: int, folder: Path) -> None:
    free = shutil.disk_usage(folder).free
    if size > free:
        raise ValueError(
            f"{path} unpacks to {size / 1e9:.3g} GB, and {folder.parent} has {free / 1e9:.3g} GB "
            "free. Set TMPDIR to a folder with more room."
        )
