"""Targets that come as text: in a table's cells, or as the names of folders."""

from collections.abc import Sequence

import numpy as np

from keras_lipconv.data import classes

# Readers put this after each of a sample's several labels or numbers. Alone, it is no label.
END = "\x1f"


def joined(parts: Sequence[str]) -> str:
    """Return a sample's labels or numbers as one text."""
    return END.join(parts) + END


def parts_of(text: str) -> list[str]:
    """Undo `joined`. Any other text is one part."""
    return [part for part in text.split(END) if part]


def as_numbers(texts: Sequence[str]) -> np.ndarray:
    """Return a row of numbers for each sample."""
    try:
        values = np.array([list(map(float, parts_of(text))) for text in texts], "float32")
    except ValueError as error:
        raise ValueError(f"Regression needs numbers as labels ({error}).") from None
    if not np.isfinite(values).all():
        raise ValueError("Regression needs finite numbers as labels.")
    return values


def label_names(texts: Sequence[str]) -> list[str]:
    """Return the labels that occur, in order. Those that differ only in letter case are one."""
    spellings: dict[str, str] = {}
    for name in sorted({part for text in set(texts) for part in parts_of(text)}):
        spellings.setdefault(name.casefold(), name)
    return classes.in_usual_order(spellings.values())


def as_label_rows(texts: Sequence[str], names: Sequence[str]) -> np.ndarray:
    """Return a row of 0 and 1 for each sample, with a column for each of these labels."""
    by_sample = list(map(parts_of, texts))
    columns = classes.class_indices([part for parts in by_sample for part in parts], names)
    samples = np.repeat(np.arange(len(texts)), list(map(len, by_sample)))
    rows = np.zeros((len(texts), len(names)), "int32")
    rows[samples, columns] = 1
    return rows
