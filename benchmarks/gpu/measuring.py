"""The jobs that are no command of the product. Each writes one file, and only once it is done."""

import argparse
import contextlib
import functools
import itertools
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from unittest import mock

import keras
import numpy as np

import keras_lipconv as klc
from benchmarks import feeding, harness
from benchmarks.gpu.running import ROOT
from benchmarks.networks import stock_network
from benchmarks.ship import ship
from keras_lipconv.ops import devices
from keras_lipconv.ops.orthogonal import newton
from keras_lipconv.training import fit
from keras_lipconv.training.config import TrainConfig
from keras_lipconv.training.distribution import start_runtime
from keras_lipconv.training.plan import Plan
from keras_lipconv.utils import files
from keras_lipconv.utils.aliases import Config, Logs

_STEPS = 20
_OPTIONS: dict[str, Config] = {
    "compact": {"mode": "compact"},
    "soc": {"conv": "soc"},
    "bcop": {"conv": "bcop"},
    "cayley": {"conv": "cayley"},
}


def machine(tiny: bool) -> Config:
    """Say what computes."""
    start_runtime(strategy="none")
    return {
        "hardware": harness.hardware(),
        "backend": keras.backend.backend(),
        "gpus": devices.gpu_count(),
    }


def tests(tiny: bool) -> Config:
    """Run the GPU tests, in a process that has the GPU to itself."""
    command = [sys.executable, "-m", "pytest", "-q", "tests/test_gpu.py"]
    if not tiny:
        command += ["--all", "--exhaustive"]
    environment = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", **os.environ}
    done = subprocess.run(command, cwd=ROOT, env=environment, stdout=subprocess.PIPE, text=True)
    print(done.stdout)
    done.check_returncode()
    return {"summary": done.stdout.splitlines()[-1].partition(" in ")[0]}


def speed(contender: str, tiny: bool) -> Config:
    """Time a LipConvNet's step and inference, in ms, in turns with the same net of `Conv2D`."""
    runtime = start_runtime(strategy="none")
    size: Config = {"depth": 15}
    steps = _STEPS
    if tiny:
        size = {"depth": 5, "width": 2, "input_shape": (4, 4, 1), "t": 3}
        steps = 1
    calls = _calls("stock", stock_network(**size), steps, runtime.xla)
    with _settings_of(contender):
        model = klc.models.LipConvNet(**_OPTIONS.get(contender, {}), **size)
        calls |= _calls("own", model, steps, runtime.xla)
    times = harness.in_turns(calls, rounds=1 if tiny else 5, warmup=0)
    return {name: ms / steps for name, ms in times.items()}


@contextlib.contextmanager
def _settings_of(contender: str) -> Iterator[None]:
    keras.config.set_dtype_policy("mixed_float16" if contender == "half" else "float32")
    try:
        with mock.patch.object(newton, "gpu_count", return_value=int(contender != "eigh")):
            yield
    finally:
        keras.config.set_dtype_policy("float32")


def _calls(
    name: str, model: keras.Model, steps: int, xla: bool | str
) -> dict[str, Callable[[], object]]:
    """Return some steps of `fit` and of `predict`, compiled. One would mostly time Keras."""
    x = harness.images(steps * harness.BATCH, *model.input_shape[1:])
    y = np.arange(len(x)) % 10
    frozen = klc.to_inference_model(model)
    frozen.compile(jit_compile=xla)
    model.compile(keras.optimizers.Adam(1e-3), klc.losses.OffsetCrossEntropy(), jit_compile=xla)
    options = {"batch_size": harness.BATCH, "verbose": 0}
    calls = {
        f"{name}_step": functools.partial(model.fit, x, y, shuffle=False, **options),
        f"{name}_inference": functools.partial(frozen.predict, x, **options),
    }
    for call in calls.values():
        call()
    return calls


def feed(tiny: bool) -> Config:
    """Time the input pipeline alone."""
    start_runtime(strategy="none")
    if tiny:
        return {"table": feeding.table(feeding.measure(1100, epochs=1))}
    return {"table": feeding.table(feeding.measure())}


class _Clock(keras.callbacks.Callback):
    """Notes when the first step and each epoch end."""

    def __init__(self) -> None:
        super().__init__()
        self.first_step: float | None = None
        self._ends: list[float] = []

    def on_train_batch_end(self, batch: int, logs: Logs = None) -> None:
        if self.first_step is None and logs:
            float(logs["loss"])  # It waits for the step.
            self.first_step = time.perf_counter()

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        self._ends.append(time.perf_counter())

    def epoch(self) -> float:
        """Return the usual seconds of an epoch after the first."""
        return statistics.median(end - start for start, end in itertools.pairwise(self._ends))


def waiting(source: str, tiny: bool) -> Config:
    """Time the start of `train` and an epoch, and an epoch of one batch that is ready."""
    runtime = start_runtime(strategy="none")
    epochs = 2 if tiny else 6
    start = time.perf_counter()
    data = klc.data.load(source)
    loaded = time.perf_counter()
    plan = Plan.of(TrainConfig("smoothlipnet", width=4 if tiny else None, epochs=epochs), data)
    model = plan.build(runtime)
    fed = _Clock()
    fit.fit(model, plan, range(epochs), [fed], runtime)

    ready = _Clock()
    batch = _repeated(plan.batches(model)(0))
    callbacks = [fit.StopOnDivergence(), *plan.validation(), ready]
    options = {"steps_per_epoch": plan.steps_per_epoch, "shuffle": False, "verbose": 0}
    model.fit(batch, epochs=epochs, callbacks=callbacks, **options)
    assert fed.first_step, "Training has a step."
    return {
        "loading": loaded - start,
        "first_step": fed.first_step - loaded,
        "epoch": fed.epoch(),
        "ready_epoch": ready.epoch(),
    }


def _repeated(batch: tuple[np.ndarray, ...]) -> object:
    """Return one batch without end, in the form in which `fit` gets those of `train`."""
    if keras.backend.backend() == "tensorflow":
        import tensorflow as tf

        return tf.data.Dataset.from_tensors(batch).repeat()
    images, labels = batch
    tensors = tuple(map(keras.ops.convert_to_tensor, (images, labels.astype("int32"))))
    return (tensors for _ in itertools.count())


MEASURES: dict[str, Callable[..., Config]] = {
    "machine": machine,
    "tests": tests,
    "speed": speed,
    "feeding": feed,
    "waiting": waiting,
}


def main(words: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=[*MEASURES, "keep"])
    parser.add_argument("result", type=Path)
    parser.add_argument("arguments", nargs="*")
    parser.add_argument("--tiny", action="store_true")
    flags = parser.parse_args(words)
    if flags.what != "keep":
        files.write_json(flags.result, MEASURES[flags.what](*flags.arguments, tiny=flags.tiny))
        return
    with files.atomic(flags.result) as partial, devices.on_cpu():
        ship(Path(*flags.arguments), partial)


if __name__ == "__main__":
    main()
