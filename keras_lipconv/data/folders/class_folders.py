"""Labels from the names of class folders or of files, and splits from the folders above them."""

import posixpath
from collections.abc import Collection
from pathlib import Path

import pandas as pd

from keras_lipconv.data.dataset import SPLIT_NAMES, UNSPLIT
from keras_lipconv.data.folders import naming, other_jobs
from keras_lipconv.data.folders.listing import Listing, table_of, unlabelled_note
from keras_lipconv.data.folders.listing import file_part as file_part
from keras_lipconv.data.folders.walking import files_below, has_images, subfolders, visible
from keras_lipconv.data.folders.walking import image_files as image_files
from keras_lipconv.data.images.decoding import is_image_name
from keras_lipconv.data.limits import check_class_count
from keras_lipconv.data.reading import AS_FOUND, Reading
from keras_lipconv.data.source import Source, clean_name


def read(root: Path) -> Source:
    """List the images under `root`."""
    return find(levels(root)[-1]).checked()


def levels(root: Path) -> list[Path]:
    """Return a folder and the lone ones inside it, which unpacking an archive leaves."""
    inside = subfolders(root)
    if len(inside) != 1 or inside[0].resolve() in (root.resolve(), *root.resolve().parents):
        return [root]
    names = [entry.name for entry in visible(inside[0]) if is_image_name(entry.name)]
    labels = set(map(naming.label_in, names))
    # Files like cat.0.jpg and dog.0.jpg say their classes themselves.
    is_class = names and not (naming.is_holder(inside[0].name) and len(labels - {None}) > 1)
    return [root] if is_class or naming.split_of(inside[0].name) else [root, *levels(inside[0])]


def find(root: Path, reading: Reading = AS_FOUND) -> Listing:
    """Return what the folders under `root` say of its images."""
    if is_tiny_imagenet(root):
        return _tiny_imagenet(root)
    listing = Listing(root, pd.DataFrame(), "folders")
    found: list[pd.DataFrame] = []
    by_split = _split_folders(root, reading, listing.notes) or {UNSPLIT: root}
    for split, folder in sorted(by_split.items(), key=lambda item: item[0] != "train"):
        known = {label.casefold() for rows in found[:1] for label in rows.label.unique()}
        folder = folder if split == UNSPLIT else _unwrapped(folder, split, known)
        rows = _by_folders(listing, folder, split)
        rows = rows if len(rows) else _by_names(listing, folder, split, known)
        if len(rows) or found:
            found.append(rows)
        else:
            files = list(files_below(root, ""))
            other_jobs.refuse_masks(root, files)
            other_jobs.refuse_sounds(root, files)
            raise ValueError(
                f"Found no images in class folders under {folder}, and no table of their labels. "
                "The layout is one folder per class, as in cat/1.jpg and dog/2.jpg."
            )
    listing.rows = pd.concat(found, ignore_index=True)
    other_jobs.refuse_masks(root, listing.rows.file)
    if reading.split_column != "none" and listing.origin == "folders":
        _split_inside_classes(listing)
    if UNSPLIT in by_split:
        _settle_test_class(listing, reading)
    return listing


def _split_inside_classes(listing: Listing) -> None:
    """Use splits that are named below the class folders: `cat/test/1.png`, `cat/test_1.png`."""
    rows = listing.rows
    marks = pd.Series(list(map(_below_class, rows.file, rows.label)), dtype=object)
    marks = marks.map(naming.splits_among(marks.unique()))
    if not marks.isin(("validation", "test")).any():
        stems = rows.file.str.extract(r"(?:^|/)([^\W\d_]+)[\W_]*\d+\.\w+$", expand=False)
        marks = stems.str.lower().map(SPLIT_NAMES)
        # Alone, test_1.png is just a name. Inside split folders, names may be from an older split.
        if not {"train", "test"} <= set(marks) or set(rows.split) != {UNSPLIT}:
            return
    advice = "Move it, or give --split-column none to ignore the splits inside class folders."
    is_open = (rows.split == UNSPLIT) | (set(rows.split) == {"train"})
    disputed = rows.file[~is_open & (rows.split == "train") & (marks == "test")]
    if len(disputed):
        raise ValueError(f"{disputed.iloc[0]} is marked both as train and as test. {advice}")
    if not is_open.any():
        return
    if marks.isna().any() and (marks == "train").any():
        raise ValueError(
            f"{rows.file[marks.isna()].iloc[0]} is in no split, as others are. {advice}"
        )
    rows["split"] = marks.astype(object).fillna("train")


def _below_class(file: str, label: str) -> str:
    """Return the first folder between a file and its class folder that names a split, or ""."""
    folders = [clean_name(name) for name in posixpath.dirname(file).split("/")]
    below = folders[folders.index(label) + 1 :] if label in folders else []
    return next((name for name in below if naming.split_in(name)[0]), "")


def _settle_test_class(listing: Listing, reading: Reading) -> None:
    """Have the user or the model say whether `test`, beside other classes, is one of them."""
    labels = listing.rows.label.unique().tolist()
    listed = {name.casefold() for name in reading.listed_classes or reading._classes}
    # Beside `invalid`, `valid` is a class.
    suspects = [name for name in labels if naming.split_of(name) == "test"]
    suspects += [name for name in labels if name.lower() in ("val", "validation")]
    for name in suspects:
        if not listed:
            others = ",".join(label for label in labels if label not in suspects)
            raise ValueError(
                f"{name!r} in {listing.root} could be a class, or images without labels. List the "
                f"classes with --class-order, with or without it: --class-order {others[:200]} "
                "leaves its images out."
            )
        if name.casefold() not in listed:
            is_unlabelled = listing.rows.label == name
            listing.notes.append(unlabelled_note(is_unlabelled.sum(), name))
            listing.rows = listing.rows[~is_unlabelled]


def _split_folders(root: Path, reading: Reading, notes: list[str]) -> dict[str, Path]:
    folders = subfolders(root)
    named = naming.splits_among(f.name for f in folders if f.name not in reading.listed_classes)
    exact = {
        name: split for name, split in named.items() if clean_name(name).lower() in SPLIT_NAMES
    }
    if "train" in exact.values() and len(exact) > 1:
        named = exact
    else:
        named = {n: s for n, s in named.items() if n in exact or s not in exact.values()}
    is_flat = not any(subfolders(root / name) for name in named)
    # Among buses and cars, `train` is a class.
    if len(folders) > 1 and is_flat and len(set(named.values())) < 2:
        return {}
    if not exact and "train" not in named.values() and len(named) < len(folders):
        return {}
    by_split: dict[str, Path] = {}
    for name, split in named.items():
        if by_split.setdefault(split, root / name) != root / name:
            raise ValueError(
                f"Both {by_split[split]} and {root / name} could be the {split} split. Keep one."
            )
    if ignored := [folder.name for folder in folders if named and folder.name not in named]:
        notes.append(f"Ignored beside the split folders: {', '.join(ignored[:5])}.")
    return by_split


def _unwrapped(folder: Path, split: str, classes: Collection[str]) -> Path:
    """Return the folder that holds a split's classes: `train/train` for `train`."""
    inside = subfolders(folder)
    if len(inside) != 1 or inside[0].is_symlink():
        return folder
    name = clean_name(inside[0].name).casefold()
    wraps = bool(subfolders(inside[0])) and not has_images(inside[0])
    # Where the classes are not known, a lone folder of folders may be one.
    is_wrapper = wraps and (split == "train" or bool(classes))
    is_wrapper |= naming.split_in(name)[0] == split or naming.is_holder(name)
    return _unwrapped(inside[0], split, classes) if is_wrapper and name not in classes else folder


def _by_folders(listing: Listing, folder: Path, split: str) -> pd.DataFrame:
    entries = visible(folder)
    classes = [entry for entry in entries if entry.is_dir()]
    check_class_count(len(classes))
    names, labels = [], []
    skipped = [entry.name for entry in entries if is_image_name(entry.name) and entry.is_file()]
    for entry in classes:
        label = clean_name(entry.name)
        for name in files_below(entry.path, _prefix(listing, Path(entry.path))):
            if is_image_name(name):
                names.append(name)
                labels.append(label)
            else:
                skipped.append(name)
    if skipped and names:
        listing.notes.append(
            f"Skipped {len(skipped)} file(s) in {folder.name} that are not images in a class "
            f"folder, such as {skipped[0]}."
        )
    return table_of(names, labels, split)


def _by_names(listing: Listing, folder: Path, split: str, classes: Collection[str]) -> pd.DataFrame:
    names = [entry.name for entry in visible(folder) if is_image_name(entry.name)]
    labels = [naming.label_in(clean_name(name)) or "" for name in names]
    fits = [bool(label) and (not classes or label.casefold() in classes) for label in labels]
    if not names or sum(fits) <= len(names) / 2:
        listing.notes.append(unlabelled_note(len(names), folder.name))
        return table_of([], [], split)
    if "" in labels:
        raise ValueError(
            f"The files in {folder} are named by their class, as in {names[fits.index(True)]}, but "
            f"{names[labels.index('')]} is not."
        )
    if not classes:
        listing.origin = "names"
        listing.notes.append(f"Labels come from the files' names: {names[0]} is {labels[0]!r}.")
    return table_of([_prefix(listing, folder) + name for name in names], labels, split)


def _prefix(listing: Listing, folder: Path) -> str:
    return "".join(f"{part}/" for part in folder.relative_to(listing.root).parts)


def is_tiny_imagenet(root: Path) -> bool:
    """Whether a folder is Tiny ImageNet as it is distributed."""
    return (root / "wnids.txt").is_file() and (root / "val" / "val_annotations.txt").is_file()


def _tiny_imagenet(root: Path) -> Listing:
    annotations = root / "val" / "val_annotations.txt"
    lines = annotations.read_text("utf-8-sig").splitlines()
    rows = {number: line.split() for number, line in enumerate(lines, 1) if line.strip()}
    if not rows or any(len(row) < 2 for row in rows.values()):
        raise ValueError(f"Each line of {annotations} must give a file name and a class.")
    files, labels = zip(*((f"val/images/{row[0]}", row[1]) for row in rows.values()), strict=True)
    test = table_of(files, labels, "test", table=str(annotations), line=list(rows))
    train = _by_folders(Listing(root, test, "folders"), root / "train", "train")
    note = "Tiny ImageNet's test images have no labels, so its val folder is the test split."
    return Listing(root, pd.concat([train, test], ignore_index=True), "folders", [note])
