"""Time and memory of one epoch of `train` on made-up masks or numbers, from files to report.

python -m benchmarks.jobs_scale masks 3000
python -m benchmarks.jobs_scale numbers 200000
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

import keras_lipconv as klc
from benchmarks import harness

SIDE = 120
COLUMNS = 9


def write_masks(folder: Path, count: int) -> Path:
    """Write noisy pictures of two rings, with their masks."""
    random = np.random.default_rng(0)
    for index in range(count):
        offsets = np.indices((SIDE, SIDE)) - random.uniform(40, 80, (2, 1, 1))
        mask = np.digitize(np.linalg.norm(offsets, axis=0), (15, 30))
        image = 60 * mask[..., None] + random.integers(100, size=(SIDE, SIDE, 3))
        Image.fromarray(image.astype("uint8")).save(folder / f"{index}.bmp")
        Image.fromarray(mask.astype("uint8")).save(folder / f"{index}_mask.png")
    return folder


def write_numbers(folder: Path, count: int) -> Path:
    """Write a table whose target is a smooth function of its other columns."""
    x = np.random.default_rng(0).normal(size=(count, COLUMNS))
    table = pd.DataFrame(x).add_prefix("column ").assign(target=np.sin(x).sum(1))
    table.to_csv(folder / "table.csv", index=False, float_format="%.4f")
    return folder / "table.csv"


def main() -> None:
    writers = {"masks": write_masks, "numbers": write_numbers}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("job", choices=writers)
    parser.add_argument("count", type=int)
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as files, tempfile.TemporaryDirectory() as out:
        source = writers[flags.job](Path(files), flags.count)
        start = time.process_time()
        klc.train(None, source, epochs=1, out=out)
        print(f"{time.process_time() - start:.0f} CPU s, {harness.peak_memory():,.0f} MiB")


if __name__ == "__main__":
    main()
