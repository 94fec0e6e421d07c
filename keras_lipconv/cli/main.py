"""The entry point: flags in, one subcommand, and errors as one line."""

import argparse
import io
import os
import sys
import warnings
from typing import Any

from absl import app, logging
from absl.flags import argparse_flags

import keras_lipconv
from keras_lipconv.cli import attack, certify, data, export, models, predict, train, tune
from keras_lipconv.utils import errors
from keras_lipconv.utils.progress import printable

COMMANDS = {"train": train, "certify": certify, "tune": tune, "attack": attack, "export": export}
COMMANDS |= {"predict": predict, "data": data, "models": models}
_MEMORY = "Out of memory. Lower --batch-size, --width or --image-size."


class _Parser(argparse_flags.ArgumentParser):
    def error(self, message: str) -> Any:
        self.exit(2, f"error: {message}\nSee `{self.prog} --help`.\n")


def make_parser() -> argparse.ArgumentParser:
    """Return the parser of all subcommands."""
    parser = _Parser(
        prog="keras-lipconv",
        allow_abbrev=False,
        description="Train, certify, search, attack and export Keras models with "
        "provable structure.",
    )
    parser.add_argument("--version", action="version", version=keras_lipconv.__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, module in COMMANDS.items():
        # An abbreviation would stop working the day a flag is added.
        about: Any = {"help": module.__doc__, "description": module.__doc__}
        command = commands.add_parser(name, allow_abbrev=False, inherited_absl_flags=None, **about)
        module.add_flags(command)
        command.add_argument(
            "--debug", action="store_true", help="show tracebacks and the backend's logs"
        )
    return parser


def parse(argv: list[str]) -> argparse.Namespace:
    """Parse a command line, whose first word is the program."""
    flags = make_parser().parse_args(argv[1:])
    flags.argv = argv[1:]
    return flags


def main(flags: argparse.Namespace) -> int:
    """Run a subcommand and return the exit status."""
    try:
        return int(COMMANDS[flags.command].run(flags) or 0)
    except KeyboardInterrupt:
        resumes = " Repeat the command to resume." if flags.command in ("train", "tune") else ""
        print(f"\nInterrupted.{resumes}", file=sys.stderr)
        return 130
    except Exception as error:
        is_memory = errors.is_out_of_memory(error)
        if flags.debug or not (is_memory or isinstance(error, ValueError | OSError)):
            raise
        is_bare = is_memory and not (type(error) is MemoryError and "--width" in str(error))
        if sys.stdout.isatty():
            print(flush=True)  # A progress bar may hold the line.
        print(f"error: {_MEMORY if is_bare else printable(str(error))}", file=sys.stderr)
        return 1


def run() -> None:
    """Run the command of this process."""

    def quietly(flags: argparse.Namespace) -> int:
        if isinstance(sys.stdout, io.TextIOWrapper):  # A Windows pipe lacks most alphabets.
            sys.stdout.reconfigure(errors="backslashreplace")
        if not flags.debug:
            os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
            os.environ.setdefault("GRPC_VERBOSITY", "NONE")
            logging.set_verbosity(logging.ERROR)
            warnings.filterwarnings("ignore", module="keras_tuner|sklearn")
            warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
        return main(flags)

    app.run(quietly, flags_parser=parse)
