"""Loading the backend, a model and data for a subcommand."""

import argparse
import contextlib
import logging
import os
import re
import sys
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import keras_lipconv

if TYPE_CHECKING:
    from keras_lipconv.data import ImageData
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
    if not path.is_file():
        inside = (
            f" Did you mean {path / 'model.keras'}?" if (path / "model.keras").is_file() else ""
        )
        raise ValueError(f"There is no model file {path}.{inside}")
    if path.suffix != ".keras" or not zipfile.is_zipfile(path):
        raise ValueError(
            f"{path} is not a .keras file. "
            "Older formats can run code as they load, so they are refused."
        )


def refuse_to_replace(flags: argparse.Namespace, *names: str) -> None:
    """Raise if one of these files is in `--out` already, unless `--overwrite` was given."""
    for name in names:
        if flags.out and not flags.overwrite and (flags.out / name).exists():
            raise ValueError(
                f"{flags.out / name} exists. Choose another --out, or pass --overwrite."
            )


def load_model(path: Path) -> Any:
    """Load a `.keras` file in safe mode, which runs no code from it."""
    import keras

    try:
        return keras.saving.load_model(path, compile=False, safe_mode=True)
    except Exception as error:  # Keras raises many kinds, each with the whole config in its text.
        text = str(error)
        if "safe_mode" in text or "unsafe_deserialization" in text:
            reason = (
                "it holds a Lambda layer or other code, and models are loaded in safe mode only"
            )
        elif found := re.search(r"Could not locate (\w+) '([^']+)'", text):
            reason = f"it holds the custom {found[1]} {found[2]!r}, so load it in Python"
        else:
            reason = (
                text.rpartition("Exception encountered: ")[2]
                .strip()
                .partition("\n")[0][:300]
                .rstrip(".")
            )
        raise ValueError(f"Cannot load {path}: {reason}.") from error


def load_model_and_data(flags: argparse.Namespace) -> tuple[Any, "ImageData"]:
    """Return the model, made to take pixels in [0, 1], and the data as it needs them."""
    import keras

    from keras_lipconv.data import load_for_model
    from keras_lipconv.layers import DataInfo

    model = load_model(flags.model)
    data = load_for_model(flags.data, model, pixel_max=flags.pixel_max)
    announce(data)
    if flags.input_max is not None:
        scale = keras.layers.Rescaling(flags.input_max, name="input_max")
        return keras.Sequential(
            [keras.Input(data.image_shape), scale, model], name=model.name
        ), data
    if not any(isinstance(layer, DataInfo) for layer in model.layers):
        print("note: The model is given pixels in [0, 1]. If it takes 0-255, pass --input-max 255.")
    return model, data


def announce(data: "ImageData") -> None:
    """Say what was read."""
    from keras_lipconv.reports.tables import printable

    counts = ", ".join(f"{len(split):,} {name}" for name, split in data.splits.items())
    shape = "x".join(map(str, data.image_shape))
    print(f"Data: {counts} images of {shape} in {len(data.class_names)} classes.", flush=True)
    for note in data.notes:
        print(f"note: {printable(note)}", flush=True)


def on_terminal() -> bool:
    """Whether to draw progress bars, which would litter a log."""
    return sys.stdout.isatty()


def data_name(source: str) -> str:
    """Return a short name for a data source, fit for a folder."""
    name = (
        source.removeprefix("tfds:") if source.startswith("tfds:") else Path(source).resolve().stem
    )
    return re.sub(r"[^\w.-]+", "_", name) or "data"


def training_data(flags: argparse.Namespace) -> "ImageData":
    """Read the data of `train` or `tune`, and say what they are."""
    options = {name: getattr(flags, name) for name in ("image_size", "validation", "pixel_max")}
    announce(data := keras_lipconv.data.load(flags.data, **options))
    return data
