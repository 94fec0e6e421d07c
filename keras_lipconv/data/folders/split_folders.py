"""Splits from the names of folders: above the class folders, or inside them."""

import functools
import re
from collections.abc import Collection
from pathlib import Path

import pandas as pd

from keras_lipconv.data.dataset import SPLIT_NAMES, UNSPLIT
from keras_lipconv.data.folders import naming
from keras_lipconv.data.folders.kinds import FileKind
from keras_lipconv.data.folders.walking import has_files, subfolders
from keras_lipconv.data.reading import Reading
from keras_lipconv.data.source import clean_name

_WORD_AND_NUMBER = re.compile(r"(?:^|/)([^\W\d_]+)[\W_]*\d+\.\w+$")
_ADVICE = 'Move it, or give `split_column="none"` to ignore the splits inside class folders.'


def find(root: Path, reading: Reading) -> tuple[dict[str, Path], list[str]]:
    """Return each split's folder, or the root as `UNSPLIT`, and a note on any other folders."""
    names = [folder.name for folder in subfolders(root)]
    splits = _splits_by_name(root, names, reading.listed_classes)
    if not splits:
        return {UNSPLIT: root}, []
    by_split: dict[str, Path] = {}
    for name, split in splits.items():
        if split in by_split:
            raise ValueError(
                f"Both {by_split[split]} and {root / name} could be the {split} split. Keep one."
            )
        by_split[split] = root / name
    ignored = [name for name in names if name not in splits]
    if ignored:
        return by_split, [f"Ignored beside the split folders: {', '.join(ignored[:5])}."]
    return by_split, []


def _splits_by_name(root: Path, names: list[str], classes: Collection[str]) -> dict[str, str]:
    """Return the split of each folder that is one. A plain name wins over one like `test_set`."""
    named = naming.splits_among(name for name in names if name not in classes)
    plain = {name: named[name] for name in named if clean_name(name).lower() in SPLIT_NAMES}
    splits = dict(plain)
    if "train" not in plain.values() or len(plain) < 2:
        splits = {
            name: split
            for name, split in named.items()
            if name in plain or split not in plain.values()
        }
    is_flat = not any(subfolders(root / name) for name in splits)
    # Among buses and cars, `train` is a class.
    if len(names) > 1 and is_flat and len(set(splits.values())) < 2:
        return {}
    if not plain and "train" not in splits.values() and len(splits) < len(names):
        return {}
    return splits


def unwrapped(folder: Path, split: str, classes: Collection[str], kind: FileKind) -> Path:
    """Return the folder that holds a split's classes: `train/train` for `train`."""
    if split == UNSPLIT:
        return folder
    inside = subfolders(folder)
    if len(inside) != 1 or inside[0].is_symlink():
        return folder
    lone = inside[0]
    name = clean_name(lone.name).casefold()
    if name in classes:
        return folder
    is_named_so = naming.mentioned_split(name) == split or naming.is_holder(name)
    holds_only_folders = bool(subfolders(lone)) and not has_files(lone, kind.matches)
    # Where the classes are not known, a lone folder of folders may be one of them.
    if is_named_so or (holds_only_folders and (split == "train" or classes)):
        return unwrapped(lone, split, classes, kind)
    return folder


def inside_classes(rows: pd.DataFrame) -> pd.Series:
    """Return each row's split, which `cat/test/1.png` or `cat/test_1.png` may name."""
    marks = _marks_of_folders(rows)
    if not marks.isin(("validation", "test")).any():
        # Inside split folders, the files' names may be from an older split.
        if set(rows.split) != {UNSPLIT}:
            return rows.split
        marks = rows.file.map(_mark_of_file)
        # Alone, test_1.png is just a name.
        if not {"train", "test"} <= set(marks):
            return rows.split
    if set(rows.split) not in ({UNSPLIT}, {"train"}):
        disputed = rows.file[(rows.split == "train") & (marks == "test")]
        if len(disputed):
            raise ValueError(f"{disputed.iloc[0]} is marked both as train and as test. {_ADVICE}")
        return rows.split
    unmarked = rows.file[marks.isna()]
    if len(unmarked) and (marks == "train").any():
        raise ValueError(f"{unmarked.iloc[0]} is in no split, as others are. {_ADVICE}")
    return marks.astype(object).fillna("train")


def _marks_of_folders(rows: pd.DataFrame) -> pd.Series:
    """Return the split that a folder below each row's class folder names, if one does."""
    folders = [file.rpartition("/")[0] for file in rows.file.tolist()]
    names = pd.Series(map(_split_folder_below, folders, rows.label.tolist()), dtype=object)
    return names.map(naming.splits_among(names.unique()))


@functools.lru_cache(4096)
def _split_folder_below(folder: str, label: str) -> str:
    """Return the first name in a path that comes after the class and mentions a split, or ""."""
    names = [clean_name(name) for name in folder.split("/")]
    if label not in names:
        return ""
    below = names[names.index(label) + 1 :]
    return next(filter(naming.mentioned_split, below), "")


def _mark_of_file(file: str) -> str | None:
    match = _WORD_AND_NUMBER.search(file)
    if not match:
        return None
    return SPLIT_NAMES.get(match[1].lower())
