"""Write the parts of the manual that come from the code: `python docs/generate.py`."""

import argparse
import inspect
import re
import textwrap
from pathlib import Path
from typing import Any

import keras_lipconv as klc
from keras_lipconv.cli.main import COMMANDS
from keras_lipconv.cli.models import flags_of, space_of

REFERENCE = Path(__file__).parent / "reference"
NOTICE = "<!-- Written by docs/generate.py -->"


def pages() -> dict[Path, str]:
    """Return each page as it should be. A test compares them with the files."""
    modules = {name: getattr(klc, name) for name in klc.__all__}
    modules = {name: each for name, each in modules.items() if inspect.ismodule(each)}
    found = {REFERENCE / "api" / f"{name}.md": api_page(each) for name, each in modules.items()}
    parts = {
        "api/index.md": api_index(modules),
        "commands.md": "\n\n".join(map(command_section, COMMANDS)),
        "models.md": catalogue_table(),
    }
    for name, part in parts.items():
        before, _, rest = (REFERENCE / name).read_text("utf-8").partition(NOTICE)
        after = rest.partition("<!-- End -->")[2]
        found[REFERENCE / name] = f"{before}{NOTICE}\n\n{part}\n\n<!-- End -->{after}"
    return found


def table(*rows: Any) -> str:
    lines = [f"| {' | '.join(cell.replace('|', '&#124;') for cell in row)} |" for row in rows]
    return "\n".join([lines[0], "|---" * len(rows[0]) + "|", *lines[1:]])


def catalogue_table() -> str:
    rows = [
        (f"`{f.names}`", f.summary, f"`{flags_of(f)}`", f"`{space_of(f)}`")
        for f in klc.models.CATALOGUE.values()
    ]
    return table(("`--model`", "structure", "options", "`tune` tries"), *rows)


class Flags:
    """Stands in for a parser, whose own help is laid out differently by each Python."""

    def __init__(self, title: str):
        self.title, self.lines, self.groups = title, [], []

    def add_argument_group(self, title: str, description: str = "") -> "Flags":
        self.groups.append(Flags(f"**{title.capitalize()}.** {description}".strip()))
        return self.groups[-1]

    def add_argument(self, *names: str, **options: Any) -> None:
        value = options.get("metavar") or "|".join(options.get("choices", ()))
        if options.get("action") is argparse.BooleanOptionalAction:
            names = (*names, f"--no-{names[0][2:]}")
        usage = f"{', '.join(names)} {value}".strip() if names[0][0] == "-" else value
        if options["help"] != argparse.SUPPRESS:
            self.lines.append(f"- `{usage}`: {options['help']}")


def command_section(name: str) -> str:
    COMMANDS[name].add_flags(flags := Flags(COMMANDS[name].__doc__))
    groups = [f"{each.title}\n\n" + "\n".join(each.lines) for each in (flags, *flags.groups)]
    return "\n\n".join([f"## {name}", *groups]).strip()


def api_index(modules: dict[str, Any]) -> str:
    rows = [(f"[`klc.{name}`]({name}.md)", summary(each)) for name, each in modules.items()]
    homes = {entry: name for name, each in modules.items() for entry in each.__all__}
    top = [name for name in klc.__all__ if name not in modules]
    links = [f"[`{name}`]({homes[name]}.md#{name.lower()})" for name in top if name in homes]
    own = [entry(name, getattr(klc, name)) for name in sorted(top) if name not in homes]
    also = textwrap.fill(f"Also straight from `klc`: {', '.join(links)}.", 120)
    return "\n\n".join([table(("module", "holds"), *rows), also, *own])


def api_page(module: Any) -> str:
    named = {name: getattr(module, name) for name in module.__all__}
    entries = [entry(name, each) for name, each in sorted(named.items()) if callable(each)]
    constants = ", ".join(f"`{name}`" for name, each in named.items() if not callable(each))
    title = f"# klc.{module.__name__.partition('.')[2]}"
    about = inspect.getdoc(module) + f"\n\nConstants: {constants}." * bool(constants)
    return "\n\n".join([title, NOTICE, about, *entries]) + "\n"


def entry(name: str, thing: Any) -> str:
    parts = [f"## {name}"]
    if is_ours(made := thing.__init__ if inspect.isclass(thing) else thing):
        lines = textwrap.fill(name + signature(made), 100, subsequent_indent="    ")
        parts.append(f"```py\n{lines}\n```")
    parts += map(section, re.split(r"\n\n(?=\w+:\n)", inspect.getdoc(thing)))
    members = [
        f"- `{key}{signature(each) if inspect.isfunction(each) else ''}`: {summary(each)}"
        for key, each in (vars(thing).items() if inspect.isclass(thing) else ())
        if (inspect.isfunction(each) or isinstance(each, property)) and key[0] != "_"
        if each.__doc__
    ]
    return "\n\n".join(parts + ["**Members**", "\n".join(members)] * bool(members))


def is_ours(function: Any) -> bool:
    """A constructor that Keras or Python supplies would change with their versions."""
    return getattr(function, "__module__", "").startswith("keras_lipconv")


def signature(function: Any) -> str:
    shown = [
        each.replace(annotation=each.empty, default=plain(each.default))
        for name, each in inspect.signature(function).parameters.items()
        if name != "self" and name[0] != "_"
    ]
    return str(inspect.Signature(shown)).replace("Ellipsis", "...")


def plain(default: Any) -> Any:
    if isinstance(default, float):
        return float(f"{default:.4g}")
    is_literal = isinstance(default, int | str | tuple | None)
    return default if is_literal or default is inspect.Parameter.empty else ...


def summary(thing: Any) -> str:
    return inspect.getdoc(thing).partition("\n")[0]


def section(text: str) -> str:
    if not (match := re.fullmatch(r"(\w+):\n(.*)", text, re.S)):
        return text
    title, body = match[1], textwrap.dedent(match[2])
    if title == "Example":
        return f"```pycon\n{body}\n```"
    if title != "Returns":
        body = re.sub(r"^([\w*]+):", r"- `\1`:", body, flags=re.M)
    return f"**{title}**\n\n{body}"


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, "utf-8")
