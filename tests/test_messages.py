"""A message names the arguments of a Python call, and the flags of a command."""

import inspect
import re

import keras
import numpy as np
import pytest

import keras_lipconv as klc
from keras_lipconv.utils import messages
from tests import oracles
from tests.commands import call
from tests.image_files import class_folders

MESSAGE = 'Give `dims=1`, `class_order="a b,c"`, `keep_copies=True` or `image_dir` to `predict`.'


def test_only_the_running_commands_flags_are_shown():
    with messages.showing(["--dims", "--class-order", "--keep-copies"]):
        shown = messages.worded(MESSAGE)
    assert (
        shown == "Give --dims 1, --class-order 'a b,c', --keep-copies or `image_dir` to `predict`."
    )
    assert messages.worded(MESSAGE) == MESSAGE


def test_a_command_shows_flags_in_errors_and_in_notes(tmp_path, capsys):
    folder = class_folders(tmp_path / "pets")
    (folder / "labels.csv").write_text("file,label\ncat/0.png,dog\ndog/0.png,dog\n")
    assert call("data", folder) == 1
    assert "--label-column none" in capsys.readouterr().err

    (folder / "labels.csv").write_text("file,label,split\ncat/0.png,cat,test\ndog/0.png,dog,test\n")
    model = oracles.model_of((8, 6, 3), keras.layers.Flatten(), keras.layers.Dense(2))
    model.save(tmp_path / "a.keras")
    assert call("data", folder, "--model", tmp_path / "a.keras") == 0
    assert "--split-column none ignores them" in capsys.readouterr().out


@pytest.mark.parametrize("function", [klc.predict, klc.data.prepare])
@pytest.mark.parametrize("fault", ["shape", "sign", "corrupt"])
def test_unlabelled_inputs_are_refused_without_the_arguments_of_load(tmp_path, function, fault):
    inputs = {
        "shape": np.zeros((2, 8, 6, 3, 2)),
        "sign": np.full((2, 8, 6, 3), -2.0),
        "corrupt": class_folders(tmp_path, count=1),
    }
    (tmp_path / "bad.png").write_text("<html>")
    model = oracles.model_of((8, 6, 3), keras.layers.Flatten(), keras.layers.Dense(2))
    with pytest.raises(ValueError, match=r"must have shape|without normalising|bad\.png") as error:
        function(model, inputs[fault], pixel_max=1)
    named = set(re.findall(r"(?:`|--)([a-z][\w-]*)", str(error.value)))
    assert named <= set(inspect.signature(function).parameters)
