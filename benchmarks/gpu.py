"""Everything a GPU owner can check: the GPU tests, then timings. For TensorFlow or JAX."""

import argparse
import functools
import subprocess
import sys
from collections.abc import Callable
from typing import Any
from unittest import mock

import keras
import numpy as np

import keras_lipconv as klc
from benchmarks import harness
from benchmarks.networks import stock_network
from keras_lipconv.ops.devices import gpu_count
from keras_lipconv.ops.orthogonal import newton

STEPS = 20
# Name, precision, options, and whether `orthogonalize` is told of a GPU.
CONTENDERS: tuple[tuple[str, str, dict[str, str], int], ...] = (
    ("orthogonal", "float32", {}, 1),
    ("orthogonal, through eigh", "float32", {}, 0),
    ("orthogonal, mixed bfloat16", "mixed_bfloat16", {}, 1),
    ("compact", "float32", {"mode": "compact"}, 1),
    ("SOC", "float32", {"conv": "soc"}, 1),
    ("BCOP", "float32", {"conv": "bcop"}, 1),
    ("Cayley", "float32", {"conv": "cayley"}, 1),
)


def _fit(model: keras.Model, steps: int) -> Callable[[], Any]:
    """Return some steps of `fit`, compiled. A single step would mostly time Keras's Python."""
    model.compile(keras.optimizers.Adam(1e-3), klc.losses.OffsetCrossEntropy())
    x = harness.images(steps * harness.BATCH, *model.input_shape[1:])
    options = {"batch_size": harness.BATCH, "shuffle": False, "verbose": 0}
    fit = functools.partial(model.fit, x, np.arange(len(x)) % 10, **options)
    fit()
    return fit


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--smoke", action="store_true", help="run a tiny version, with or without a GPU"
    )
    smoke = parser.parse_args().smoke
    # The tests go first, before this process takes hold of the GPU's memory.
    tests = (
        0
        if smoke
        else subprocess.run([sys.executable, "-m", "pytest", "-q", "tests/test_gpu.py"]).returncode
    )
    if not gpu_count() and not smoke:
        sys.exit(f"{keras.backend.backend()} sees no GPU.")
    size = {"depth": 5, "width": 2, "input_shape": (4, 4, 1), "t": 3} if smoke else {"depth": 15}
    count = 1 if smoke else STEPS
    fits = {"stock Conv2D": _fit(stock_network(**size), count)}
    for name, policy, options, gpus in CONTENDERS[: 2 if smoke else None]:
        keras.config.set_dtype_policy(policy)
        with mock.patch.object(newton, "gpu_count", return_value=gpus):
            fits[name] = _fit(klc.models.LipConvNet(**options, **size), count)
    times = harness.in_turns(fits, rounds=1 if smoke else 3, warmup=0)
    stock = times["stock Conv2D"]
    rows = [[name, f"{ms / count:.1f}", f"{ms / stock:.2f}"] for name, ms in times.items()]
    print(f"{harness.hardware()}\n")
    print(harness.markdown([f"LipConvNet-{size['depth']} training step", "ms", "over stock"], rows))
    return tests


if __name__ == "__main__":
    sys.exit(main())
