"""Fills the command reference from the parser, so that it cannot go out of date."""

import argparse
from typing import Any

from keras_lipconv.cli.main import COMMANDS


def on_page_markdown(markdown: str, **_: Any) -> str:
    sections = []
    for name, module in COMMANDS.items():
        parser = argparse.ArgumentParser(
            f"keras-lipconv {name}", description=module.__doc__, add_help=False
        )
        module.add_flags(parser)
        sections.append(f"## {name}\n\n```text\n{parser.format_help()}```")
    return markdown.replace("<!-- flags -->", "\n\n".join(sections))
