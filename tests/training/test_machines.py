"""Full disks, small memories, odd file systems, quotas and Pythons."""

import errno
import fcntl
import importlib.util
import subprocess
import sys
import types
from pathlib import Path

import pytest
import tensorflow as tf

from keras_lipconv.ops import devices
from keras_lipconv.training import distribution, forecast, room
from keras_lipconv.training.run_folder import RunFolder
from tests import oracles
from tests.commands import call

pytestmark = [oracles.tensorflow_only, pytest.mark.usefixtures("blank_plots")]
TINY = ["train", "--model", "mlp-3", "--width", 2, "--epochs", 1]


def test_a_lack_of_memory_is_one_line(tmp_path, capsys):
    assert call("train", "--width", 900_000, "--out", tmp_path) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert all(flag in line for flag in ("--batch-size", "--width", "--image-size"))


def test_a_finished_run_says_how_to_go_on_and_a_damaged_one_what_to_do(tmp_path, capsys):
    folder = RunFolder(tmp_path / "first")
    assert call(*TINY, "--out", folder.path) == 0
    assert call(*TINY, "--epochs", 2, "--out", folder.path) == 1
    assert f"--model {folder.model}" in capsys.readouterr().err
    folder.metrics.unlink()
    checkpoint = folder.last_checkpoint()[1]
    checkpoint.write_bytes(checkpoint.read_bytes()[:-500])
    assert call(*TINY, "--out", folder.path) == 1
    assert f"{checkpoint} is damaged" in capsys.readouterr().err
    checkpoint.unlink()
    assert call(*TINY, "--out", folder.path) == 0


def test_overwrite_keeps_a_search_whose_winner_is_being_trained_again(tmp_path):
    folder = RunFolder(tmp_path)
    folder.start({}, {}, overwrite=True)
    for name in ("trials", "retrained"):
        (tmp_path / name).mkdir()
    folder.metrics.write_text("{}")
    folder.start({}, {}, overwrite=True, reuse_finished=True)
    assert (tmp_path / "trials").exists()


@pytest.mark.filterwarnings("ignore:flock")
def test_a_file_system_without_flock_still_locks(tmp_path, monkeypatch):
    def unsupported(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", unsupported)
    folder = RunFolder(tmp_path)
    with folder.lock(), pytest.raises(ValueError, match="Another command"), folder.lock():
        pass


def test_threads_keep_to_a_quota(monkeypatch):
    chosen = []
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.delenv("TF_NUM_INTRAOP_THREADS", raising=False)
    monkeypatch.setattr("os.cpu_count", lambda: 64)
    monkeypatch.setattr(tf.config.threading, "set_intra_op_parallelism_threads", chosen.append)
    distribution.start_runtime()
    assert chosen == [1]


def test_an_idle_gpu_is_pointed_out(monkeypatch):
    monkeypatch.setattr(devices, "gpu_count", lambda: 0)
    monkeypatch.setattr("shutil.which", lambda name: name)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert "the CPU" in devices.describe() and "and-cuda" in devices.describe()


@pytest.mark.parametrize("runs", [1, 3])
def test_the_expected_time_is_that_of_a_scripted_clock(monkeypatch, capsys, runs):
    ticks = iter([0, 5, 6, 7, 8, 10])
    data = types.SimpleNamespace(splits={"train": range(40), "validation": range(20)})
    plan = types.SimpleNamespace(data=data, batch_size=10, steps_per_epoch=4)
    expected = forecast.Forecast(plan, epochs=100, runs=runs)
    monkeypatch.setattr(forecast, "time", types.SimpleNamespace(monotonic=ticks.__next__))
    expected.on_train_begin()
    for epoch in range(2):
        for step in range(4):
            expected.on_train_batch_end(step, {"loss": 1.0})
        expected.on_epoch_end(epoch, {})
    assert expected.seconds == pytest.approx(runs * 100 * (4 + 2), rel=0.05)
    assert capsys.readouterr().out.count("Expected time") == 1


@pytest.fixture
def launcher(tmp_path, monkeypatch):
    """`run.py` in a folder of its own, with the commands that it would start."""
    spec = importlib.util.spec_from_file_location("run", Path(__file__).parents[2] / "run.py")
    module, started = importlib.util.module_from_spec(spec), []
    spec.loader.exec_module(module)
    module.ENVIRONMENT, module.FAILED = tmp_path, tmp_path / "failed"
    monkeypatch.setattr("shutil.which", lambda name, path=None: name)
    monkeypatch.setattr(subprocess, "run", lambda words, **_: started.append(words))
    monkeypatch.setattr(subprocess, "call", lambda words, **_: started.append(words) or 1)
    return module, started


def test_run_py_names_the_pythons_and_makes_a_failed_environment_anew(launcher, monkeypatch):
    module, started = launcher
    with monkeypatch.context() as patch, pytest.raises(SystemExit, match=r"3\.11 to 3\.14"):
        patch.setattr(sys, "version_info", (3, 99, 0))
        module.install("")
    assert len(started) == 1
    with pytest.raises(SystemExit):
        module.install("[test]")
    assert "--clear" in started[1] and started[2][-1] == ".[gpu,test]"


def test_a_step_that_cannot_fit_is_refused_before_it_starts(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(room, "_memory", lambda: 5000)
    assert call(*TINY, "--out", tmp_path) == 1
    # 128 images, twice 4 + 2 + 10 floats each.
    assert "needs over 1.64e-05 GB" in capsys.readouterr().err


def test_a_full_disk_is_never_taken_for_a_full_memory(tmp_path, capsys, monkeypatch):
    def full(*_):
        raise tf.errors.ResourceExhaustedError(None, None, "")

    monkeypatch.setattr("keras_lipconv.training.trainer.Writer", full)
    monkeypatch.setattr("shutil.disk_usage", lambda _: types.SimpleNamespace(free=1000))
    for command in ("train", "tune"):
        assert call(command, *TINY[1:], "--out", tmp_path / command) == 1
        assert f"Cannot write {tmp_path / command}" in capsys.readouterr().err
