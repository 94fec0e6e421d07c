"""Writing files so that a crash or a full disk never leaves half of one."""

import contextlib
import errno
import json
import os
from collections.abc import Iterator
from pathlib import Path

from keras_lipconv.utils.aliases import Config
from keras_lipconv.utils.formats import FORMAT, check_format


@contextlib.contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a path to write to, which replaces `path` once the block has ended well."""
    partial = path.with_name(f".partial-{path.name}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield partial
        with open(partial, "rb+") as file:
            os.fsync(file.fileno())
        os.replace(partial, path)
    except OSError as error:
        raise cannot_write(path, error) from error
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def cannot_write(path: Path, error: OSError) -> OSError:
    """Return an error that names the file, and for a full disk says what to do."""
    reason = os.strerror(error.errno) if error.errno else error
    message = f"Cannot write {path}: {reason}."
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        message += " Free some space and repeat the command: nothing earlier is lost."
    named = type(error)(message)
    named.errno = error.errno
    return named


def write_bytes(path: Path, content: bytes) -> None:
    """Write a file atomically."""
    with atomic(path) as partial:
        partial.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    """Write UTF-8 text atomically."""
    write_bytes(path, text.encode("utf-8", "replace"))


def write_json(path: Path, content: Config) -> None:
    """Write a JSON object atomically, with the format version first."""
    write_text(path, json.dumps({"format": FORMAT, **content}, indent=2, allow_nan=False) + "\n")


def read_json(path: Path) -> Config:
    """Read what `write_json` wrote."""
    try:
        content = json.loads(path.read_bytes())
        found = content.pop("format")
    except (ValueError, KeyError, TypeError, AttributeError):
        raise ValueError(f"{path} is damaged, or was not written by keras-lipconv.") from None
    check_format(found, str(path))
    return dict(content)
