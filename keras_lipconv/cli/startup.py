"""Starting the backend for a subcommand."""

import argparse
import contextlib
import importlib
import logging
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import keras_lipconv
from keras_lipconv.models import stored
from keras_lipconv.utils import progress

if TYPE_CHECKING:
    from keras_lipconv.training.distribution import Runtime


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


def start_backend(flags: argparse.Namespace) -> "Runtime":
    """Import Keras and set up the devices."""
    device = getattr(flags, "device", "cpu")
    if device == "cpu":
        os.environ["CUDA_VISIBLE_DEVICES"] = "-1"
    with silenced(flags):
        keras_lipconv.register_all()
        from keras_lipconv.training.distribution import start_runtime

        if not flags.debug:
            logging.getLogger("tensorflow").setLevel(logging.ERROR)
        return start_runtime(
            device, getattr(flags, "strategy", "none"), getattr(flags, "xla", None)
        )


def require_model_file(path: Path) -> None:
    """Check a model's path, which needs no backend."""
    stored.locate(path)


def refuse_to_replace(flags: argparse.Namespace, *names: str) -> None:
    """Raise if one of these files is in `--out` already, unless `--overwrite` was given."""
    _inputs().refuse_to_replace(flags.out, flags.overwrite, *names)


def options(flags: argparse.Namespace, *left_out: str) -> dict[str, Any]:
    """Return a subcommand's flags as the arguments of its library call."""
    names = ("command", "argv", "debug", "device", *left_out)
    return {name: value for name, value in vars(flags).items() if name not in names}


def command(flags: argparse.Namespace) -> Any:
    """Start the backend, and return what `train` and `tune` need to know of this command."""
    runtime = start_backend(flags)
    return _inputs().Command(flags.argv, runtime)


def _inputs() -> Any:
    return importlib.import_module("keras_lipconv.workflows.inputs")


# Released here, and now part of the library.
on_terminal = progress.is_watched


def load_model(path: Path) -> Any:
    """Load a `.keras` file in safe mode, which runs no code from it."""
    return stored.load(path)


def load_model_and_data(flags: argparse.Namespace) -> Any:
    """Return the model, made to take pixels in [0, 1], and the data as it needs them."""
    return _inputs().model_and_data(flags.model, flags.data, flags.pixel_max, flags.input_max, True)


def __getattr__(name: str) -> Any:
    if name not in ("announce", "data_name"):
        raise AttributeError(name)
    return getattr(_inputs(), name)
