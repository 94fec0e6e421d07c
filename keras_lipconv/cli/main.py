"""The parser of all subcommands, and their errors as one line."""

import argparse
import io
import os
import re
import sys
import warnings
from typing import NoReturn

from absl import app, logging
from absl.flags import argparse_flags

import keras_lipconv
from keras_lipconv.cli import attack, certify, compress, data, export, models, predict, train, tune
from keras_lipconv.ops import devices
from keras_lipconv.utils import errors, messages
from keras_lipconv.utils.progress import printable

DESCRIPTION = (
    "Train, certify, search, compress, attack and export Keras models with provable structure."
)
COMMANDS = {
    "train": train,
    "certify": certify,
    "tune": tune,
    "compress": compress,
    "attack": attack,
    "export": export,
    "predict": predict,
    "data": data,
    "models": models,
}
_INTERRUPTED_STATUS = 130


class _Parser(argparse_flags.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {message}\nSee `{self.prog} --help`.\n")


def make_parser() -> argparse.ArgumentParser:
    """Return the parser of all subcommands."""
    # An abbreviation would stop working the day a flag is added.
    parser = _Parser(prog="keras-lipconv", description=DESCRIPTION, allow_abbrev=False)
    parser.add_argument("--version", action="version", version=keras_lipconv.__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, module in COMMANDS.items():
        command = commands.add_parser(
            name,
            help=module.__doc__,
            description=module.__doc__,
            allow_abbrev=False,
            inherited_absl_flags=None,
        )
        module.add_flags(command)
        add_debug(command)
    return parser


def add_debug(parser: argparse.ArgumentParser) -> None:
    """Add the flag that every subcommand has."""
    meaning = "show tracebacks and the backend's logs"
    parser.add_argument("--debug", action="store_true", help=meaning)


def parse(argv: list[str]) -> argparse.Namespace:
    """Parse a command line, whose first word is the program."""
    flags = make_parser().parse_args(argv[1:])
    flags.argv = argv[1:]
    return flags


def main(flags: argparse.Namespace) -> int:
    """Run a subcommand and return the exit status."""
    with messages.showing(_flags_of(flags.command)):
        return _status(flags)


def _flags_of(command: str) -> list[str]:
    parser = argparse.ArgumentParser()
    COMMANDS[command].add_flags(parser)
    return re.findall(r"--[a-z-]+", parser.format_usage())


def _status(flags: argparse.Namespace) -> int:
    try:
        return COMMANDS[flags.command].run(flags) or 0
    except KeyboardInterrupt:
        message = "Interrupted."
        if flags.command in ("train", "tune", "compress"):
            message += " Repeat the command to resume."
        print(f"\n{message}", file=sys.stderr)
        return _INTERRUPTED_STATUS
    except Exception as error:
        explanation = _explanation(error)
        if flags.debug or explanation is None:
            raise
        if sys.stdout.isatty():
            print(flush=True)  # A progress bar may hold the line.
        print(f"error: {explanation}", file=sys.stderr)
        return 1


def _explanation(error: Exception) -> str | None:
    """Return the line for an error that the user can mend. Any other deserves its traceback."""
    if devices.is_gpu_failure(error):
        return (
            "The GPU failed, most likely for lack of memory. Lower --batch-size, --width or "
            "--image-size, or end other programs on it. --debug shows the error."
        )
    if errors.is_out_of_memory(error):
        gives_advice = type(error) is MemoryError and "`width`" in str(error)
        if not gives_advice:
            return "Out of memory. Lower --batch-size, --width or --image-size."
    elif not isinstance(error, ValueError | OSError):
        return None
    return printable(messages.worded(str(error)))


def run() -> None:
    """Run the command of this process."""
    app.run(_main_with_plain_output, flags_parser=parse)


def _main_with_plain_output(flags: argparse.Namespace) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # A Windows pipe lacks most alphabets.
        sys.stdout.reconfigure(errors="backslashreplace")
    if not flags.debug:
        os.environ.setdefault("GRPC_VERBOSITY", "NONE")
        logging.set_verbosity(logging.ERROR)
        warnings.filterwarnings("ignore", module="keras_tuner|sklearn")
        warnings.formatwarning = lambda message, *_, **__: messages.worded(f"warning: {message}\n")
    return main(flags)
