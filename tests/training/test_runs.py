import errno
import json
import signal
import sys
from pathlib import Path

import keras
import numpy as np
import pytest

from keras_lipconv.training.run_folder import RunFolder
from tests import oracles
from tests.commands import TINY, call, finished, free_port, read, started, wait_for, weights

pytestmark = [oracles.tensorflow_only, pytest.mark.usefixtures("blank_plots")]
LONG = ["train", *TINY, "--epochs", 30, "--augment", "crop"]
SHORT = ["train", "--model", "mlp-3", "--width", 2, "--epochs", 2, "--method", "global"]


def assert_same_weights(first, second, tolerance=0.0):
    for a, b in zip(weights(first), weights(second), strict=True):
        np.testing.assert_allclose(a, b, rtol=0, atol=tolerance)


@pytest.mark.slow
@pytest.mark.optimized  # As the processes are, whose weights must match to the bit.
def test_a_killed_and_interrupted_run_ends_like_an_unbroken_one(tmp_path):
    folder = RunFolder(tmp_path / "broken")
    for stop, status in ((signal.SIGKILL, -9), (signal.SIGINT, 130)):
        done = folder.last_checkpoint()[0]
        with started(*LONG, "--out", folder.path) as process:
            wait_for(lambda done=done: folder.last_checkpoint()[0] > done, process)
            process.send_signal(stop)
            _, err = process.communicate(timeout=120)
            assert process.returncode == status
    assert err.strip() == "Interrupted. Repeat the command to resume."  # And no log noise.
    assert 1 < folder.last_checkpoint()[0] < 30
    assert call(*LONG, "--out", folder.path) == call(*LONG, "--out", tmp_path / "whole") == 0
    assert_same_weights(folder.path, tmp_path / "whole")
    assert read(folder.path / "history.json") == read(tmp_path / "whole/history.json")


INTERRUPT_WHILE_LOADING = """
import threading, time
from keras_lipconv.cli import main
from keras_lipconv.data.batches import TrainingBatches
from keras_lipconv.training.fit import StopOnDivergence

make, interrupted = TrainingBatches._read, threading.Event()

def slow(self, steps, part):
    if steps.start:
        interrupted.wait()
        for _ in range(500):
            time.sleep(0.002)
    return make(self, steps, part)

def interrupt(*_, **__):
    interrupted.set()
    raise KeyboardInterrupt

TrainingBatches._read, StopOnDivergence.on_train_batch_end = slow, interrupt
main.run()
"""


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_run_interrupted_while_it_loads_a_batch_exits(tmp_path):
    command = [sys.executable, "-c", INTERRUPT_WHILE_LOADING]
    with started(*SHORT, "--out", tmp_path, command=command) as process:
        _, err = process.communicate(timeout=120)
    assert process.returncode == 130, err


@pytest.mark.slow
def test_a_full_disk_leaves_the_last_checkpoint(tmp_path, monkeypatch, capsys):
    save = keras.Model.save

    def fill_up(model, path):
        if "0002" not in path.name:
            return save(model, path)
        path.write_bytes(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(keras.Model, "save", fill_up)
        assert call(*SHORT, "--out", tmp_path) == 1
    assert "No space left" in capsys.readouterr().err
    assert [path.name for path in (tmp_path / "checkpoints").iterdir()] == ["epoch-0001.keras"]
    assert call(*SHORT, "--seed", 1, "--out", tmp_path) == 1
    assert "different --seed (0 then, 1 now)" in capsys.readouterr().err
    assert call(*SHORT, "--out", tmp_path) == 0
    assert "Resuming after epoch 1" in capsys.readouterr().out


def test_results_are_replaced_only_on_request(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    words = ["train", "--model", "mlp-3", "--width", 2, "--epochs", 1]
    assert call(*words) == call(*words, "--seed", 1) == 0
    first, second = Path("runs/digits-mlp-3"), Path("runs/digits-mlp-3-2")
    (first / "notes.txt").write_text("mine")
    assert not np.array_equal(weights(first)[0], weights(second)[0])
    assert call(*words, "--seed", 1, "--out", first, "--overwrite") == 0
    assert_same_weights(first, second)
    assert (first / "notes.txt").exists()


def test_a_folder_is_guarded(tmp_path):
    folder = RunFolder(tmp_path)
    with folder.lock(), pytest.raises(ValueError, match="Another command"), folder.lock():
        pass
    folder.model.write_text("someone's model")
    with pytest.raises(ValueError, match=r"already holds model\.keras"):
        folder.start({}, {}, overwrite=False)
    (tmp_path / "checkpoints").mkdir()
    with pytest.raises(ValueError, match="left alone"):
        folder.start({}, {}, overwrite=True)
    assert folder.model.exists()
    (tmp_path / "config.json").write_text('{"format": 2}')
    with pytest.raises(ValueError, match="Upgrade"):
        folder.start({}, {}, overwrite=False)


# SGD, since Adam would magnify the rounding of a gradient that is all but zero.
SHARED = ["train", *TINY, "--recipe", "psd_paper", "--epochs", 2, "--validation", 0.1]
# With seed 0, two inputs of a MaxMin come within 2e-7, and rounding picks which gets the gradient.
SHARED += ["--seed", 2]


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    out = tmp_path_factory.mktemp("alone")
    assert call(*SHARED, "--out", out) == 0
    return out


@pytest.mark.slow
def test_two_processes_end_with_the_weights_of_one(tmp_path, alone):
    cluster = {"worker": [f"127.0.0.1:{free_port()}" for _ in range(2)]}
    configs = [
        json.dumps({"cluster": cluster, "task": {"type": "worker", "index": i}}) for i in range(2)
    ]
    with (
        started(*SHARED, "--out", tmp_path, TF_CONFIG=configs[0]) as chief,
        started(*SHARED, "--out", tmp_path, TF_CONFIG=configs[1]) as worker,
    ):
        assert "certified" in finished(chief)[0]
        finished(worker)
    assert_same_weights(tmp_path, alone, 1e-5)
    for ours, theirs in zip(
        *(read(out / "history.json")["epochs"] for out in (tmp_path, alone)), strict=True
    ):
        assert ours["loss"] == pytest.approx(theirs["loss"], rel=1e-4)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_two_mirrored_devices_end_with_the_weights_of_one(tmp_path, alone):
    script = (
        "import tensorflow as tf\n"
        "cpu, halves = tf.config.list_physical_devices('CPU')[0], "
        "[tf.config.LogicalDeviceConfiguration()] * 2\n"
        "tf.config.set_logical_device_configuration(cpu, halves)\n"
        "from keras_lipconv.cli.main import run; run()"
    )
    with started(
        "-c", script, *SHARED, "--strategy", "mirrored", "--out", tmp_path, command=[sys.executable]
    ) as process:
        finished(process)
    assert_same_weights(tmp_path, alone, 1e-5)


@pytest.mark.parametrize("kept", ["checkpoints", "trials"])
def test_overwrite_resumes_an_unfinished_run_of_the_same_settings(tmp_path, kept):
    folder = RunFolder(tmp_path)
    for seed, finished_before, survives in ((0, False, True), (0, True, False), (1, False, False)):
        folder.start({"seed": 0}, {}, overwrite=True)
        (tmp_path / kept).mkdir(exist_ok=True)
        (tmp_path / kept / "epoch-0001.keras").touch()
        if finished_before:
            folder.metrics.write_text("{}")
        folder.start({"seed": seed}, {}, overwrite=True)
        assert (tmp_path / kept).exists() == survives
