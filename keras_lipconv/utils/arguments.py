"""Argument checks whose errors give the argument, the rule and the value received."""

import math
import numbers
from collections.abc import Iterable
from typing import Any

AUGMENTATIONS = ("none", "flip", "crop", "crop_flip", "shift", "shift_flip")


def invalid(name: str, rule: str, value: Any) -> ValueError:
    """Return the error for an argument that breaks `rule`."""
    return ValueError(f"`{name}` must be {rule}. Received: {name}={value!r}")


def _is_integer(value: Any) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool)


def integer(name: str, value: Any, low: int = 1, high: int | None = None) -> int:
    """Return `value` as an int from `low` to `high`, or raise."""
    if not _is_integer(value) or value < low or (high is not None and value > high):
        span = f"of at least {low}" if high is None else f"from {low} to {high}"
        raise invalid(name, f"an integer {span}", value)
    return int(value)


def optional_integer(name: str, value: Any, low: int = 1, high: int | None = None) -> int | None:
    """Like `integer`, but let `None` through."""
    return None if value is None else integer(name, value, low, high)


def number(name: str, value: Any, *, positive: bool = False) -> float:
    """Return `value` as a finite float that is at least 0, or above 0 if `positive`."""
    real = isinstance(value, numbers.Real) and math.isfinite(value)
    if not real or value < 0 or (positive and value == 0):
        raise invalid(name, f"a finite number {'above' if positive else 'of at least'} 0", value)
    return float(value)


def pair(name: str, value: Any) -> tuple[int, int]:
    """Return one positive integer, or two, as (height, width)."""
    items = tuple(value) if isinstance(value, Iterable) else (value, value)
    if len(items) != 2 or not all(_is_integer(item) and item > 0 for item in items):
        raise invalid(name, "a positive integer or a pair of them", value)
    return int(items[0]), int(items[1])


def per_axis(name: str, value: Any, count: int) -> tuple[int, ...]:
    """Return one positive integer for all `count` axes, or one for each, as a tuple."""
    if count == 2:
        return pair(name, value)
    items = tuple(value) if isinstance(value, Iterable) else (value,) * count
    if len(items) != count or not all(_is_integer(item) and item > 0 for item in items):
        raise invalid(name, f"a positive integer or a tuple of {count}", value)
    return tuple(map(int, items))


def choice(name: str, value: Any, options: Iterable[str]) -> str:
    """Return `value` if it is one of `options`, or raise."""
    options = tuple(options)
    if value not in options:
        raise invalid(name, "one of " + ", ".join(map(repr, options)), value)
    return str(value)


def activation(value: Any) -> Any:
    """Return `value` unless it is a class, where an instance of it was meant."""
    if isinstance(value, type):
        raise invalid("activation", f"an instance: write `activation={value.__name__}()`", value)
    return value
