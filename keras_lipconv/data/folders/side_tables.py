"""Class folders with a table beside them: what each adds, and where the two disagree."""

from pathlib import Path, PureWindowsPath

import pandas as pd

from keras_lipconv.data.dataset import UNSPLIT
from keras_lipconv.data.folders import naming
from keras_lipconv.data.folders.listing import Listing, place_of
from keras_lipconv.data.folders.walking import prefix_of
from keras_lipconv.data.images.decoding import is_image_name
from keras_lipconv.data.reading import Reading
from keras_lipconv.data.tables import sheets

_NEEDS_LABELS = "splits must be in one table with the images' names and their labels."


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
            f"{place_of(row)}: {row.file} has the label {row.label_in_table!r}, but "
            f"lies in the folder {row.label!r}. Give `label_column` with the table's column, or "
            '`label_column="none"` for the folders\' names.'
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
            f"{place_of(row)}: {row.file} is in the {row.split_in_table} split, but "
            f"its folder says {row.split}. Give `split_column` with the table's column, or "
            '`split_column="none"` for the folders\' splits.'
        )


def give_splits(by_folders: Listing, by_tables: Listing) -> None:
    """Give the rows of a table without splits those of their folders."""
    if by_tables.has_splits:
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
    by_folders.notes.append(f'Splits come from {names}; `split_column="none"` ignores them.')
    if is_unknown.any():
        first = rows.file[is_unknown].iloc[0]
        by_folders.notes.append(f"Left out {is_unknown.sum():,} unlisted file(s), such as {first}.")


def require_no_unread_splits(
    listings: list[Listing], paths: list[Path], reading: Reading, reason: str = _NEEDS_LABELS
) -> None:
    """Before a test split is made for these listings, make sure that no other table gives one."""
    if reading.split_column == "none" or any(listing.has_splits for listing in listings):
        return
    used: set[str] = set()
    for listing in listings:
        used.update(listing.rows.get("table", ()))
    for path in paths:
        if str(path) not in used and _marks_tests_among(listings[0], path, reading.encoding):
            raise ValueError(
                f"{path} seems to mark test images, and cannot be used: {reason} Mend it, or give "
                '`split_column="none"` to ignore it.'
            )


def _marks_tests_among(listing: Listing, path: Path, encoding: str | None) -> bool:
    """Whether a table names some of these files, and speaks of splits."""
    cells = _legible_cells(path, encoding)
    if set(map(_stem, cells)).isdisjoint(map(_stem, listing.rows.file)):
        return False
    if naming.mentioned_split(path.stem) in ("test", "validation") or "split" in path.stem.lower():
        return True
    return any(map(_marks_tests, cells))


def _legible_cells(path: Path, encoding: str | None) -> set[str]:
    """Return a table's cells, as far as it can be read."""
    cells: set[str] = set()
    try:
        for sheet in sheets.read(path, encoding):
            for _, line in sheet.lines():
                cells.update(map(str.strip, line))
    except sheets.EncodingError:
        # Any bytes decode as this, and the names of splits are plain letters in every encoding.
        return _legible_cells(path, "latin-1")
    except ValueError:
        return cells
    return cells


def _stem(name: str) -> str:
    return PureWindowsPath(name).stem.casefold()  # It takes both kinds of slash.


def _marks_tests(cell: str) -> bool:
    """Whether a cell is like `test`, or a title like `is_valid`."""
    if is_image_name(cell):
        return False
    if cell.lower().startswith("is"):
        return naming.mentioned_split(cell) is not None
    return naming.split_of(cell) in ("test", "validation")


def _joined(by_folders: Listing, by_tables: Listing) -> pd.DataFrame:
    """Return each row of `by_folders`, with what the tables say of its file."""
    prefix = prefix_of(by_folders.root, by_tables.root)
    files = by_folders.rows.assign(file=prefix + by_folders.rows.file)
    # Of a file that is listed twice, the row that holds it out counts.
    listed = by_tables.rows.sort_values("split", key=lambda splits: splits == "train")
    listed = listed.drop_duplicates("file")
    return files.merge(listed, "left", on="file", suffixes=("", "_in_table"))
