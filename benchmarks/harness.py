"""Timing in turns, memory in a fresh process, and a description of the machine."""

import json
import os
import platform
import random
import re
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

if TYPE_CHECKING:  # Some benchmarks time the import, or set what it reads.
    import keras
    import tensorflow as tf

    from keras_lipconv.utils.aliases import Nested

# What is timed.
Pass: TypeAlias = Callable[[], object]

BATCH = 128


def in_turns(
    contenders: Mapping[str, Pass],
    rounds: int,
    warmup: int = 2,
    clock: Callable[[], float] = time.perf_counter,
) -> dict[str, float]:
    """Return each contender's median time in ms. They take turns, so that drift hits all alike."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    order = random.Random(0)
    for _ in range(warmup + rounds):
        for name, run in order.sample(list(contenders.items()), len(contenders)):
            time.sleep(0.01)  # Lets the last contender's threads stop spinning.
            start = clock()
            run()
            times[name].append(1e3 * (clock() - start))
    return {name: statistics.median(values[warmup:]) for name, values in times.items()}


def images(*shape: int) -> np.ndarray:
    """Return seeded values in [0, 1]."""
    return np.random.default_rng(0).random(shape, "float32")


def forward(model: "keras.Model", x: np.ndarray) -> Pass:
    """Return a compiled TensorFlow forward pass on `x`."""
    import tensorflow as tf

    tensor = tf.constant(x)
    run = tf.function(lambda x: model(x, training=False), autograph=False)
    return lambda: run(tensor)


def forward_and_backward(layer: "keras.Layer", x: np.ndarray) -> Pass:
    """Return a compiled pass that also gives the gradients of the input and of every weight."""
    import tensorflow as tf

    tensor = tf.constant(x)
    upstream = tf.random.normal(layer(tensor).shape)

    @tf.function(autograph=False)
    def run(x: "tf.Tensor", upstream: "tf.Tensor") -> "Nested":
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = layer(x, training=True)
        return y, tape.gradient(y, [x, *layer.trainable_weights], upstream)

    return lambda: run(tensor, upstream)


def training_step(model: "keras.Model", batch: int = BATCH, **options: object) -> Pass:
    """Return one step of Adam on a fixed batch."""
    import keras

    from keras_lipconv.losses import OffsetCrossEntropy

    model.compile(keras.optimizers.Adam(1e-3), OffsetCrossEntropy(), **options)
    x = images(batch, *model.input_shape[1:])
    y = np.arange(batch) % 10
    return lambda: model.train_on_batch(x, y)


def peak_memory() -> float:
    """Return this process's peak resident memory in MiB. It needs Linux."""
    # Not `getrusage`, whose figure a new process inherits from its parent.
    status = Path("/proc/self/status").read_text()
    return int(re.findall(r"VmHWM:\s+(\d+)", status)[0]) / 1024


def in_fresh_process(module: str, function: str, *arguments: object) -> "Nested":
    """Return what a function of a benchmark gives in a process of its own."""
    call = f"from benchmarks.{module} import {function}; import json; "
    call += f"print('\\n' + json.dumps({function}(*{arguments!r})))"
    done = subprocess.run([sys.executable, "-c", call], capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return json.loads(done.stdout.splitlines()[-1])


def hardware() -> str:
    """Describe the processor and the software."""
    import keras

    info = Path("/proc/cpuinfo")
    names = re.findall(r"model name\s*: (.*)", info.read_text()) if info.exists() else []
    backend = keras.backend.backend()
    return (
        f"{_gpu_name()}{names[0] if names else platform.processor()}, {os.cpu_count()} cores; "
        f"{backend} {sys.modules[backend].__version__}, Keras {keras.__version__}"
    )


def _gpu_name() -> str:
    from keras_lipconv.ops.devices import gpu_count

    if not gpu_count():
        return ""
    query = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
    found = shutil.which(query[0]) and subprocess.run(query, capture_output=True, text=True).stdout
    return (found or "a GPU").splitlines()[0] + "; "


def markdown(header: list[str], rows: list[list[object]]) -> str:
    """Return a table whose first column is text and whose others are figures."""
    lines = [header, [":--", *["--:"] * (len(header) - 1)], *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)
