"""List the catalogue's models, with their options and what `tune` tries."""

import argparse
import textwrap
from typing import Any

from keras_lipconv.models.catalogue import CATALOGUE, Family


def add_flags(parser: argparse.ArgumentParser) -> None:
    """This subcommand has none."""


def run(flags: argparse.Namespace) -> None:
    """Print each family."""
    for family in CATALOGUE.values():
        print(family.names)
        purpose = "for certificates" if family.lipschitz else "no useful bound"
        lines = [f"{family.summary} ({purpose}; recipe {family.recipe})"]
        lines += [f"options: {flags_of(family)}", f"tune tries: {space_of(family)}"]
        lines += [f"trained: {', '.join(family.weights)}"] * bool(family.weights)
        for line in lines:
            print(
                textwrap.fill(
                    line, 100, initial_indent="  ", subsequent_indent="    ", break_on_hyphens=False
                )
            )


def flags_of(family: Family) -> str:
    """Return the flags that a family takes."""
    return " ".join(_flag(name) for name in family.options) or "none"


def space_of(family: Family) -> str:
    """Return a family's search space as flags."""
    listed = (f"{_flag(k)} {','.join(_word(k, v) for v in vs)}" for k, vs in family.space.items())
    return " ".join(listed) or "what you give it"


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _word(name: str, value: Any) -> str:
    if value is None:
        return "auto" if name in ("k", "t") else "none"
    if name == "train_radius":
        return f"{value * 255:.4g}/255"
    return f"{value:g}" if isinstance(value, float) else str(value)
