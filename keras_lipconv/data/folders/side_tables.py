"""Class folders with a table beside them: what each adds, and where the two disagree."""

from pathlib import Path, PureWindowsPath

import pandas as pd

from keras_lipconv.data.dataset import UNSPLIT
from keras_lipconv.data.folders import naming
from keras_lipconv.data.folders.listing import Listing
from keras_lipconv.data.images.decoding import is_image_name
from keras_lipconv.data.tables import sheets


def labels_differ(by_folders: Listing, by_tables: Listing) -> bool:
    """Whether a table's labels are more than codes for the folders' names.

    Raises:
        ValueError: Both use the same classes, and give a file different ones.
    """
    rows = _joined(by_folders, by_tables)
    rows = rows[rows.label_in_table.fillna("") != ""]
    folder_labels = rows.label.map(str.casefold)
    table_labels = rows.label_in_table.map(str.casefold)
    disputed = rows[(folder_labels != table_labels) & table_labels.isin(folder_labels)]
    if len(disputed):
        row = disputed.iloc[0]
        raise ValueError(
            f"{row.table}, line {row.line}: {row.file} has the label {row.label_in_table!r}, but "
            f"lies in the folder {row.label!r}. Give --label-column with the table's column, or "
            "--label-column none for the folders' names."
        )
    pairs = pd.DataFrame({"folder": folder_labels, "table": table_labels}).drop_duplicates()
    return not (pairs.folder.is_unique and pairs.table.is_unique)


def require_same_tests(by_folders: Listing, by_tables: Listing) -> None:
    """Raise if both give splits, and only one of them holds some file out."""
    if by_folders.rows.split.nunique() == 1:
        return
    rows = _joined(by_folders, by_tables)
    rows = rows[rows.split_in_table.notna() & (rows.split_in_table != UNSPLIT)]
    is_trained = (rows.split != "train") & (rows.split_in_table == "train")
    is_tested = (rows.split == "train") & (rows.split_in_table == "test")
    disputed = rows[is_trained | is_tested]
    if len(disputed):
        row = disputed.iloc[0]
        raise ValueError(
            f"{row.table}, line {row.line}: {row.file} is in the {row.split_in_table} split, but "
            f"its folder says {row.split}. Give --split-column with the table's column, or "
            "--split-column none for the folders' splits."
        )


def give_splits(by_folders: Listing, by_tables: Listing) -> None:
    """Give the rows of a table without splits those of their folders."""
    if set(by_tables.rows.split) != {UNSPLIT}:
        return
    splits = _joined(by_folders, by_tables).set_index("file").split
    by_tables.rows["split"] = by_tables.rows.file.map(splits).fillna(UNSPLIT)


def take_splits(by_folders: Listing, by_tables: Listing, names: str) -> None:
    """Give the files in class folders the splits that a table has for them."""
    rows = _joined(by_folders, by_tables)
    is_listed = rows.split_in_table.notna() & (rows.split_in_table != UNSPLIT)
    if not is_listed.any():
        return
    own = rows.split.replace(UNSPLIT, "train")
    splits = rows.split_in_table.where(is_listed, own)
    # A file that a list of the training files lacks may well be a test file.
    is_unknown = ~is_listed & (rows.split == UNSPLIT) & (rows.split_in_table == "train").any()
    by_folders.rows = by_folders.rows.assign(split=splits.array)[~is_unknown.to_numpy()]
    by_folders.notes.append(f"Splits come from {names}; --split-column none ignores them.")
    if is_unknown.any():
        first = rows.file[is_unknown].iloc[0]
        by_folders.notes.append(f"Left out {is_unknown.sum():,} unlisted file(s), such as {first}.")


def require_no_splits(found: Listing, path: Path, encoding: str | None, reason: str) -> None:
    """Raise if a table that was not used names some of these files, and speaks of splits."""
    try:
        lines = [cells for sheet in sheets.read(path, encoding) for _, cells in sheet.lines()]
    except ValueError:
        return
    cells = {cell.strip() for line in lines for cell in line}
    if set(map(_stem, cells)).isdisjoint(map(_stem, found.rows.file)):
        return
    named = naming.split_in(path.stem)[0] in ("test", "validation") or "split" in path.stem.lower()
    if named or any(map(_marks_tests, cells)):
        raise ValueError(
            f"{path} seems to mark test images, and cannot be used: {reason} Mend it, or give "
            "--split-column none to ignore it."
        )


def _stem(name: str) -> str:
    return PureWindowsPath(name).stem.casefold()  # It takes both kinds of slash.


def _marks_tests(cell: str) -> bool:
    """Whether a cell is like `test`, or a title like `is_valid`."""
    if cell.lower().startswith("is") and not is_image_name(cell):
        return naming.split_in(cell)[0] is not None
    return naming.split_of(cell) in ("test", "validation") and not is_image_name(cell)


def _joined(by_folders: Listing, by_tables: Listing) -> pd.DataFrame:
    """Return each row of `by_folders`, with what the tables say of its file."""
    prefix = "".join(f"{part}/" for part in by_folders.root.relative_to(by_tables.root).parts)
    files = by_folders.rows.assign(file=prefix + by_folders.rows.file)
    # Of a file that is listed twice, the row that holds it out counts.
    listed = by_tables.rows.sort_values("split", key=lambda splits: splits == "train")
    listed = listed.drop_duplicates("file")
    return files.merge(listed, "left", on="file", suffixes=("", "_in_table"))
