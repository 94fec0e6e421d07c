"""Check the words of the command, import the library quietly, and hand over to it."""

import argparse
import contextlib
import gc
import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NoReturn

from absl.flags import argparse_flags


class _Parser(argparse_flags.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {message}\nSee `{self.prog} --help`.\n")


def make_parser() -> argparse.ArgumentParser:
    """Return a parser that knows the flags, and leaves their values to `keras_lipconv.cli`."""
    program = json.loads(Path(__file__).with_name("flags.json").read_bytes())
    parser = _Parser(prog="keras-lipconv", description=program["about"], allow_abbrev=False)
    parser.add_argument("--version", action="version", version=program["version"])
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for command in program["commands"]:
        subparser = subparsers.add_parser(
            command["title"],
            help=command["about"],
            description=command["about"],
            allow_abbrev=False,
            inherited_absl_flags=None,
        )
        for flag in command["flags"]:
            subparser.add_argument(*flag["names"], **_options(flag))
        for group in command["groups"]:
            section = subparser.add_argument_group(group["title"], group["about"])
            for flag in group["flags"]:
                section.add_argument(*flag["names"], **_options(flag))
    return parser


def _options(flag: dict[str, Any]) -> dict[str, Any]:
    options = {name: value for name, value in flag.items() if name != "names"}
    if options.get("action") == "on_or_off":
        options["action"] = argparse.BooleanOptionalAction
    return options


@contextlib.contextmanager
def _without_standard_error() -> Iterator[None]:
    """TensorFlow greets from native code, whatever its log level."""
    saved = os.dup(2)
    try:
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        sys.stderr.flush()
        os.dup2(saved, 2)
        os.close(saved)


@contextlib.contextmanager
def _without_collecting() -> Iterator[None]:
    """What is imported stays for good, so no collection need walk it, now or later."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def main() -> None:
    """Run the command of this process."""
    flags = make_parser().parse_args()
    with contextlib.ExitStack() as stack:
        if not flags.debug:
            os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
            os.environ.setdefault("GRPC_VERBOSITY", "NONE")
            stack.enter_context(_without_standard_error())
        try:
            stack.enter_context(_without_collecting())
            from keras_lipconv.cli.main import run
        except KeyboardInterrupt:
            sys.exit(130)
    run()


if __name__ == "__main__":
    main()
