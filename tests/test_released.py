"""Programs written against a release keep working."""

import functools
import importlib
import inspect
from pathlib import Path

import pytest

# Each line is a module of commit 903b303, and its names with their arguments.
LINES = (Path(__file__).parent / "stored/released_names.txt").read_text().splitlines()


@pytest.mark.parametrize("line", LINES, ids=lambda line: line.split()[0])
def test_every_released_name_takes_its_arguments(line):
    path, *entries = line.split()
    module = importlib.import_module(path)
    for entry in entries:
        name, _, listed = entry.rstrip(")").partition("(")
        thing = functools.reduce(getattr, name.split("."), module)
        if not listed:
            continue
        signature = inspect.signature(thing.__init__ if inspect.isclass(thing) else thing)
        now = [name for name in signature.parameters if name not in ("self", "cls")]
        positional, _, by_name = (part.strip(",").split(",") for part in listed.partition("*"))
        positional = list(filter(None, positional))
        assert now[: len(positional)] == positional, name
        signature.bind_partial(**dict.fromkeys(filter(None, by_name)))
