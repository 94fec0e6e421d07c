"""Numbering the classes, the same way in every split."""

import collections
from collections.abc import Sequence

import numpy as np

from keras_lipconv.data.limits import check_class_count
from keras_lipconv.data.reading import Reading
from keras_lipconv.data.source import Source, clean_name


def find_classes(source: Source) -> list[str]:
    """Return the class names of all splits in order: by value if all are numbers, else as text."""
    if source.class_names is not None:
        return list(source.class_names)
    names: set[str] = set()
    for split in sorted(source.parts, key=lambda split: split != "train"):
        known = _aliases(sorted(names))
        found = set(source.parts[split].labels)
        names |= {name for name in found if name not in known and name.casefold() not in known}
    check_class_count(len(names))
    numeric = all(name.isdecimal() for name in names)
    return sorted(names, key=lambda name: (int(name) if numeric else 0, name))


def in_order(names: Sequence[str], reading: Reading) -> list[str]:
    """Return the classes in the order that the user gave, if any."""
    if listed := list(map(clean_name, reading.listed_classes)):
        known = _aliases(listed)
        for name in (name for name in names if name not in known and name.casefold() not in known):
            raise ValueError(
                f"--class-order must be number, text or all the classes, but it lacks {name!r}."
            )
        return listed
    if reading.class_order == "number" and not all(map(str.isdecimal, names)):
        raise ValueError("--class-order number needs classes that are all numbers.")
    if reading.class_order is None:
        return list(names)
    return sorted(names, key=int if reading.class_order == "number" else str)


def for_plain_model(source: Source, outputs: int, reading: Reading) -> list[str]:
    """Return the class of each output of a model that carries no names."""
    names = find_classes(source)
    if len(names) != outputs and all(map(str.isdecimal, names)) and not reading.listed_classes:
        names = [str(index) for index in range(outputs)]
    names = in_order(names, reading)
    if len(names) != outputs:
        raise ValueError(
            f"The data have {len(names)} classes and the model has {outputs}. It carries no class "
            "names (a `DataInfo` layer) to match them by, so list them with --class-order."
        )
    if source.by_folders and reading.class_order is None and names != sorted(names):
        raise ValueError(
            "The model carries no class names, and the folders have two orders. Give --class-order "
            f"text if it learnt them as Keras sorts them ({', '.join(sorted(names)[:4])}, ...), or "
            f"--class-order number ({', '.join(names[:4])}, ...)."
        )
    return names


def class_indices(labels: Sequence[str], class_names: Sequence[str]) -> np.ndarray:
    """Return each label's index. Letter case is ignored where that is not ambiguous."""
    known = _aliases(class_names)
    indices = {label: known.get(label, known.get(label.casefold())) for label in set(labels)}
    if unknown := sorted(label for label, index in indices.items() if index is None):
        listed = ", ".join(class_names[:10]) + (", ..." if len(class_names) > 10 else "")
        raise ValueError(
            f"The label {unknown[0]!r} is not one of the model's {len(class_names)} classes: "
            f"{listed}."
        )
    return np.array([indices[label] for label in labels], "int64")


def _aliases(class_names: Sequence[str]) -> dict[str, int]:
    folded = collections.Counter(name.casefold() for name in class_names)
    loose = {
        name.casefold(): i for i, name in enumerate(class_names) if folded[name.casefold()] == 1
    }
    return {**loose, **{name: i for i, name in enumerate(class_names)}}
