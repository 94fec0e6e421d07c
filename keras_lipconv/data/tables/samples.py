"""What each kind of table gives."""

import dataclasses

import pandas as pd

from keras_lipconv.data.samples.store import ImageStore
from keras_lipconv.data.tables.columns import LabelColumns
from keras_lipconv.data.tables.split_columns import SplitColumns


@dataclasses.dataclass(frozen=True)
class Samples:
    """A table's samples, with the columns that label and split them.

    Attributes:
        rows: The text of those columns, by line.
        content: The samples themselves, or the column that names their files.
    """

    rows: pd.DataFrame
    labels: LabelColumns
    splits: SplitColumns
    content: ImageStore | int
    notes: list[str] = dataclasses.field(default_factory=list)
