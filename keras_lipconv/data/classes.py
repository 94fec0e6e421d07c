"""Numbering the classes, the same way in every split."""

import collections
from collections.abc import Iterable, Sequence

import numpy as np

from keras_lipconv.data.limits import check_class_count
from keras_lipconv.data.reading import Reading
from keras_lipconv.data.source import Source, StoredPart, clean_name

_LISTED = 10


def find_classes(source: Source) -> list[str]:
    """Return the class names of all splits, in order."""
    if source.class_names is not None:
        return list(source.class_names)
    names: list[str] = []
    for split in sorted(source.parts, key=lambda split: split != "train"):
        part = source.parts[split]
        names += _unknown(set(part.labels), names)
        if isinstance(part, StoredPart) and part.soft_labels is not None:
            # A class may be no sample's likeliest.
            names += _unknown(map(str, range(part.soft_labels.shape[1])), names)
    check_class_count(len(names))
    return in_usual_order(names)


def in_usual_order(names: Iterable[str]) -> list[str]:
    """Sort names by value if all are numbers, and else as text."""
    ordered = sorted(names)
    if _are_numbers(ordered):
        ordered.sort(key=int)
    return ordered


def in_order(names: Sequence[str], reading: Reading) -> list[str]:
    """Return the classes in the order that the user gave, if any."""
    listed = list(map(clean_name, reading.listed_classes))
    if listed:
        missing = _unknown(names, listed)
        if missing:
            raise ValueError(
                "`class_order` must be number, text or all the classes, but it lacks "
                f"{missing[0]!r}."
            )
        return listed
    if reading.class_order is None:
        return list(names)
    if reading.class_order != "number":
        return sorted(names)
    if not _are_numbers(names):
        raise ValueError('`class_order="number"` needs classes that are all numbers.')
    return sorted(names, key=int)


def for_plain_model(source: Source, outputs: int, reading: Reading) -> list[str]:
    """Return the class of each output of a model that carries no names."""
    names = find_classes(source)
    if len(names) != outputs and _are_numbers(names) and not reading.listed_classes:
        names = [str(index) for index in range(outputs)]
    names = in_order(names, reading)
    if len(names) != outputs:
        raise ValueError(
            f"The data have {len(names)} classes and the model has {outputs}. It carries no class "
            "names (a `DataInfo` layer) to match them by, so list them in `class_order`."
        )
    as_text = sorted(names)
    if source.by_folders and reading.class_order is None and names != as_text:
        raise ValueError(
            "The model carries no class names, and the folders have two orders. Give "
            f'`class_order="text"` if it learnt them as Keras sorts them ({", ".join(as_text[:4])}'
            f', ...), or `class_order="number"` ({", ".join(names[:4])}, ...).'
        )
    return names


def class_indices(labels: Sequence[str], class_names: Sequence[str]) -> np.ndarray:
    """Return each label's index. Letter case is ignored where that is not ambiguous."""
    distinct = set(labels)
    unknown = _unknown(distinct, class_names)
    if unknown:
        listed = ", ".join(class_names[:_LISTED])
        if len(class_names) > _LISTED:
            listed += ", ..."
        raise ValueError(
            f"The label {min(unknown)!r} is not one of the model's {len(class_names)} classes: "
            f"{listed}."
        )
    known = _spellings(class_names)
    indices = {label: known.get(label, known.get(label.casefold())) for label in distinct}
    return np.array([indices[label] for label in labels], "int64")


def in_class_order(soft_labels: np.ndarray, class_names: Sequence[str]) -> np.ndarray:
    """Return probabilities with a column for each class. Classes that are numbers name columns."""
    count = soft_labels.shape[1]
    if not _are_numbers(class_names):
        return np.pad(soft_labels, [(0, 0), (0, max(len(class_names) - count, 0))])
    ordered = np.zeros((len(soft_labels), len(class_names)), "float32")
    ordered[:, class_indices(list(map(str, range(count))), class_names)] = soft_labels
    return ordered


def _are_numbers(names: Iterable[str]) -> bool:
    return all(map(str.isdecimal, names))


def _unknown(labels: Iterable[str], class_names: Sequence[str]) -> list[str]:
    """Return the labels that stand for none of these classes."""
    known = _spellings(class_names)
    return [label for label in labels if label not in known and label.casefold() not in known]


def _spellings(class_names: Sequence[str]) -> dict[str, int]:
    """Return each class's index by its name, and by that in lower case if no other shares it."""
    counts = collections.Counter(name.casefold() for name in class_names)
    indices = {}
    for index, name in enumerate(class_names):
        indices[name] = index
        if counts[name.casefold()] == 1:
            indices[name.casefold()] = index
    return indices
