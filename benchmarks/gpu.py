"""Everything a GPU owner can check: the GPU tests, then timings. For TensorFlow or JAX."""

import argparse
import subprocess
import sys
from unittest import mock

import keras

import keras_lipconv as klc
from benchmarks import harness
from benchmarks.networks import stock_network
from keras_lipconv.ops import orthogonalize
from keras_lipconv.ops.devices import gpu_count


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
    steps = {"stock Conv2D": harness.training_step(stock_network(**size))}
    for name, policy, mode, gpus in (
        ("orthogonal", "float32", "orthogonal", 1),
        ("orthogonal, through eigh", "float32", "orthogonal", 0),
        ("orthogonal, mixed bfloat16", "mixed_bfloat16", "orthogonal", 1),
        ("compact", "float32", "compact", 1),
    ):
        keras.config.set_dtype_policy(policy)
        steps[name] = harness.training_step(klc.models.LipConvNet(mode=mode, **size))
        with mock.patch.object(orthogonalize, "gpu_count", return_value=gpus):
            steps[name]()  # The path is chosen as the step is traced.
    times = harness.in_turns(steps, rounds=1 if smoke else 20)
    rows = [[name, f"{ms:.1f}", f"{ms / times['stock Conv2D']:.2f}"] for name, ms in times.items()]
    print(f"{harness.hardware()}; {gpu_count()} GPU(s)\n")
    print(harness.markdown([f"LipConvNet-{size['depth']} training step", "ms", "over stock"], rows))
    return tests


if __name__ == "__main__":
    sys.exit(main())
