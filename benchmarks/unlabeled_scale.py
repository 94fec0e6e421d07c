"""Time and peak memory of `train` with 20,000 unlabelled image files, and with ten times that."""

import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks import harness

CLASSES = 10
LABELLED = 300
TESTED = 2000
DISTINCT = 2000
LEVELS = np.linspace(64, 192, CLASSES)


def images(count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return noise whose brightness is its class."""
    labels = np.arange(count) % CLASSES
    noise = np.random.default_rng(seed).integers(-64, 64, (count, 32, 32, 3), "int8")
    return (LEVELS[labels, None, None, None].astype("int16") + noise).astype("uint8"), labels


def teacher(batch: np.ndarray) -> np.ndarray:
    """Return logits at almost no cost, so that the data's share is as large as it gets."""
    return -np.abs(255 * batch.mean((1, 2, 3))[:, None] - LEVELS)


def write(folder: Path, count: int) -> None:
    """Write PNG files. Most are links to a few, but each is decoded, stored and labelled."""
    for index, image in enumerate(images(DISTINCT, 2)[0]):
        Image.fromarray(image).save(folder / f"{index}.png")
    for index in range(DISTINCT, count):
        (folder / f"{index}.png").hardlink_to(folder / f"{index % DISTINCT}.png")


def train(unlabeled: str, out: str) -> tuple[float, float, int]:
    """Run one epoch. Returns its CPU seconds, the peak memory, and the images that it used."""
    import keras_lipconv as klc

    data = (images(LABELLED, 0), images(TESTED, 1))
    options = {"width": 8, "epochs": 1, "method": "global", "verbose": False}
    start = time.process_time()
    run = klc.train("mlp-3", data, teacher=teacher, unlabeled=unlabeled, out=out, **options)
    used = run.metrics["teacher"]["model_labelled"]
    return time.process_time() - start, harness.peak_memory(), used


def main() -> None:
    rows = []
    for count in (20_000, 200_000):
        with tempfile.TemporaryDirectory() as files, tempfile.TemporaryDirectory() as out:
            write(Path(files), count)
            seconds, peak, used = harness.in_fresh_process("unlabeled_scale", "train", files, out)
        rows.append([f"{used:,}", f"{seconds:.0f}", f"{peak:.0f}"])
    print(harness.markdown(["unlabelled images", "CPU seconds", "peak MiB"], rows))


if __name__ == "__main__":
    main()
