"""The options `mask_values` and `void_value`, as Python values or as a flag's text."""

import re
from collections.abc import Mapping

import numpy as np

from keras_lipconv.data.reading import MaskValue, MaskValues
from keras_lipconv.utils import arguments

_RULE = "like 0,128,255, or like sky=#87ceeb,road=#808080"


def named_values(given: MaskValues) -> dict[str, MaskValue]:
    """Return each class's value by its name, which is the value itself unless one is given."""
    pairs: list[tuple[str, MaskValue | str]]
    if isinstance(given, Mapping):
        pairs = list(given.items())
    elif isinstance(given, str):
        entries = [entry.rpartition("=") for entry in given.split(",")]
        pairs = [(name.strip(), text) for name, _, text in entries]
    else:
        pairs = [("", value) for value in given]
    values = [value_of("mask_values", value) for _, value in pairs]
    names = [str(name) or name_of(value) for (name, _), value in zip(pairs, values, strict=True)]
    if len(set(names)) < len(names):
        raise arguments.invalid("mask_values", "free of repeats", given)
    return dict(zip(names, values, strict=True))


def value_of(argument: str, given: MaskValue | str) -> MaskValue:
    """Return a number or an (R, G, B), from one or from text like `128` or `#ff0000`."""
    if not isinstance(given, str):
        numbers = np.asarray(given)
        if numbers.shape not in ((), (3,)) or numbers.dtype.kind not in "iu":
            raise arguments.invalid(argument, "made of whole numbers or (R, G, B)", given)
        return tuple(numbers.tolist()) if numbers.ndim else int(numbers)
    text = given.strip()
    if text.isdecimal():
        return int(text)
    if not re.fullmatch("#[0-9a-fA-F]{6}", text):
        raise arguments.invalid(argument, _RULE, given)
    return tuple(bytes.fromhex(text[1:]))


def name_of(value: MaskValue) -> str:
    """Return a value as a flag takes it."""
    if isinstance(value, int):
        return str(value)
    return f"#{bytes(value).hex()}"
