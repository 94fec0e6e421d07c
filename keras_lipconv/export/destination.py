"""Where an export goes. Nothing there is replaced until the new one has passed its checks."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path


def require_free(path: Path, overwrite: bool) -> None:
    """Raise if an export to this path would destroy something that must be kept."""
    if path.exists() and not overwrite:
        raise ValueError(f"{path} exists. Choose another path, or pass `overwrite=True`.")
    if path.is_dir() and any(path.iterdir()) and not (path / "saved_model.pb").exists():
        raise ValueError(f"{path} is a folder that holds no earlier export, so it is not replaced.")


@contextlib.contextmanager
def replacing(path: Path, suffix: str) -> Iterator[Path]:
    """Yield a place for a file or a folder, which moves to `path` unless the block raises."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".partial-") as scratch:
        partial = Path(scratch, f"model{suffix}")
        yield partial
        if path.is_dir() or (path.exists() and partial.is_dir()):
            shutil.move(path, Path(scratch, "earlier"))
        os.replace(partial, path)
