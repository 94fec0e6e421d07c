"""What the text of one cell says."""

import re
from collections.abc import Iterable

from keras_lipconv.data.images.decoding import is_image_name

# Titles that can only mean the labels, and those that a feature could have too.
SURE_LABEL_TITLES = ("label", "labels", "target")
LIKELY_LABEL_TITLES = ("class", "classname", "category")
INDEX_TITLES = ("", "unnamed0", "index")
# What pandas, R, databases and spreadsheets write for a missing value. "None" is often a class.
MISSING = re.compile(r"NA|N/A|n/a|<NA>|NaN|nan|NULL|null|\\N|#N/A|#[A-Z/0]+[!?]")
# What people, SAS and pandas leave in a column of numbers or dates.
BLANKS = ("", "?", "-", "--", "\u2013", "\u2014", ".", "n.a.", "NaT")
_NUMBER = re.compile(r"[-+\u2212]?[.,]?\d[\d.,'\xa0\u202f ]{0,40}(e[-+]?\d+)?|true|false", re.I)
_UNREAD = re.compile(r".+\.(hei[cf]|dcm|nii|npy|raw|cr2|nef|arw|dng|jp2|jxl|exr|svg|psd|pdf)", re.I)
_ID = re.compile(r"(?i:(.*[\W_])?id)|.*[a-z]I[dD]")


def plain(title: str) -> str:
    """Return a title without case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", title.lower())


def is_id_title(title: str) -> bool:
    """Whether a title is like `id`, `sample_id` or `PassengerId`."""
    return bool(_ID.fullmatch(title))


def is_missing(cell: str) -> bool:
    """Whether a cell stands for no value in a column of numbers."""
    return cell in BLANKS or bool(MISSING.fullmatch(cell))


def is_number(cell: str) -> bool:
    """Whether a cell is a number, with any marks for decimals and thousands."""
    return bool(_NUMBER.fullmatch(signed(cell)))


def signed(cell: str) -> str:
    """Return -12 for an accountant's (12) or 12-, and else the cell."""
    if cell.startswith("(") and cell.endswith(")"):
        return f"-{cell[1:-1]}"
    if cell.endswith("-"):
        return f"-{cell[:-1]}"
    return cell


def are_numbers(column: Iterable[str]) -> bool:
    """Whether most cells are numbers. A mistyped one is then refused by its line."""
    balance = 0
    for cell in column:
        if is_number(cell):
            balance += 1
        elif not is_missing(cell):
            balance -= 1
    return balance > 0


def is_whole(cell: str) -> bool:
    """Whether a cell is a whole number, or true or false."""
    return whole(cell).removeprefix("-").isdecimal() or cell.lower() in ("true", "false")


def whole(cell: str) -> str:
    """Return 3 for the 3.0 or 3.0e+00 that a program has made of it, and else the cell."""
    padded = re.fullmatch(r"(-?\d+)[.,]0+", cell)
    if padded:
        return padded[1]
    if re.fullmatch(r"-?\d\.\d+[eE]\+0\d", cell) and float(cell).is_integer():
        return str(int(float(cell)))
    return cell


def is_unread_file(cell: str) -> bool:
    """Whether a cell names a picture in a format that is not read."""
    return bool(_UNREAD.fullmatch(cell))


def is_file(cell: str) -> bool:
    """Whether a cell names a picture."""
    return not is_number(cell) and (is_image_name(cell) or is_unread_file(cell))
