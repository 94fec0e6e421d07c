"""One bar with the time left, and lines of text that do not tear it."""

import sys
from typing import Any

from tqdm import tqdm


def is_watched() -> bool:
    """Whether the output is a terminal or a notebook. A bar would litter a log."""
    return sys.stdout.isatty() or "ipykernel" in sys.modules


def bar(title: str, total: float, show: bool, done: float = 0) -> Any:
    """Return a bar, which vanishes when it is closed."""
    layout = "{desc} {percentage:3.0f}% |{bar}| {remaining} left{postfix}"
    options = {"file": sys.stdout, "leave": False, "dynamic_ncols": True, "smoothing": 0.05}
    return tqdm(None, title, total, initial=done, disable=not show, bar_format=layout, **options)


def say(text: str, show: bool = True) -> None:
    """Print a line, without the control characters with which a name could steer a terminal."""
    if show:
        tqdm.write(printable(text), sys.stdout)
        sys.stdout.flush()


def printable(text: str) -> str:
    """Replace control characters."""
    return "".join(c if c.isprintable() or c == "\n" else "?" for c in text)
