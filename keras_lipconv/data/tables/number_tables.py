"""A table with one sample in each row, as in `age,height,plan,label`."""

from keras_lipconv.data.reading import Reading
from keras_lipconv.data.tables import cells, choosing, columns, dates, split_columns, storing
from keras_lipconv.data.tables.samples import Samples
from keras_lipconv.data.tables.table import Table
from keras_lipconv.data.targets.jobs import MULTILABEL, REGRESSION


def matches(table: Table) -> bool:
    """Whether a table has several columns of numbers, or a titled one that is a measurement."""
    if len(table.titles) <= 2:
        return False
    if len(table.numeric) > 1:
        return True
    return bool(table.header) and any(_measures(table, column) for column in table.columns)


def _measures(table: Table, column: int) -> bool:
    if table.titles[column] in columns.LABEL_TITLES or choosing.is_id(table, column):
        return False
    return column in table.numeric or dates.is_date(table.head[0, column])


def read(table: Table, reading: Reading, label_title: str | None) -> Samples:
    """Store each row's features, as a row or as a sequence."""
    labels = columns.given(table, reading, label_title)
    splits = split_columns.find(table, table.columns, reading)
    spoken_for = choosing.spoken_for(table, reading)
    free = [column for column in splits.others(table.columns) if column not in spoken_for]
    if labels is None and reading.expects_sequences and not table.header and len(free) > 1:
        labels = columns.at_an_end(table, free)
    labels = labels or _among_features(table, free, reading)
    label = labels.used[0]
    taken = set(choosing.given(table, reading))
    if not taken.isdisjoint(labels.used):
        raise ValueError(
            f"The labels of {table}, {table.listed(labels.used)}, cannot be a feature."
        )
    if reading.listed_features and taken & set(splits.used):
        raise ValueError(
            f"The splits of {table}, {table.listed(splits.used)}, cannot be a feature. "
            'If they are no splits, give `split_column="none"`.'
        )
    others = [column for column in free if column not in labels.used]
    features, notes = choosing.choose(table, others, reading)
    if reading.label_column is None and table.titles[label] not in cells.SURE_LABEL_TITLES:
        notes.insert(0, f"The labels are in the column {table.listed(labels.used)}.")
    store, rows = storing.stored(table, features, [*labels.used, *splits.used], reading)
    return Samples(rows, labels, splits, store, notes)


def _among_features(table: Table, free: list[int], reading: Reading) -> columns.LabelColumns:
    if reading._task in (MULTILABEL, REGRESSION):
        return columns.titled_among(table, free)
    return columns.among_numbers(table, free)
