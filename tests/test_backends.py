import importlib.util
import re
import sys
from pathlib import Path

import keras
import numpy as np
import pytest

import keras_lipconv as klc
from keras_lipconv.data.batches import TrainingBatches
from tests import oracles
from tests.commands import TINY, finished, read, started

QUICKLY = {"JAX_DISABLE_MOST_OPTIMIZATIONS": "1"}
SCRIPT = """
import sys, keras, numpy as np, keras_lipconv as klc
model, x = keras.saving.load_model(sys.argv[1]), np.load(sys.argv[2])
np.save(sys.argv[2], klc.certify(model, x).radii)
model.save(sys.argv[1])
"""
WITHOUT_TENSORFLOW = """
import sys
sys.modules["tensorflow"] = None
from keras_lipconv.cli.main import run
run()
"""


@pytest.mark.parametrize("other", ["jax", "torch"])
@oracles.tensorflow_only
@pytest.mark.slow
def test_a_model_saved_on_one_backend_loads_on_another(other, tmp_path):
    if not importlib.util.find_spec(other):
        pytest.skip(f"{other} is not installed")
    model = keras.Sequential([keras.Input((4, 4, 1))])
    model.add(klc.COCKConv2D(4, k=7, activation=klc.MaxMin()))
    model.add(klc.PSDConv2D(lipschitz=True))
    model.add(klc.ShiftConv2D(8, strides=2))
    model.add(keras.layers.Flatten())
    model.add(klc.OrthogonalDense(3))
    x = oracles.normal(4, 4, 4, 1)
    paths = tmp_path / "model.keras", tmp_path / "x.npy"
    model.save(paths[0])
    np.save(paths[1], x)
    with started(
        "-c", SCRIPT, *paths, command=[sys.executable], KERAS_BACKEND=other, **QUICKLY
    ) as process:
        finished(process)
    np.testing.assert_allclose(np.load(paths[1]), klc.certify(model, x).radii, atol=1e-5)
    np.testing.assert_array_equal(
        oracles.array(keras.saving.load_model(paths[0])(x)), oracles.array(model(x))
    )


@oracles.tensorflow_only
@pytest.mark.slow
@pytest.mark.exhaustive
def test_train_needs_no_tensorflow_on_jax(tmp_path):
    if not importlib.util.find_spec("jax"):
        pytest.skip("jax is not installed")
    words = "train", "--model", "widelipnet-3", *TINY, "--epochs", 3, "--out", tmp_path
    command = [sys.executable, "-c", WITHOUT_TENSORFLOW]
    with started(*words, command=command, KERAS_BACKEND="jax", **QUICKLY) as process:
        assert finished(process)[1] == ""
    assert read(tmp_path / "metrics.json")["test"]["accuracy"] > 0.5
    assert list(tmp_path.glob("tensorboard/events*"))


def test_no_module_imports_tensorflow_before_it_is_needed():
    for path in Path(klc.__file__).parent.rglob("*.py"):
        assert not re.search(r"^(import|from) tensorflow\b", path.read_text("utf-8"), re.M), path


def test_other_backends_get_the_same_batches_in_the_same_order(monkeypatch):
    pytest.importorskip("jax")
    batches = TrainingBatches(klc.data.load("digits").train.sample(20), 8, 0, "crop_flip")
    expected = [batches(step) for step in range(3, 9)]  # The real backend compiles the moves.
    monkeypatch.setattr(keras.backend, "backend", lambda: "jax")
    given = list(batches.fit_arguments(range(1, 3))["x"])
    np.testing.assert_equal(given, expected)
