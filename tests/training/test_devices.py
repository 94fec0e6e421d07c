"""The choice of device, strategy, XLA and precision, on a host with stand-in GPUs."""

import sys
import warnings

import keras
import pytest
import tensorflow as tf

import keras_lipconv as klc
from keras_lipconv.ops import devices
from keras_lipconv.ops.orthogonal import newton
from keras_lipconv.training import distribution, fit
from keras_lipconv.training.config import TrainConfig
from keras_lipconv.training.distribution import start_runtime
from keras_lipconv.training.plan import Plan
from keras_lipconv.tuning import workers
from tests import oracles
from tests.commands import call, finished, read, started
from tests.gpus import Host

pytestmark = oracles.tensorflow_only
TINY = ["train", "--model", "mlp-3", "--width", 2, "--epochs", 1]


@pytest.fixture(scope="module")
def digits():
    return klc.data.load("digits")


def test_memory_grows_on_the_chosen_gpus_and_nothing_is_said(monkeypatch):
    host = Host(monkeypatch, 3)
    tf.config.set_visible_devices(host.gpus[1:], "GPU")
    start_runtime(strategy="none")
    assert (host.options().allow_growth, host.options().visible_device_list) == (True, "1,2")
    assert devices.describe() == "2 GPUs, with tensorflow"


def test_a_memory_limit_stands(monkeypatch):
    host = Host(monkeypatch, 1)
    limit = tf.config.LogicalDeviceConfiguration(memory_limit=1024)
    tf.config.set_logical_device_configuration(host.gpus[0], [limit])
    start_runtime()
    assert host.options().experimental.virtual_devices[0].memory_limit_mb == [1024]
    assert not host.options().allow_growth
    assert devices.describe() == "1 GPU, with tensorflow"


def test_growth_that_was_turned_off_stays_off(monkeypatch):
    host = Host(monkeypatch, 1)
    tf.config.experimental.set_memory_growth(host.gpus[0], False)
    start_runtime()
    assert not host.options().allow_growth


def test_it_is_said_when_growth_comes_too_late(monkeypatch):
    Host(monkeypatch, 1).start()
    start_runtime()
    assert "TF_FORCE_GPU_ALLOW_GROWTH=true" in devices.describe()
    with warnings.catch_warnings(action="error"), pytest.raises(UserWarning, match="workers may"):
        workers.serve(None, count=2)
    monkeypatch.setenv("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    assert devices.describe() == "1 GPU, with tensorflow"


@pytest.mark.parametrize("has_started", [False, True])
def test_the_cpu_gets_its_own_settings_beside_gpus(monkeypatch, digits, has_started):
    host = Host(monkeypatch, 2)
    if has_started:
        host.start()
    seen = []

    def record(model, plan, epochs, callbacks, runtime):
        seen.append((model.jit_compile, runtime.strategy, newton.gpu_count(), devices.describe()))
        raise KeyboardInterrupt

    monkeypatch.setattr(fit, "fit", record)
    for device, strategy in (("cpu", "auto"), ("gpu", "none")):
        with pytest.raises(KeyboardInterrupt):
            klc.train("mlp-3", digits, width=2, device=device, strategy=strategy, verbose=False)
    on_cpu, on_gpu = seen
    assert on_cpu[:3] == (False, None, 0)
    assert on_cpu[3].startswith("the CPU") and "pip" not in on_cpu[3]
    assert on_gpu[:3] == (True, None, 2)


def test_gpus_that_the_user_hid_turn_xla_off_unless_it_is_asked_for(monkeypatch):
    Host(monkeypatch, 1)
    tf.config.set_visible_devices([], "GPU")
    assert (start_runtime().xla, start_runtime(xla=True).xla) == (False, True)
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(3)])
    klc.compile_with_recipe(model, epochs=1, samples=10)
    assert model.jit_compile is False


@pytest.mark.parametrize("replicas", range(1, 9))
def test_the_default_batch_fits_the_devices(digits, replicas):
    size = Plan.of(TrainConfig("mlp-3"), digits, replicas=replicas).batch_size
    assert size % replicas == 0 and 128 - replicas < size <= 128
    whole = Plan.of(TrainConfig("mlp-3", batch_size=10**6), digits, replicas=replicas).batch_size
    assert whole % replicas == 0
    assert Plan.of(TrainConfig("mlp-3", batch_size=64), digits, replicas=replicas).batch_size == 64


@pytest.mark.slow
@pytest.mark.exhaustive
def test_three_logical_devices_train_with_the_default_batch(tmp_path):
    script = (
        "import tensorflow as tf\n"
        "thirds = [tf.config.LogicalDeviceConfiguration()] * 3\n"
        "tf.config.set_logical_device_configuration(tf.config.list_physical_devices()[0], thirds)\n"
        "from keras_lipconv.cli.main import run; run()"
    )
    words = *TINY, "--strategy", "mirrored", "--method", "global", "--out", tmp_path
    words += "--mixed-precision", "bfloat16", "--validation", 0.1  # The model itself then answers.
    with started("-c", script, *words, command=[sys.executable]) as process:
        finished(process)
    assert '"batch_size": 126' in (tmp_path / "config.json").read_text()
    assert read(tmp_path / "metrics.json")["test"]["count"] == 359


@pytest.mark.parametrize(
    ("listed", "chosen", "expected"),
    [
        (None, [0, 1, 2, 3], ["0", "1", "2"]),
        (None, [1, 3], ["1", "3", "1"]),
        ("4, 5,GPU-ab,7", [2, 1], ["GPU-ab", "5", "GPU-ab"]),
        (None, [], ["-1"] * 3),
    ],
)
def test_workers_keep_to_the_chosen_gpus(monkeypatch, listed, chosen, expected):
    host = Host(monkeypatch, 4)
    if listed:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", listed)
    tf.config.set_visible_devices([host.gpus[place] for place in chosen], "GPU")
    monkeypatch.setattr("subprocess.Popen", lambda _, env, **__: env["CUDA_VISIBLE_DEVICES"])
    monkeypatch.setattr(devices, "cores", lambda: 4)
    assert [workers._start([], index, 3) for index in range(3)] == expected
    with devices.on_cpu():
        assert workers._start([], 0, 3) == "-1"


def test_an_internal_error_is_one_line_on_a_gpu_only(monkeypatch, tmp_path, capsys):
    def fail(*_, **__):
        raise tf.errors.InternalError(None, None, "")

    monkeypatch.setattr(klc, "train", fail)
    Host(monkeypatch, 0)
    with pytest.raises(tf.errors.InternalError):
        call(*TINY, "--out", tmp_path)
    Host(monkeypatch, 1)
    assert call(*TINY, "--out", tmp_path) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "memory" in line and "--batch-size" in line


def test_bfloat16_is_questioned_on_an_old_gpu_only(monkeypatch):
    Host(monkeypatch, 1, capability=(7, 5))
    with pytest.warns(UserWarning, match="no bfloat16"):
        distribution.ONE_DEVICE.check_precision("mixed_bfloat16")
    with warnings.catch_warnings(action="error"):
        distribution.ONE_DEVICE.check_precision("mixed_float16")
        Host(monkeypatch, 1, capability=(8, 6))
        distribution.ONE_DEVICE.check_precision("mixed_bfloat16")
