"""Setting up the devices for a subcommand, and turning its flags into arguments."""

import argparse
import contextlib
import logging
import os
import sys
from collections.abc import Iterator

from keras_lipconv.training.distribution import Runtime, keep_process_to_cpu, start_runtime
from keras_lipconv.utils.aliases import Config
from keras_lipconv.workflows.destination import Command


@contextlib.contextmanager
def silenced(flags: argparse.Namespace) -> Iterator[None]:
    """Drop what native code writes to standard error, which no log level turns off."""
    if flags.debug:
        yield
        return
    sys.stderr.flush()
    saved = os.dup(2)
    try:
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        sys.stderr.flush()
        os.dup2(saved, 2)
        os.close(saved)


def start_backend(flags: argparse.Namespace) -> Runtime:
    """Set up the devices. Importing Keras opens none of them, so they can still be hidden."""
    device = getattr(flags, "device", "cpu")
    strategy = getattr(flags, "strategy", "none")
    xla = getattr(flags, "xla", None)
    if device == "cpu":
        keep_process_to_cpu()
    if not flags.debug:
        logging.getLogger("tensorflow").setLevel(logging.ERROR)
    with silenced(flags):
        return start_runtime(device, strategy, xla)


def options(flags: argparse.Namespace, *left_out: str) -> Config:
    """Return a subcommand's flags as the arguments of its library call."""
    names = ("command", "argv", "debug", "device", *left_out)
    return {name: value for name, value in vars(flags).items() if name not in names}


def command(flags: argparse.Namespace) -> Command:
    """Set up the devices, and return what `train` and `tune` need to know of this command."""
    return Command(flags.argv, start_backend(flags))
