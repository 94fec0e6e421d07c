"""The command with which a search starts its local workers."""

import os
import pickle
import sys
from pathlib import Path

from keras_lipconv.training.config import TrainConfig
from keras_lipconv.training.run_folder import RunFolder
from keras_lipconv.utils.aliases import Config

# Importing the builder's module registers a family of the user's own.
_SCRIPT = """
import pickle, sys
sys.path[:0] = {path!r}
import keras_lipconv, {module}
with open(sys.argv[1], "rb") as file:
    keras_lipconv.tune(**pickle.load(file))
"""


def repeating(call: Config, config: TrainConfig, folder: RunFolder, scratch: Path) -> list[str]:
    """Return the command that repeats a call of `tune`, given by its arguments, in `folder`."""
    if call["_command"]:
        program = [sys.executable, "-m", "keras_lipconv_command"]
        return [*program, *call["_command"].words, "--out", str(folder.path)]

    maker = config.family.builder if config.family else call["model"]
    if getattr(maker, "__module__", None) == "__main__":
        raise ValueError("Workers must import your `build(hp)`. Move it out of the main script.")
    try:
        job = pickle.dumps({**call, "out": folder.path, "verbose": False})
    except Exception as error:  # Each kind of object fails in a way of its own.
        raise ValueError(
            "Workers need `data` as a path or as arrays, and `model` as a name or a function at "
            "the top of a module."
        ) from error
    (scratch / "job").write_bytes(job)
    module = maker.__module__ if config.family else "keras_lipconv"
    script = _SCRIPT.format(path=list(map(os.fspath, sys.path)), module=module)
    return [sys.executable, "-c", script, str(scratch / "job")]
