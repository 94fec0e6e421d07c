"""The types of flags: each turns a word into a value, or says what the word must be."""

import argparse
import fractions
from collections.abc import Callable, Sequence
from typing import TypeVar

from keras_lipconv.utils.aliases import Pair

Value = TypeVar("Value")


def _checked(
    convert: Callable[[str], Value], accept: Callable[[Value], bool], rule: str
) -> Callable[[str], Value]:
    def parse(text: str) -> Value:
        refusal = argparse.ArgumentTypeError(f"must be {rule}, not {text!r}")
        try:
            value = convert(text)
        except (ValueError, ArithmeticError):
            raise refusal from None
        if not accept(value):
            raise refusal
        return value

    return parse


def _fraction(text: str) -> float:
    return float(fractions.Fraction(text))


def _sides(text: str) -> Pair:
    if "x" not in text.lower():
        return int(text), int(text)
    height, width = text.lower().split("x")
    return int(height), int(width)


def _limit(text: str) -> float:
    if "inf" in text:
        return float(text)
    return _fraction(text)


def _limits(text: str) -> tuple[float, float]:
    low, high = text.split(",")
    return _limit(low), _limit(high)


count = _checked(int, lambda value: value > 0, "an integer of at least 1")
radius = _checked(_fraction, lambda value: value >= 0, "a number of at least 0, like 0.5 or 36/255")
positive = _checked(_fraction, lambda value: value > 0, "a number above 0")
ratio = _checked(_fraction, lambda value: 0 < value <= 1, "a fraction above 0 and at most 1")
share = _checked(_fraction, lambda value: 0 <= value < 1, "a fraction of at least 0 and below 1")
seconds = _checked(_limit, lambda value: value > 0, "a number above 0, or inf")
box = _checked(_limits, lambda ends: ends[0] <= ends[1], "a low and then a high limit, like 0,1")
size = _checked(
    _sides, lambda sides: min(sides) > 0, "a side like 64, or a height and width like 48x64"
)


def one_of(words: Sequence[str]) -> Callable[[str], str]:
    """Return the type of one of these words."""
    return _checked(str, lambda word: word in words, "one of " + ", ".join(words))


def listed(
    item: Callable[[str], Value], none: str | None = None
) -> Callable[[str], list[Value | None]]:
    """Return the type of a list with commas, in which the word `none` stands for `None`."""

    def parse_word(word: str) -> Value | None:
        if word == none:
            return None
        return item(word)

    def comma_separated(text: str) -> list[Value | None]:
        return [parse_word(word.strip()) for word in text.split(",")]

    return comma_separated


def named_radii(text: str) -> dict[str, float]:
    """Parse radii, keeping each one's spelling as its name."""
    return {word.strip(): radius(word) for word in text.split(",")}
