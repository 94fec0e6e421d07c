"""Class folders, with or without split folders, and Tiny ImageNet's layout."""

import os
from collections.abc import Iterator
from pathlib import Path

from keras_lipconv.data.decoding import is_image_name
from keras_lipconv.data.limits import check_class_count
from keras_lipconv.data.source import Part, Source, clean_name
from keras_lipconv.data.splits import SPLIT_NAMES, UNSPLIT

_SYSTEM_NAMES = {
    *("__macosx", "__pycache__", "@eadir", "$recycle.bin", "system volume information"),
    *("lost+found", "thumbs.db", "desktop.ini", "icon\r"),
}


def visible(folder: Path | str) -> list[os.DirEntry]:
    """List a folder without hidden and system entries, in the same order on every system."""
    with os.scandir(folder) as entries:
        kept = [e for e in entries if e.name[0] != "." and e.name.lower() not in _SYSTEM_NAMES]
    return sorted(kept, key=lambda entry: clean_name(entry.name).casefold() + "\0" + entry.name)


def read(root: Path) -> Source:
    """List the images under `root`."""
    if (root / "wnids.txt").is_file() and (root / "val" / "val_annotations.txt").is_file():
        return _tiny_imagenet(root)
    folders = [Path(entry.path) for entry in visible(root) if entry.is_dir()]
    by_split: dict[str, Path] = {}
    for folder in folders:
        split = SPLIT_NAMES.get(clean_name(folder.name).lower())
        if split and by_split.setdefault(split, folder) != folder:
            raise ValueError(
                f"Both {by_split[split]} and {folder} could be the {split} split. Keep one."
            )
    if not by_split and len(folders) == 1 and _only_wraps(folders[0]):
        return read(folders[0])
    source = Source({})
    ignored = [folder.name for folder in folders if by_split and folder not in by_split.values()]
    if ignored:
        source.notes.append(f"Ignored beside the split folders: {', '.join(ignored[:5])}.")
    for split, folder in (by_split or {UNSPLIT: root}).items():
        source.parts[split] = _class_folders(root, folder, source.notes)
    return source


def image_files(folder: Path) -> list[str]:
    """Return the paths of the images in a folder and in those below it."""
    return list(filter(is_image_name, _files(str(folder), folder.as_posix(), ())))


def file_part(root: Path, names: list[str], labels: list[str]) -> Part:
    """Return the part made of these files, named relative to `root`."""
    return Part(labels, lambda: (os.path.join(root, name) for name in names), names)


def _only_wraps(folder: Path) -> bool:
    """Whether a lone folder is what an unpacked archive adds, and not a class."""
    entries = visible(folder)
    return any(e.is_dir() for e in entries) and not any(is_image_name(e.name) for e in entries)


def _class_folders(root: Path, folder: Path, notes: list[str]) -> Part:
    entries = visible(folder)
    classes = [entry for entry in entries if entry.is_dir()]
    check_class_count(len(classes))
    names, labels = [], []
    skipped = [entry.name for entry in entries if is_image_name(entry.name) and entry.is_file()]
    for entry in classes:
        label = clean_name(entry.name)
        for name in _files(entry.path, Path(entry.path).relative_to(root).as_posix(), ()):
            if is_image_name(name):
                names.append(name)
                labels.append(label)
            else:
                skipped.append(name)
    if not names:
        raise ValueError(
            f"Found no images in class folders under {folder}. "
            "The layout is one folder per class, as in cat/1.jpg and dog/2.jpg."
        )
    if skipped:
        notes.append(
            f"Skipped {len(skipped)} file(s) in {folder.name} that are not images in a class "
            f"folder, such as {skipped[0]}."
        )
    return file_part(root, names, labels)


def _files(folder: str, prefix: str, above: tuple[str, ...]) -> Iterator[str]:
    real = os.path.realpath(folder)
    if real in above:  # A link back to a folder that holds it.
        return
    for entry in visible(folder):
        if entry.is_dir():
            yield from _files(entry.path, f"{prefix}/{entry.name}", (*above, real))
        else:
            yield f"{prefix}/{entry.name}"


def _tiny_imagenet(root: Path) -> Source:
    annotations = root / "val" / "val_annotations.txt"
    rows = [
        line.split() for line in annotations.read_text("utf-8-sig").splitlines() if line.strip()
    ]
    if not rows or any(len(row) < 2 for row in rows):
        raise ValueError(f"Each line of {annotations} must give a file name and a class.")
    test = file_part(root, [f"val/images/{row[0]}" for row in rows], [row[1] for row in rows])
    return Source(
        {"train": _class_folders(root, root / "train", []), "test": test},
        notes=["Tiny ImageNet's test images have no labels, so its val folder is the test split."],
    )
