"""Programs that follow the released manual keep working."""

import inspect
import operator
from pathlib import Path

import pytest

import keras_lipconv as klc

# Each line is a name from the released API pages, then its arguments. Those after `*` go by name.
LINES = (Path(__file__).parent / "documented_names.txt").read_text().splitlines()


@pytest.mark.parametrize("line", LINES, ids=lambda line: line.split()[0])
def test_every_documented_name_takes_its_arguments(line):
    name, _, arguments = line.partition(" ")
    thing = operator.attrgetter(name)(klc)
    if not arguments:
        return
    positional, _, by_name = arguments.partition("*")
    signature = inspect.signature(thing.__init__ if inspect.isclass(thing) else thing)
    now = [each for each in signature.parameters if each != "self" and not each.startswith("_")]
    assert now[: len(positional.split())] == positional.split()
    signature.bind_partial(**dict.fromkeys(by_name.split()))
