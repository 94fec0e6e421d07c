"""Write the pages that come from the code, and the command's list of flags.

python docs/generate.py
"""

import argparse
import inspect
import json
import re
import textwrap
from collections.abc import Callable, Sequence
from pathlib import Path
from types import ModuleType

import keras_lipconv as klc
from keras_lipconv.cli import main
from keras_lipconv.cli.models import flags_of, space_of
from keras_lipconv.utils.aliases import Config

ROOT = Path(__file__).parent.parent
REFERENCE = ROOT / "docs" / "reference"
NOTICE = "<!-- Written by docs/generate.py -->"
END = "<!-- End -->"


def pages() -> dict[Path, str]:
    """Return each file as it should be. A test compares them with the files."""
    modules = {}
    for name in klc.__all__:
        if inspect.ismodule(getattr(klc, name)):
            modules[name] = getattr(klc, name)
    found = {REFERENCE / "api" / f"{name}.md": api_page(each) for name, each in modules.items()}
    parts = {
        "api/index.md": api_index(modules),
        "commands.md": "\n\n".join(map(command_section, main.COMMANDS)),
        "models.md": catalogue_table(),
    }
    for name, part in parts.items():
        before, _, rest = (REFERENCE / name).read_text("utf-8").partition(NOTICE)
        after = rest.partition(END)[2]
        found[REFERENCE / name] = f"{before}{NOTICE}\n\n{part}\n\n{END}{after}"
    found[ROOT / "keras_lipconv_command" / "flags.json"] = flags_file()
    return found


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    rule = "|---" * len(header) + "|"
    return "\n".join([table_line(header), rule, *map(table_line, rows)])


def table_line(cells: Sequence[str]) -> str:
    escaped = [cell.replace("|", "&#124;") for cell in cells]
    return f"| {' | '.join(escaped)} |"


def catalogue_table() -> str:
    rows = [
        (f"`{family.names}`", family.summary, f"`{flags_of(family)}`", f"`{space_of(family)}`")
        for family in klc.models.CATALOGUE.values()
    ]
    return table(("`--model`", "structure", "options", "`tune` tries"), rows)


class Recorder:
    """Stands in for a parser or one of its groups, and keeps what the help says of each flag."""

    def __init__(self, title: str, about: str | None):
        self.title = title
        self.about = about
        self.flags: list[Config] = []
        self.groups: list[Recorder] = []

    def add_argument_group(self, title: str, description: str | None = None) -> "Recorder":
        self.groups.append(Recorder(title, description))
        return self.groups[-1]

    def add_argument(self, *names: str, **options: object) -> None:
        flag: Config = {"names": names}
        for name in ("metavar", "choices", "nargs", "required", "action", "help"):
            if options.get(name):
                flag[name] = options[name]
        if flag.get("action") is argparse.BooleanOptionalAction:
            flag["action"] = "on_or_off"
        self.flags.append(flag)


def recorded(command: str) -> Recorder:
    module = main.COMMANDS[command]
    recorder = Recorder(command, module.__doc__)
    module.add_flags(recorder)
    return recorder


def flags_file() -> str:
    """Return what the command knows of its flags before it imports the library."""
    commands = [recorded(name) for name in main.COMMANDS]
    for command in commands:
        main.add_debug(command)
    program = {"version": klc.__version__, "about": main.DESCRIPTION, "commands": commands}
    return json.dumps(program, indent=1, default=vars) + "\n"


def command_section(name: str) -> str:
    command = recorded(name)
    parts = [f"## {name}", command.about, flag_list(command)]
    for group in command.groups:
        heading = f"**{group.title.capitalize()}.** {group.about or ''}"
        parts += [heading.strip(), flag_list(group)]
    return "\n\n".join(parts).strip()


def flag_list(group: Recorder) -> str:
    return "\n".join(f"- `{usage(flag)}`: {flag['help']}" for flag in group.flags)


def usage(flag: Config) -> str:
    names = list(flag["names"])
    value = flag.get("metavar") or "|".join(flag.get("choices", ()))
    if not names[0].startswith("-"):
        return value
    if flag.get("action") == "on_or_off":
        names.append("--no-" + names[0].removeprefix("--"))
    return f"{', '.join(names)} {value}".strip()


def api_index(modules: dict[str, ModuleType]) -> str:
    rows = []
    homes = {}
    for name, module in modules.items():
        rows.append((f"[`klc.{name}`]({name}.md)", summary(module)))
        homes.update(dict.fromkeys(module.__all__, name))
    top = sorted(name for name in klc.__all__ if name not in modules)
    links = [f"[`{name}`]({homes[name]}.md#{name.lower()})" for name in top if name in homes]
    own = [entry(name, getattr(klc, name)) for name in top if name not in homes]
    also = textwrap.fill(f"Also straight from `klc`: {', '.join(links)}.", 120)
    return "\n\n".join([table(("module", "holds"), rows), also, *own])


def api_page(module: ModuleType) -> str:
    named = {name: getattr(module, name) for name in module.__all__}
    parts = [f"# klc.{module.__name__.partition('.')[2]}", NOTICE, inspect.getdoc(module)]
    constants = ", ".join(f"`{name}`" for name, each in named.items() if not callable(each))
    if constants:
        parts.append(f"Constants: {constants}.")
    parts += [entry(name, each) for name, each in sorted(named.items()) if callable(each)]
    return "\n\n".join(parts) + "\n"


def entry(name: str, thing: Callable) -> str:
    parts = [f"## {name}"]
    function = thing.__init__ if inspect.isclass(thing) else thing
    if is_ours(function):
        lines = textwrap.fill(name + signature(function), 100, subsequent_indent="    ")
        parts.append(f"```py\n{lines}\n```")
    parts += map(section, re.split(r"\n\n(?=\w+:\n)", inspect.getdoc(thing)))
    if inspect.isclass(thing) and members(thing):
        parts += ["**Members**", "\n".join(members(thing))]
    return "\n\n".join(parts)


def members(owner: type) -> list[str]:
    lines = []
    for name, member in vars(owner).items():
        if name.startswith("_") or not member.__doc__:
            continue
        if inspect.isfunction(member):
            lines.append(f"- `{name}{signature(member)}`: {summary(member)}")
        elif isinstance(member, property):
            lines.append(f"- `{name}`: {summary(member)}")
    return lines


def is_ours(function: Callable) -> bool:
    """A constructor that Keras or Python supplies would change with their versions."""
    return getattr(function, "__module__", "").startswith("keras_lipconv")


def signature(function: Callable) -> str:
    shown = [
        each.replace(annotation=each.empty, default=plain(each.default))
        for name, each in inspect.signature(function).parameters.items()
        if name != "self" and not name.startswith("_")
    ]
    return str(inspect.Signature(shown)).replace("Ellipsis", "...")


def plain(default: object) -> object:
    """Return a default as it is shown: `...` stands for one that is no literal."""
    if isinstance(default, float):
        return float(f"{default:.4g}")
    if isinstance(default, int | str | tuple | None) or default is inspect.Parameter.empty:
        return default
    return ...


def summary(thing: object) -> str:
    return inspect.getdoc(thing).partition("\n")[0]


def section(text: str) -> str:
    match = re.fullmatch(r"(\w+):\n(.*)", text, re.S)
    if not match:
        return text
    title = match[1]
    body = textwrap.dedent(match[2])
    if title == "Example":
        return f"```pycon\n{body}\n```"
    if title != "Returns":
        body = re.sub(r"^([\w*]+):", r"- `\1`:", body, flags=re.M)
    return f"**{title}**\n\n{body}"


def write(files: dict[Path, str]) -> None:
    for path, text in files.items():
        path.write_text(text, "utf-8")


if __name__ == "__main__":
    write(pages())
