"""Samples a second from the input pipeline alone, for CIFAR-sized arrays. For either backend."""

import argparse
import itertools
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import keras
import numpy as np

import keras_lipconv as klc
from benchmarks import harness
from keras_lipconv.data.batches import TrainingBatches
from keras_lipconv.data.teaching.soft_batches import Lessons, SoftBatches
from keras_lipconv.data.teaching.views import Pool, Views
from keras_lipconv.ops.devices import cores
from keras_lipconv.training.distribution import start_runtime

CLASSES = 10
VIEWS = 4
BATCH_SIZES = (128, 1024)
# The name of each row, its augmentation, and whether it has a teacher.
CASES = (
    ("no augmentation", "none", False),
    ("`shift_flip`", "shift_flip", False),
    ("`crop_flip`", "crop_flip", False),
    ("`shift_flip_color`", "shift_flip_color", False),
    ("`shift_flip` and a teacher", "shift_flip", True),
    ("`crop_flip` and a teacher", "crop_flip", True),
)


def _pool(samples: int) -> Pool:
    x = np.random.default_rng(0).integers(0, 256, (samples + CLASSES, 32, 32, 3), "uint8")
    y = np.arange(len(x)) % CLASSES
    splits = {"train": (x[:samples], y[:samples]), "test": (x[samples:], y[samples:])}
    return Pool(klc.data.load(splits).train, CLASSES)


def _cached_logits(path: Path, samples: int) -> np.ndarray:
    """Return a teacher's labels as a run has them: mapped from a file."""
    shape = (VIEWS, samples, CLASSES)
    np.random.default_rng(0).normal(size=shape).astype("float16").tofile(path)
    return np.memmap(path, "float16", "r", shape=shape)


def _batches(pool: Pool, size: int, augment: str, logits: np.ndarray | None) -> TrainingBatches:
    plain = TrainingBatches(pool.labelled, size, 0, augment)
    if logits is None:
        return plain
    lessons = Lessons(Views(pool, VIEWS, augment, mix=0.5, seed=0), logits, 1.0, 0.5)
    return SoftBatches(pool, lessons, True, size, 0, augment, plain.steps)


def rate(batches: TrainingBatches, epochs: int, clock: Callable[[], float]) -> float:
    """Return the samples a second of what `fit` is given, after its first batch."""
    stream: Iterator[tuple[object, ...]] = iter(batches.fit_arguments(range(epochs))["x"])
    keras.ops.convert_to_numpy(next(stream)[0])
    count = epochs * batches.steps - 1
    start = clock()
    for batch in itertools.islice(stream, count):
        images = batch[0]
    keras.ops.convert_to_numpy(images)  # It waits for a backend that computes ahead.
    return count * batches.shape[0] / (clock() - start)


def measure(
    samples: int = 50_000, epochs: int = 1, clock: Callable[[], float] = time.perf_counter
) -> dict[str, list[float]]:
    """Return each case's rate at each of the `BATCH_SIZES`."""
    pool = _pool(samples)
    rates: dict[str, list[float]] = {}
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        logits = _cached_logits(Path(folder, "logits.f16"), samples)
        for name, augment, is_taught in CASES:
            rates[name] = []
            for size in BATCH_SIZES:
                batches = _batches(pool, size, augment, logits if is_taught else None)
                rates[name].append(rate(batches, epochs, clock))
    return rates


def table(rates: dict[str, list[float]]) -> str:
    """Return what `measure` found as Markdown."""
    header = ["samples a second", *(f"batches of {size:,}" for size in BATCH_SIZES)]
    rows = [[name, *(f"{round(each, -3):,.0f}" for each in found)] for name, found in rates.items()]
    return harness.markdown(header, rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=50_000)
    parser.add_argument("--epochs", type=int, default=1)
    flags = parser.parse_args()
    start_runtime(strategy="none")
    rates = measure(flags.samples, flags.epochs)
    print(f"{harness.hardware()}; {cores()} core(s) in use\n\n{table(rates)}")


if __name__ == "__main__":
    main()
