"""One bar with the time left, and lines of text that do not tear it."""

import math
import sys

from tqdm import tqdm

from keras_lipconv.utils.messages import worded

_BAR_LAYOUT = "{desc} {percentage:3.0f}% |{bar}| {remaining} left{postfix}"
_COUNT_LAYOUT = "{desc} {n:,} done in {elapsed}"
# Work counts as long after so many seconds.
LONG = 2.0


def is_watched() -> bool:
    """Whether the output is a terminal or a notebook. A bar would litter a log."""
    return sys.stdout.isatty() or "ipykernel" in sys.modules


def bar(title: str, total: float | None, show: bool, done: float = 0, delay: float = 0) -> tqdm:
    """Return a bar, which shows after `delay` seconds, and vanishes when it is closed.

    Without a `total`, it only counts.
    """
    return tqdm(
        desc=title,
        total=total,
        initial=done,
        disable=not show,
        delay=delay,
        bar_format=_COUNT_LAYOUT if total is None else _BAR_LAYOUT,
        file=sys.stdout,
        leave=False,
        dynamic_ncols=True,
        smoothing=0.05,
    )


def say(text: str, show: bool = True) -> None:
    """Print a line, without the control characters with which a name could steer a terminal."""
    if show:
        tqdm.write(printable(worded(text)), sys.stdout)
        sys.stdout.flush()


def printable(text: str) -> str:
    """Replace control characters."""
    return "".join(map(_printable_character, text))


def _printable_character(character: str) -> str:
    if character.isprintable() or character == "\n":
        return character
    return "?"


def in_words(seconds: float) -> str:
    """Return a time as roughly as it is known."""
    if seconds < 55:
        return f"about {5 * math.ceil(seconds / 5)} s"
    minutes = seconds / 60
    if minutes < 100:
        return f"about {minutes:.0f} min"
    return f"about {minutes / 60:.1f} h"
