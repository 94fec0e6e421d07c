"""CPU time and peak memory of the jobs on a large table, as a German spreadsheet saves it.

Run `python -m benchmarks.table_scale`.
"""

import argparse
import resource
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import keras_lipconv as klc


def write_table(path: Path, count: int) -> None:
    """Write an id, a name, 12 numbers, a date, four short categories, a postcode and a label."""
    random = np.random.default_rng(0)
    table = pd.DataFrame({"id": range(count), "name": [f"person {row}" for row in range(count)]})
    for index in range(12):
        table[f"x{index}"] = (random.normal(size=count) * 10 ** (index % 5)).round(2)
    table.loc[random.random(count) < 0.1, "x2"] = np.nan
    table["day"] = pd.to_datetime(1.6e9 + random.integers(0, 10**8, count), unit="s")
    for index in range(4):
        table[f"colour{index}"] = random.choice(["red", "green", "dark blue", ""], count)
    table["postcode"] = [f"z{code % 5000}" for code in random.zipf(1.3, count)]
    table["label"] = np.where(table.x0 + table.x1 / 10 > 0, "high", "low")
    table.to_csv(path, index=False, sep=";", decimal=",", date_format="%d.%m.%Y %H:%M")


def report(step: str, start: float) -> float:
    """Print a step's CPU time and the peak memory so far, and return the next one's start."""
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"{step}: {time.process_time() - start:.0f} CPU s, peak {megabytes:,.0f} MB")
    return time.process_time()


def main() -> None:
    """Read the table, train on it for one epoch, and predict all its rows."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=200_000)
    count = parser.parse_args().rows
    warnings.filterwarnings("ignore", ".*rare or absent in training")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        start = time.process_time()
        write_table(folder / "table.csv", count)
        start = report("write", start)
        data = klc.data.load(folder / "table.csv")
        start = report(f"read {data}", start)
        run = klc.train(None, data, epochs=1, method="global", out=folder / "run", verbose=False)
        assert run is not None
        start = report("train, certify and report", start)
        klc.predict(run.model, folder / "table.csv").write(folder / "answers.csv")
        report("predict", start)


if __name__ == "__main__":
    main()
