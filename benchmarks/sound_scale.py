"""Time and peak memory of reading 3,000 sound files, and ten times that."""

import tempfile
import time
from pathlib import Path

import numpy as np
import soundfile

from benchmarks import harness

CLASSES = 10
DISTINCT = 1000
# The rate and the channels of each file in turn.
FORMS = ((16_000, 1), (16_000, 1), (8000, 1), (44_100, 2))


def write(folder: Path, count: int) -> None:
    """Write noise of up to a second. Most files are links to a few, but each is decoded."""
    random = np.random.default_rng(0)
    paths = [folder / str(index % CLASSES) / f"{index}.wav" for index in range(count)]
    for index, path in enumerate(paths):
        path.parent.mkdir(exist_ok=True)
        if index >= DISTINCT:
            path.hardlink_to(paths[index % DISTINCT])
            continue
        rate, channels = FORMS[index % len(FORMS)]
        frames = round(random.uniform(0.3, 1) * rate)
        soundfile.write(path, random.uniform(-0.5, 0.5, (frames, channels)), rate)


def read(folder: str) -> tuple[float, float, float]:
    """Load and split a folder. Returns the CPU seconds, and the peak memory before and after."""
    import keras_lipconv as klc

    before = harness.peak_memory()
    start = time.process_time()
    klc.data.load(folder)
    return time.process_time() - start, before, harness.peak_memory()


def main() -> None:
    rows = []
    for count in (3000, 30_000):
        with tempfile.TemporaryDirectory() as folder:
            write(Path(folder), count)
            figures = harness.in_fresh_process("sound_scale", "read", folder)
        rows.append([f"{count:,}", *(f"{figure:.0f}" for figure in figures)])
    print(harness.markdown(["sounds", "CPU seconds", "MiB after import", "peak MiB"], rows))


if __name__ == "__main__":
    main()
