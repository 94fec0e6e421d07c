"""The command reference and the table of models, from the parser and the catalogue."""

import argparse
from typing import Any

from keras_lipconv.cli.main import COMMANDS
from keras_lipconv.cli.models import flags_of, space_of
from keras_lipconv.models import CATALOGUE


def on_page_markdown(markdown: str, **_: Any) -> str:
    sections = []
    for name, module in COMMANDS.items():
        parser = argparse.ArgumentParser(
            f"keras-lipconv {name}", description=module.__doc__, add_help=False
        )
        module.add_flags(parser)
        sections.append(f"## {name}\n\n```text\n{parser.format_help()}```")
    return markdown.replace("<!-- flags -->", "\n\n".join(sections))


def catalogue_table() -> str:
    """Return the table of docs/models.md. A test checks that the page holds it."""
    rows = ["| `--model` | structure | options | `tune` tries |", "|---|---|---|---|"]
    for family in CATALOGUE.values():
        cells = (
            f"`{family.names}`",
            family.summary,
            f"`{flags_of(family)}`",
            f"`{space_of(family)}`",
        )
        rows.append(f"| {' | '.join(cells)} |")
    return "\n".join(rows)
