"""Time per image and peak memory for a data set of CIFAR-10's size, and for ten times that."""

import os
import tempfile
import time
import zipfile
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks import harness

CLASSES = 20
# Copies stay on one side of a split, so a class of one image could not be split.
DISTINCT_IN_A_CLASS = 50


def write(path: Path, count: int) -> None:
    """Write an `.npz` of random images without holding them."""
    random = np.random.default_rng(0)
    with zipfile.ZipFile(path, "w") as archive:
        with archive.open("x.npy", "w", force_zip64=True) as file:
            header = {"descr": "|u1", "fortran_order": False, "shape": (count, 32, 32, 3)}
            np.lib.format.write_array_header_1_0(file, header)
            for _ in range(count // 1000):
                file.write(random.bytes(1000 * 32 * 32 * 3))
        with archive.open("y.npy", "w") as file:
            np.save(file, np.arange(count) % 10)


def train(path: str, out: str) -> tuple[float, float]:
    """Run the whole `train` command for one epoch. Returns its seconds and peak memory."""
    from keras_lipconv.cli import main

    start = time.perf_counter()
    # A small model, so that the data's share of the cost is as large as it gets.
    model = ["--model", "mlp-3", "--width", "8"]
    words = ["train", "--data", path, *model, "--epochs", "1", "--out", out]
    if main.main(main.parse(["keras-lipconv", *words])):
        raise RuntimeError("Training failed.")
    return time.perf_counter() - start, harness.peak_memory()


def write_folders(root: Path, count: int) -> None:
    """Write class folders of PNG files, and a table of them. Most files are links to a few."""
    random = np.random.default_rng(0)
    rows = ["file,label"]
    for label in range(CLASSES):
        folder = root / str(label)
        folder.mkdir(parents=True)
        for index in range(count // CLASSES):
            path = folder / f"{index}.png"
            if index < DISTINCT_IN_A_CLASS:
                Image.fromarray(random.integers(0, 256, (32, 32, 3), "uint8")).save(path)
            else:
                path.hardlink_to(folder / f"{index % DISTINCT_IN_A_CLASS}.png")
            rows.append(f"{root.name}/{label}/{path.name},{label}")
    root.with_suffix(".csv").write_text("\n".join(rows))


def load(path: str) -> tuple[float, float]:
    """Only read the data. Returns the seconds and the peak memory."""
    from keras_lipconv import data

    start = time.perf_counter()
    data.load(path)
    return time.perf_counter() - start, harness.peak_memory()


def main() -> None:
    os.environ["KERAS_LIPCONV_CACHE_GB"] = "0"  # Each loading is to decode its files.
    rows = []
    for count in (60_000, 600_000):
        with tempfile.TemporaryDirectory() as folder:
            write(Path(folder, "data.npz"), count)
            write_folders(Path(folder, "files"), count)
            jobs = {
                "train, .npz": ("train", f"{folder}/data.npz", f"{folder}/run"),
                "load, folders": ("load", f"{folder}/files"),
                "load, table": ("load", f"{folder}/files.csv"),
            }
            for name, job in jobs.items():
                seconds, peak = harness.in_fresh_process("data_scale", *job)
                rows.append([name, f"{count:,}", f"{1e6 * seconds / count:.0f}", f"{peak:.0f}"])
    print(harness.markdown(["job", "images", "microseconds per image", "peak MiB"], rows))


if __name__ == "__main__":
    main()
