"""From a table's file to a listing: which kind of table it is, and each row's label and split."""

from pathlib import Path

import pandas as pd

from keras_lipconv.data.dataset import UNSPLIT
from keras_lipconv.data.folders.listing import Listing, table_of
from keras_lipconv.data.reading import Reading
from keras_lipconv.data.samples.store import ImageStore
from keras_lipconv.data.source import clean_name
from keras_lipconv.data.tables import (
    columns,
    file_tables,
    frames,
    number_tables,
    pixel_tables,
    storing,
    targets,
    workbooks,
)
from keras_lipconv.data.tables.columns import NoLabelsError
from keras_lipconv.data.tables.locating import Images, split_above
from keras_lipconv.data.tables.samples import Samples
from keras_lipconv.data.tables.table import Table
from keras_lipconv.utils.aliases import Pair


class NoImagesError(ValueError):
    """A table is not about these images."""


class RowsError(NoImagesError):
    """A table seems to hold rows of numbers."""


def find(
    path: Path,
    images: Images,
    reading: Reading,
    split: str = UNSPLIT,
    label_title: str | None = None,
    size: Pair | None = None,
) -> tuple[Listing, str | None]:
    """Return what a file says of its samples, and the title of its labels.

    `split` is the one that the file's name or place gives, and `label_title` the title of the
    labels in the training table.
    """
    try:
        tables, notes = workbooks.tables_in(path, reading.encoding)
    except workbooks.EmptyError as error:
        raise NoImagesError(str(error)) from None
    parts: list[pd.DataFrame] = []
    stores: dict[str, ImageStore] = {}
    outputs = None
    for table, sheet_split in tables:
        try:
            samples = _samples(table, images, reading, label_title, size)
        except NoLabelsError:
            if not parts:
                raise
            notes.append(f"{table.name} has no labels, so only `predict` can use it.")
            continue
        own_split = split if sheet_split == UNSPLIT else sheet_split
        parts.append(_rows(table, samples, images, reading, own_split))
        notes += samples.notes
        label_title = label_title or samples.labels.title
        outputs = outputs or targets.names(samples.labels, reading)
        reading = reading.settled()
        if isinstance(samples.content, ImageStore):
            stores[str(table)] = samples.content
            reading = storing.for_next_table(reading, samples.content)
    rows = pd.concat(parts, ignore_index=True)
    notes = list(dict.fromkeys(notes))
    return Listing(images.root, rows, "table", notes, stores, outputs), label_title


def of_frame(frame: pd.DataFrame, reading: Reading) -> Listing:
    """Return the rows of a DataFrame that holds its labels, and any splits, as a file would."""
    table = frames.as_table(frame, "the DataFrame")
    samples = number_tables.read(table, frames.with_its_categories(frame, reading), None)
    assert isinstance(samples.content, ImageStore), "Rows name no files."
    rows = _rows(table, samples, Images(Path()), reading, UNSPLIT)
    outputs = targets.names(samples.labels, reading)
    return Listing(Path(), rows, "table", samples.notes, {str(table): samples.content}, outputs)


def _samples(
    table: Table, images: Images, reading: Reading, label_title: str | None, size: Pair | None
) -> Samples:
    """Read a table as the kind that it is."""
    if reading.dims == 3:
        raise NoImagesError(f"{table} cannot hold volumes. Give them as arrays, in an .npz file.")
    if reading.expects_rows or reading.expects_sequences:
        return number_tables.read(table, reading, label_title)
    expects_images = size is not None or reading.expects_images
    if not pixel_tables.has_titles(table):
        files = file_tables.file_column(table, images, reading, expects_images)
        if files is not None:
            return file_tables.read(table, files, images, reading, label_title)
    if reading._rows and not expects_images:
        raise RowsError(f"{table} names no images.")
    if pixel_tables.matches(table, expects_images):
        return pixel_tables.read(table, reading, label_title, size)
    message = (
        f"Found no row in {table} with an image's file name and a label, as in cat1.jpg,cat. "
        f"For ids, the images must be under {images.root} or under `image_dir`. For rows of "
        "numbers, give `dims=0`."
    )
    if expects_images or file_tables.speaks_of_images(table) or not number_tables.matches(table):
        raise NoImagesError(message)
    raise RowsError(message)


def _rows(
    table: Table, samples: Samples, images: Images, reading: Reading, split: str
) -> pd.DataFrame:
    """Return the rows of a `Listing`."""
    lines = samples.rows.index
    labels = targets.read(samples.labels, samples.rows, reading)
    if isinstance(samples.content, ImageStore):
        targets.require_repeats(samples.labels, labels, reading)
    if table.sheet.is_taken_for_western:
        columns.require_western(table, labels.unique())
    splits = _splits(table, samples, split)
    if isinstance(samples.content, ImageStore):
        files = [f"{table.name}:{line}" for line in lines]
    else:
        entries = zip(lines, samples.rows[samples.content], splits, strict=True)
        files = [file_tables.locate(table, *entry, images) for entry in entries]
    rows = table_of(files, labels.to_numpy(), splits.to_numpy(), table=str(table), line=lines)
    if isinstance(samples.content, ImageStore):
        rows["image"] = range(len(rows))
    else:
        if reading.split_column is None:
            rows["split"] = rows.split.where(rows.split != UNSPLIT, _splits_of_folders(rows))
        # Sorted, so that sorting the sheet changes nothing.
        order = rows.file.map(lambda name: clean_name(name).casefold())
        rows = rows.loc[order.sort_values(kind="stable").index]
    if samples.splits.used or (rows.split != UNSPLIT).any():
        rows["split"] = rows.split.where(rows.split != UNSPLIT, "train")
    return rows


def _splits(table: Table, samples: Samples, split: str) -> pd.Series:
    """Return each row's split: the one that a column gives, or else that of the whole table."""
    splits = samples.splits.read(samples.rows)
    is_train = splits == "train"
    if split not in ("train", UNSPLIT) and is_train.any():
        raise ValueError(
            f"{table}, line {is_train.idxmax()}: the row is marked as train, in a table of {split} "
            'samples. Rename the table, or give `split_column="none"` to go by its name.'
        )
    if split == "test":
        return pd.Series(split, splits.index, dtype=object)
    return splits.where(splits != UNSPLIT, split)


def _splits_of_folders(rows: pd.DataFrame) -> pd.Series:
    """Return the splits of files that lie in `train/` and `test/`, unless those are classes."""
    splits = pd.Series([split_above(file) or UNSPLIT for file in rows.file], rows.index)
    pairs = pd.DataFrame({"split": splits, "label": rows.label}).drop_duplicates()
    is_class = ~pairs.split.duplicated(keep=False) & ~pairs.label.duplicated(keep=False)
    is_held_out = ~pairs.split.isin(("train", UNSPLIT))
    are_classes = is_class[pairs.split != UNSPLIT].all()
    if splits.nunique() > 1 and is_held_out.any() and not are_classes:
        return splits
    return pd.Series(UNSPLIT, rows.index)
