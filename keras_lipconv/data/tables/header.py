"""Which line of a sheet holds the titles, and where its data start."""

import statistics

import numpy as np

from keras_lipconv.data.tables import cells
from keras_lipconv.data.tables.sheets import Line

# Enough of a wide table to tell titles from data.
_MOST_COLUMNS = 256
_MOST_LINES_ABOVE = 50
# A shorter row of data may rise in even steps by chance.
_LEAST_STEPS = 16


def find(lines: list[Line]) -> tuple[list[str], int]:
    """Return the titles, if there are any, and the number of the first line that may hold data.

    `lines` are the first of a sheet. Those above the titles are captions, and are skipped.
    """
    rows = [row[:_MOST_COLUMNS] for _, row in lines]
    usual = statistics.median_high(map(_filled, rows))
    candidates = []
    data = []
    for index, row in enumerate(rows[:_MOST_LINES_ABOVE]):
        is_wide = _filled(row) > usual / 2
        below = [other for other in rows[index + 1 : index + 200] if other != row]
        if _is_data(row, below):
            data.append(index)
            if is_wide or any(map(cells.is_file, row)):
                break
        elif is_wide:
            candidates.append(index)
    if not candidates:
        return [], lines[min(data, default=0)][0]

    def merit(index: int) -> tuple[bool, int, bool]:
        next_numbers = [number for number, _ in lines[index + 1 : index + 2]]
        touches_next = next_numbers == [lines[index][0] + 1]
        return _has_label_title(rows[index]), _filled(rows[index]), touches_next

    # Of equals the first wins, so that a doubtful line is read as data, and never lost.
    number, titles = lines[max(candidates, key=merit)]
    return titles, number + 1


def _filled(row: list[str]) -> int:
    return sum(map(bool, row))


def _has_label_title(row: list[str]) -> bool:
    titles = {*cells.SURE_LABEL_TITLES, *cells.LIKELY_LABEL_TITLES}
    return any(cells.plain(cell) in titles for cell in row)


def _is_data(row: list[str], below: list[list[str]]) -> bool:
    """Whether a row is like those below it."""
    if any(map(cells.is_file, row)):
        return True
    numbers = 0
    repeated_words = []
    other_words = []
    words_above_numbers = 0
    for index, cell in enumerate(row):
        column = [other[index] for other in below if index < len(other)]
        if cells.is_missing(cell):
            continue
        if cells.is_number(cell):
            numbers += 1
        elif cell in column:
            repeated_words.append(cell)
        else:
            other_words.append(cell)
            if not cell[0].isdigit() and cells.are_numbers(column):
                words_above_numbers += 1
    if _has_label_title(other_words):
        return False
    if repeated_words:
        return len(repeated_words) >= words_above_numbers
    if below and _counts_up(row) and not _counts_up(below[0]):
        return False
    return numbers > 0 and not words_above_numbers


def _counts_up(row: list[str]) -> bool:
    """Whether a row's numbers rise in even steps, like the titles 0, 1, 2 that pandas gives."""
    numbers = [cell for cell in row if cells.is_number(cell)]
    if not all(map(str.isdecimal, numbers)):
        return False
    if len(numbers) < _LEAST_STEPS:
        return len(numbers) > 2 and numbers == list(map(str, range(len(numbers))))
    steps = np.diff([float(cell) for cell in numbers])
    return bool(steps[0] > 0 and (steps == steps[0]).all())
