"""List the catalogue's models, with their options and what `tune` tries."""

import argparse
import textwrap

from keras_lipconv.cli.flags import flag_for, word_for_none
from keras_lipconv.models.catalogue import CATALOGUE, Family


def add_flags(parser: argparse.ArgumentParser) -> None:
    """This subcommand has none."""


def run(flags: argparse.Namespace) -> None:
    """Print each family."""
    wrapper = textwrap.TextWrapper(
        100, initial_indent="  ", subsequent_indent="    ", break_on_hyphens=False
    )
    for family in CATALOGUE.values():
        print(family.names)
        for line in _description(family):
            print(wrapper.fill(line))


def _description(family: Family) -> list[str]:
    purpose = "for certificates" if family.lipschitz else "no useful bound"
    lines = [
        f"{family.summary} ({purpose}; recipe {family.recipe})",
        f"options: {flags_of(family)}",
        f"tune tries: {space_of(family)}",
    ]
    if family.weights:
        lines.append(f"trained: {', '.join(family.weights)}")
    return lines


def flags_of(family: Family) -> str:
    """Return the flags that a family takes."""
    return " ".join(flag_for(name) for name in family.options) or "none"


def space_of(family: Family) -> str:
    """Return a family's search space as flags."""
    flags = []
    for name, values in family.space.items():
        words = ",".join(_word(name, value) for value in values)
        flags.append(f"{flag_for(name)} {words}")
    return " ".join(flags) or "what you give it"


def _word(name: str, value: object) -> str:
    if value is None:
        return word_for_none(name)
    if not isinstance(value, float):
        return str(value)
    if name == "train_radius":
        return f"{value * 255:.4g}/255"
    return f"{value:g}"
