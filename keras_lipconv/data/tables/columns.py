"""Which of a table's columns hold the labels, and what their cells say."""

import collections
import dataclasses
import re
import unicodedata
from collections.abc import Collection, Sequence

import pandas as pd

from keras_lipconv.data.reading import Reading, listed
from keras_lipconv.data.source import clean_name
from keras_lipconv.data.tables import cells, choosing
from keras_lipconv.data.tables.sheets import EncodingError
from keras_lipconv.data.tables.table import MANY_VALUES, Table
from keras_lipconv.data.targets.jobs import MULTILABEL, REGRESSION

LABEL_TITLES = (*cells.SURE_LABEL_TITLES, *cells.LIKELY_LABEL_TITLES, "y")
_TARGET_TITLES = (*cells.SURE_LABEL_TITLES, "tags", "y")
# Whole numbers with more different values than this are taken for measurements.
_MOST_CODES = 20
_PLAIN_LETTER = re.compile("[A-Za-z]")
_ACCENTED_LETTER = re.compile("[À-ÖØ-öø-ÿ]")
# What other scripts look like in Windows-1252. Western words have accents too, but not like this.
_NOT_WESTERN = re.compile(
    r"""
    [^\0-\x7f]{4}                        # Four in a row.
    | (^|[ _]) [^\0-\x7f]{2,} ($|[ _\d])  # A word of nothing else.
    | [ƒ†‡ˆ¤¦¨¬¯¸]                       # Halves of Chinese and Japanese characters.
    | [¹³£¥¼¾][a-z] | [a-z][¹¿¡]         # Signs within a word, which are Polish or Czech letters.
    """,  # noqa: RUF001
    re.VERBOSE,
)


class NoLabelsError(ValueError):
    """A table has samples, and does not say what they are."""


@dataclasses.dataclass(frozen=True)
class LabelColumns:
    """A table's one column of labels, or its several one-hot columns."""

    table: Table
    used: list[int]

    @property
    def title(self) -> str | None:
        """The plain title of a single column."""
        if len(self.used) > 1:
            return None
        return self.table.titles[self.used[0]] or None

    def read(self, rows: pd.DataFrame, reading: Reading) -> pd.Series:
        """Return each row's label, or ""."""
        if len(self.used) > 1:
            return self._one_hot(rows)
        own = rows[self.used[0]]
        known = {*reading.listed_classes, *reading._classes}
        labels = {}
        for cell in own.unique():
            if cells.MISSING.fullmatch(cell) and cell not in known:
                labels[cell] = ""
            else:
                labels[cell] = cells.whole(cell)
        return own.map(labels)

    def _one_hot(self, rows: pd.DataFrame) -> pd.Series:
        values = rows[self.used].map(cells.whole)
        is_wrong = ~values.isin(("0", "1", "")).all(axis=1)
        if is_wrong.any():
            line = is_wrong.idxmax()
            raise ValueError(f"{self.table}, line {line}: one-hot labels must be 0 or 1.")
        marks = values == "1"
        has_several = marks.sum(axis=1) > 1
        if has_several.any():
            raise ValueError(
                f"{self.table}, line {has_several.idxmax()}: several classes are marked, but an "
                'image must have one. Give `task="multilabel"` if it may have several, or pick one '
                "column with `label_column`."
            )
        labels = marks.idxmax(axis=1).map(self.table.header.__getitem__)
        return labels.where(marks.any(axis=1), "")


def given(table: Table, reading: Reading, title: str | None) -> LabelColumns | None:
    """Return the column that the user named, or that has the `title` of the training labels."""
    if title and table.header and title not in table.titles:
        raise NoLabelsError(f"{table} has no column {title!r}.")
    of_model = _of_model(table, reading)
    if reading.label_column is not None:
        named = _named(table, reading.label_column)
        return LabelColumns(table, of_model if set(of_model) == set(named) else named)
    if of_model:
        return LabelColumns(table, of_model)
    if title and table.header:
        return LabelColumns(table, [table.titles.index(title)])
    titled = [column for column, own in enumerate(table.titles) if own in cells.SURE_LABEL_TITLES]
    if titled and not set(titled) & set(table.columns):
        raise NoLabelsError(f"The column {table.shown(titled[0])} of {table} is empty.")
    return None


def _of_model(table: Table, reading: Reading) -> list[int]:
    """Return the column of each of a model's labels or numbers, if the table has them all."""
    if reading._task not in (MULTILABEL, REGRESSION) or all(map(str.isdecimal, reading._classes)):
        return []
    found = [column for column in map(table.titled, reading._classes) if column is not None]
    return found if len(found) == len(reading._classes) else []


def _named(table: Table, given: str | int | Sequence[str | int]) -> list[int]:
    if isinstance(given, int) or (isinstance(given, str) and table.titled(given) is not None):
        return [table.named("label_column", given)]
    names = listed(given)
    try:
        return list(dict.fromkeys(choosing.named(table, "label_column", names)))
    except ValueError as error:
        if len(names) > 1 and all(table.titled(name) is None for name in names):
            raise NoLabelsError(str(error)) from None
        raise


def titled_among(table: Table, free: list[int]) -> LabelColumns:
    """Return the one column whose title says that it is to be predicted."""
    free = [column for column in free if not table.is_id(column)]
    titles = (*cells.SURE_LABEL_TITLES, "tags") if "x" in table.titles else _TARGET_TITLES
    titled = [column for column in free if table.titles[column] in titles]
    if len(titled) != 1 and len(free) != 1:
        raise ValueError(
            f"Cannot tell what to predict in {table}. Name one or more of its columns with "
            f"`label_column`: {table.listed(titled or free)}."
        )
    return LabelColumns(table, titled or free)


def beside_images(table: Table, free: list[int]) -> LabelColumns:
    """Return the labels among columns that only describe an image."""
    free = [column for column in free if not table.is_index(column)]
    if not free:
        raise NoLabelsError(f"{table} has no column of labels.")
    if len(free) == 1:
        return LabelColumns(table, free)
    flags = _one_hot_columns(table, free)
    if flags:
        return LabelColumns(table, flags)
    titled = _by_title(table, free)
    if titled is None:
        raise _question(table, free)
    return LabelColumns(table, [titled])


def among_numbers(table: Table, free: list[int]) -> LabelColumns:
    """Return the labels among columns of which the others are features."""
    free = [column for column in free if not table.is_id(column)]
    if not free:
        raise NoLabelsError(f"{table} has no column of labels.")
    if len(free) == 1:
        return LabelColumns(table, free)
    titled = _by_title(table, free)
    if titled is not None:
        return LabelColumns(table, [titled])
    likely = [column for column in free if _could_be_labels(table, column)]
    if len(likely) == 1 and likely[0] not in table.numeric:
        return LabelColumns(table, likely)
    raise _question(table, likely or free)


def at_an_end(table: Table, free: list[int]) -> LabelColumns:
    """Return the labels of untitled pixels or steps: the one text, or else the first column."""
    texts = [column for column in free if column not in table.numeric]
    if len(texts) == 1:
        return LabelColumns(table, texts)
    first = table.values[free[0]]
    last = table.values[free[-1]]
    first_fits = len(first) > 1 and all(map(cells.is_whole, first))
    last_fits = len(last) > 1 and all(map(cells.is_whole, last))
    first_is_clearer = len(first) < len(last) and len(first) <= MANY_VALUES
    if not texts and first_fits and (first_is_clearer or not last_fits):
        return LabelColumns(table, free[:1])
    raise _question(table, texts or [free[0], free[-1]])


def _by_title(table: Table, free: list[int]) -> int | None:
    """Return the column whose title says labels, unless another could as well be meant."""
    titled = [column for column in free if table.titles[column] in LABEL_TITLES]
    if "x" in table.titles:  # Then y is a coordinate.
        titled = [column for column in titled if table.titles[column] != "y"]
    if not titled:
        return None
    best = min(titled, key=lambda column: LABEL_TITLES.index(table.titles[column]))
    if table.titles[best] in cells.SURE_LABEL_TITLES:
        rivals = [column for column in titled if table.titles[column] in cells.SURE_LABEL_TITLES]
    elif table.titles[best] == "y":
        rivals = titled
    else:
        rivals = [column for column in free if column in titled or _could_be_labels(table, column)]
    rivals = [column for column in rivals if not _say_the_same(table, best, column)]
    if rivals:
        raise _question(table, [best, *rivals])
    return best


def _could_be_labels(table: Table, column: int) -> bool:
    """Whether a column holds words or a few whole numbers, which repeat."""
    values = table.values[column] - {""}
    first = [cell for cell in table.head[:, column] if cell]
    if len(values) < 2 or len(set(first)) == len(first):
        return False
    if len(set(first)) > max(len(first) / 2, 7):
        return False
    if column not in table.numeric:
        return True
    known = [cell for cell in values if not cells.is_missing(cell)]
    return len(known) <= _MOST_CODES and all(map(cells.is_whole, known))


def _say_the_same(table: Table, first: int, second: int) -> bool:
    """Whether one column only holds codes for the other."""
    if first == second:
        return True
    pairs = set(map(tuple, table.head[:, [first, second]]))
    is_one_to_one = len(pairs) == len(set(table.head[:, first])) == len(set(table.head[:, second]))
    counts = {min(len(table.values[column]), MANY_VALUES) for column in (first, second)}
    return is_one_to_one and len(pairs) > 1 and len(counts) == 1


def _one_hot_columns(table: Table, free: list[int]) -> list[int]:
    """Return the columns of 0 and 1, if they are the labels."""
    if not table.header:
        return []
    values = pd.DataFrame(table.head[:, free], columns=free, dtype=object).map(cells.whole)
    is_filled = values != ""
    # Mostly, so that a mistyped cell is refused by its line.
    is_flag = values.isin(("0", "1")).sum() > 0.8 * is_filled.sum()
    flags = [column for column in free if is_flag[column]]
    # Beside them there may be a column for remarks, but none that is always filled.
    if len(flags) < 2 or (is_filled.all() & ~is_flag).any():
        return []
    titled = [column for column in free if table.titles[column] in LABEL_TITLES]
    if not titled:
        return flags
    # A class may be called Y or Target.
    one_each = len(flags) > 2 and (values[flags] == "1").sum(axis=1).max() == 1
    return flags if one_each and set(titled) <= set(flags) else []


def _question(table: Table, columns: list[int]) -> ValueError:
    return ValueError(
        f"Cannot tell which column of {table} holds the labels: {table.listed(columns)}. Pick one "
        "with `label_column`, or give it a header row with one column named 'label'."
    )


def require_western(table: Table, labels: Collection[str]) -> None:
    """Refuse labels that no Western language has, in a table that was read as Windows-1252.

    Almost any bytes decode as that, so only the labels can show that the table is not.
    """
    garbled = list(filter(_NOT_WESTERN.search, labels))
    if not any(map(_PLAIN_LETTER.search, labels)):  # Such as the letters of another alphabet.
        garbled += filter(_ACCENTED_LETTER.search, labels)
    if garbled:
        raise EncodingError(
            f"{table} is not UTF-8, and as Windows-1252 it has the label {garbled[0]!r}."
        )


def usual_spellings(labels: pd.Series, reading: Reading) -> pd.Series:
    """Return the labels without stray full stops, and ask about those that differ only in case."""
    if reading._task in (MULTILABEL, REGRESSION):
        return labels
    commonest: dict[str, str] = {}
    spellings = {}
    known = {*map(clean_name, reading.listed_classes), *reading._classes}
    for label, _ in collections.Counter(labels).most_common():
        key = unicodedata.normalize("NFKC", label).rstrip(".")
        if label in known or not key:
            spellings[label] = label
        else:
            spellings[label] = commonest.setdefault(key, label)
    # A list of classes, the user's or a model's, says which spellings are classes of their own.
    if not known:
        _require_one_case(list(commonest.values()))
    return labels.map(spellings)


def _require_one_case(labels: list[str]) -> None:
    seen: dict[str, str] = {}
    for label in labels:
        other = seen.setdefault(label.casefold().rstrip("."), label)
        # In a set of letters, a and A are two classes.
        if other != label and len(label) > 1:
            raise ValueError(
                f"The labels {other!r} and {label!r} differ only in letter case. List all the "
                "classes with `class_order`: with both if they are two classes, and with one of "
                "them if they are the same."
            )
