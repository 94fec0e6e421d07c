"""Arrays that are kept on disk between runs, in a folder of the user's own and of limited size."""

import contextlib
import hashlib
import io
import math
import os
import re
import shutil
import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path

import filelock
import numpy as np
import platformdirs

FOLDER_VARIABLE = "KERAS_LIPCONV_CACHE_DIR"
LIMIT_VARIABLE = "KERAS_LIPCONV_CACHE_GB"
DEFAULT_GB = 5.0
# The cache leaves this many bytes of a disk to the files that a run needs.
_KEPT_FREE = 2 * 10**9
# The folder is trimmed again whenever this share of the limit has been written.
_TRIM_SHARE = 1 / 16
# An entry, or what a killed process left of one. No other file is ever deleted.
_OWN_NAME = re.compile(r"[0-9a-f]{64}(\.\w+\.partial)?")
_CHECKSUM_BYTES = 32


class Cache:
    """One job's use of a folder of the cache. If the cache fails, it warns once and does without.

    An entry appears whole or not at all, and has a checksum, so reading needs no lock. The entries
    that were used longest ago make room for new ones.

    Args:
        name: Of the folder within the cache.
    """

    def __init__(self, name: str):
        self._folder = _location() / name
        self._limit = _limit()
        self._is_readable = self._limit > 0
        self._is_writable = self._limit > 0
        # In bytes. A job that would not fit stops writing, and so keeps its own first entries.
        self._used = 0
        self._untrimmed = 0
        if self._is_readable:
            try:
                _make_private(self._folder)
            except OSError as error:
                self._is_readable = False
                self._stop_writing(error)

    def get(self, key: bytes) -> list[np.ndarray] | None:
        """Return the arrays that were put under this SHA-256 digest, if they are still intact."""
        if not self._is_readable:
            return None
        path = self._folder / key.hex()
        try:
            with open(path, "rb") as file:
                checksum = file.read(_CHECKSUM_BYTES)
                content = file.read()
        except OSError:
            return None
        if checksum != _checksum(key, content):
            return None
        with contextlib.suppress(OSError):  # The disk may be read-only.
            os.utime(path)
        self._used += _CHECKSUM_BYTES + len(content)
        return _unpacked(content)

    def put(self, key: bytes, arrays: Sequence[np.ndarray]) -> None:
        """Keep arrays under a SHA-256 digest of all that they depend on, if there is room."""
        if not self._is_writable:
            return
        content = _packed(arrays)
        self._used += _CHECKSUM_BYTES + len(content)
        if self._used > self._limit:
            return
        try:
            self._write(key, content)
        except OSError as error:
            self._stop_writing(error)
            return
        self._untrimmed += len(content)
        if self._untrimmed > _TRIM_SHARE * self._limit:
            self.trim()

    def trim(self) -> None:
        """Delete entries until the rest are within the limit. Call it at the end of a job."""
        if not self._is_readable:
            return
        self._untrimmed = 0
        # Another process is at it already, or the disk is read-only.
        with contextlib.suppress(OSError):
            lock = filelock.FileLock(self._folder / ".lock", mode=0o600)
            with lock.acquire(blocking=False):
                _trim(self._folder, self._limit)

    def _write(self, key: bytes, content: bytes) -> None:
        if shutil.disk_usage(self._folder).free < _KEPT_FREE + len(content):
            raise OSError(f"its disk has less than {_KEPT_FREE / 1e9:g} GB free")
        handle, partial = tempfile.mkstemp(".partial", f"{key.hex()}.", self._folder)
        try:
            with open(handle, "wb") as file:
                file.write(_checksum(key, content))
                file.write(content)
            os.replace(partial, self._folder / key.hex())
        finally:
            Path(partial).unlink(missing_ok=True)

    def _stop_writing(self, error: OSError) -> None:
        self._is_writable = False
        warnings.warn(
            f"Cannot write to the cache in {self._folder}: {error.strerror or error}. That only "
            f"costs time. {FOLDER_VARIABLE} moves the cache, and {LIMIT_VARIABLE}=0 turns it off.",
            stacklevel=1,
        )


def _location() -> Path:
    given = os.environ.get(FOLDER_VARIABLE)
    if given:
        return Path(given).expanduser().absolute()
    return platformdirs.user_cache_path("keras-lipconv", appauthor=False)


def _limit() -> float:
    """Return the most bytes to keep."""
    given = os.environ.get(LIMIT_VARIABLE) or DEFAULT_GB
    try:
        gigabytes = float(given)
    except ValueError:
        gigabytes = math.nan
    if not gigabytes >= 0:
        raise ValueError(
            f"{LIMIT_VARIABLE} must be a number of gigabytes, or 0 for no cache. "
            f"Received: {given!r}"
        )
    return 1e9 * gigabytes


def _make_private(folder: Path) -> None:
    """Make a folder that no other user can read or plant an entry in, or raise."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if os.name != "posix":  # Windows has no such owner and mode.
        return
    status = folder.stat()
    if status.st_uid != os.getuid() or status.st_mode & 0o077:
        raise PermissionError("it is open to other users")


def _trim(folder: Path, limit: float) -> None:
    entries = []
    for name in filter(_OWN_NAME.fullmatch, os.listdir(folder)):
        with contextlib.suppress(FileNotFoundError):  # Another process has just renamed it.
            status = (folder / name).stat()
            entries.append((status.st_mtime_ns, status.st_size, name))
    total = 0
    for _, size, name in sorted(entries, reverse=True):
        total += size
        if total > limit:
            (folder / name).unlink(missing_ok=True)


def _checksum(key: bytes, content: bytes) -> bytes:
    """It covers the key, so an entry is of no use under another name."""
    digest = hashlib.sha256(key)
    digest.update(content)
    return digest.digest()


def _packed(arrays: Sequence[np.ndarray]) -> bytes:
    stream = io.BytesIO()
    for array in arrays:
        np.save(stream, array, allow_pickle=False)
    return stream.getvalue()


def _unpacked(content: bytes) -> list[np.ndarray]:
    stream = io.BytesIO(content)
    arrays = []
    while stream.tell() < len(content):
        arrays.append(np.load(stream, allow_pickle=False))
    return arrays
