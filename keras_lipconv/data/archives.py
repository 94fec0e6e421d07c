"""Zip and tar files, unpacked for as long as their images are being read."""

import shutil
import tarfile
import zipfile
import zlib
from pathlib import Path

SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")


def unpack(path: Path, folder: Path, encoding: str | None) -> None:
    """Unpack an archive into a folder. No member can land outside it."""
    try:
        if path.suffix.lower() == ".zip":
            with zipfile.ZipFile(path, metadata_encoding=encoding or "utf-8") as zipped:
                _require_room(path, sum(member.file_size for member in zipped.infolist()), folder)
                for member in zipped.infolist():
                    member.filename = member.filename.replace("\\", "/")  # As PowerShell writes.
                    zipped.extract(member, folder)
        else:
            with tarfile.open(path) as tarred:
                _require_room(path, sum(member.size for member in tarred), folder)
                tarred.extractall(folder, filter="data")
    except UnicodeError:
        raise ValueError(f"The names in {path} are not UTF-8. Give --encoding.") from None
    except (zipfile.BadZipFile, tarfile.TarError, zlib.error, EOFError, RuntimeError) as error:
        raise ValueError(f"Cannot unpack {path}, which is damaged or locked: {error}") from None


def _require_room(path: Path, size: int, folder: Path) -> None:
    if size > (free := shutil.disk_usage(folder).free):
        raise ValueError(
            f"{path} unpacks to {size / 1e9:.3g} GB, and {folder.parent} has {free / 1e9:.3g} GB "
            "free. Set TMPDIR to a folder with more room."
        )
