"""Importing the package leaves the settings of Python and of other libraries as they are."""

import subprocess
import sys

import pytest

PROGRAM = """
import csv, importlib, logging, os, pkgutil, random, signal, sys, warnings

import keras, keras_tuner, matplotlib, numpy, pandas, sklearn.datasets
from PIL import Image, ImageFile, PngImagePlugin


def settings():
    return {
        "environment": dict(os.environ),
        "import hooks": list(sys.meta_path),
        "hooks": (sys.excepthook, sys.gettrace(), signal.getsignal(signal.SIGINT)),
        "limits": (sys.getrecursionlimit(), csv.field_size_limit()),
        "warnings": list(warnings.filters),
        "logging": (logging.root.level, list(logging.root.handlers)),
        "random": (random.getstate(), numpy.random.get_state()[1].tolist()),
        "numpy": (numpy.geterr(), numpy.get_printoptions()),
        "matplotlib": dict.copy(matplotlib.rcParams),
        "pillow": (
            Image.MAX_IMAGE_PIXELS,
            ImageFile.LOAD_TRUNCATED_IMAGES,
            PngImagePlugin.MAX_TEXT_CHUNK,
            PngImagePlugin.MAX_TEXT_MEMORY,
        ),
        "keras": (
            keras.config.floatx(),
            keras.config.dtype_policy().name,
            keras.config.image_data_format(),
            keras.config.is_traceback_filtering_enabled(),
        ),
        "classes": [dict(vars(kind)) for kind in (keras.Layer, keras.Variable, keras.KerasTensor)],
    }


before = settings()
import keras_lipconv

for module in pkgutil.walk_packages(keras_lipconv.__path__, "keras_lipconv."):
    if not module.name.endswith("__main__"):
        importlib.import_module(module.name)
print("Changed:", [name for name, value in settings().items() if value != before[name]])
"""


@pytest.mark.slow
def test_importing_every_module_changes_no_setting():
    result = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True)
    assert result.stdout.splitlines()[-1:] == ["Changed: []"], result.stderr
