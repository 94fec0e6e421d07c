"""Messages that serve both Python and the command line.

A message names an argument in backticks, alone or with a value: `pixel_max`, `dims=1`,
`split_column="none"`, `overwrite=True`. While a command runs, each that it has as a flag is shown
as one: --pixel-max, --dims 1, --split-column none, --overwrite.
"""

import contextlib
import contextvars
import re
import shlex
from collections.abc import Collection, Iterator

_ARGUMENT = re.compile(r'`(?P<name>[a-z_]+)(=(True|(?P<number>[\d.]+)|"(?P<text>[^"`]*)"))?`')
_flags: contextvars.ContextVar[Collection[str]] = contextvars.ContextVar("flags", default=())


def flag_for(name: str) -> str:
    """Return the flag that stands for an argument."""
    return "--" + name.replace("_", "-")


@contextlib.contextmanager
def showing(flags: Collection[str]) -> Iterator[None]:
    """Within the block, `worded` shows these flags in place of their arguments."""
    token = _flags.set(flags)
    try:
        yield
    finally:
        _flags.reset(token)


def worded(message: str) -> str:
    """Return a message as its reader should see it."""
    return _ARGUMENT.sub(_as_typed, message)


def _as_typed(argument: re.Match[str]) -> str:
    flag = flag_for(argument["name"])
    if flag not in _flags.get():
        return argument[0]
    value = argument["number"] or argument["text"]
    if not value:
        return flag
    return f"{flag} {shlex.quote(value)}"
