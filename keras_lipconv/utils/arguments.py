"""Argument checks whose errors give the argument, the rule and the value received."""

import math
import numbers
from collections.abc import Iterable
from typing import TypeGuard, TypeVar

from keras_lipconv.utils.aliases import Pair

Value = TypeVar("Value")
AUGMENTATIONS = ("none", "flip", "crop", "crop_flip", "shift", "shift_flip", "shift_flip_color")


def invalid(name: str, rule: str, value: object) -> ValueError:
    """Return the error for an argument that breaks `rule`."""
    return ValueError(f"`{name}` must be {rule}. Received: {name}={value!r}")


def _is_integer(value: object) -> TypeGuard[int]:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool)


def integer(name: str, value: object, low: int = 1, high: int | None = None) -> int:
    """Return `value` as an int from `low` to `high`, or raise."""
    if _is_integer(value) and value >= low and (high is None or value <= high):
        return int(value)
    if high is None:
        raise invalid(name, f"an integer of at least {low}", value)
    raise invalid(name, f"an integer from {low} to {high}", value)


def optional_integer(name: str, value: object, low: int = 1, high: int | None = None) -> int | None:
    """Like `integer`, but let `None` through."""
    if value is None:
        return None
    return integer(name, value, low, high)


def number(name: str, value: object, *, positive: bool = False) -> float:
    """Return `value` as a finite float that is at least 0, or above 0 if `positive`."""
    rule = "a finite number above 0" if positive else "a finite number of at least 0"
    if not isinstance(value, numbers.Real):
        raise invalid(name, rule, value)
    converted = float(value)
    if not math.isfinite(converted) or converted < 0 or (positive and converted == 0):
        raise invalid(name, rule, value)
    return converted


def pair(name: str, value: object) -> Pair:
    """Return one positive integer, or two, as (height, width)."""
    height, width = per_axis(name, value, 2)
    return height, width


def per_axis(name: str, value: object, count: int) -> tuple[int, ...]:
    """Return one positive integer for all `count` axes, or one for each, as a tuple."""
    items = tuple(value) if isinstance(value, Iterable) else (value,) * count
    sizes = tuple(int(item) for item in items if _is_integer(item) and item > 0)
    if len(sizes) == len(items) == count:
        return sizes
    if count == 2:
        raise invalid(name, "a positive integer or a pair of them", value)
    raise invalid(name, f"a positive integer or a tuple of {count}", value)


def choice(name: str, value: object, options: Iterable[str]) -> str:
    """Return `value` if it is one of `options`, or raise."""
    options = tuple(options)
    if value not in options:
        raise invalid(name, "one of " + ", ".join(map(repr, options)), value)
    return str(value)


def activation(value: Value) -> Value:
    """Return `value` unless it is a class, where an instance of it was meant."""
    if isinstance(value, type):
        raise invalid("activation", f"an instance: write `activation={value.__name__}()`", value)
    return value
