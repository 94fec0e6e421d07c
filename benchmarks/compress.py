"""A finished run of `keras-lipconv compress` against its original, with their exports timed.

It trains nothing. The times are ratios on one thread, in Keras, ONNX Runtime and LiteRT.
"""

import argparse
import json
from pathlib import Path

import keras

from benchmarks import harness, psd


def accuracies(metrics: dict) -> str:
    """Return each model's size, and its test accuracy before and after distilling."""
    entries = {name: metrics[name] for name in ("original", "compressed")}
    rows = []
    for name, entry in {**entries, **metrics.get("rivals", {})}.items():
        figures = [entry.get("fitted_accuracy"), entry["accuracy"]]
        row = [name, f"{entry['weights']:,}", f"{entry['multiplications'] / 1e6:.1f} M"]
        rows.append(row + ["" if figure is None else f"{100 * figure:.1f}" for figure in figures])
    return harness.markdown(["model", "weights", "multiplications", "fitted", "distilled"], rows)


def latencies(original: Path, run: Path) -> str:
    """Return the sizes and the times of the run's models, as ratios to the original's."""
    paths = {"original": original, "compressed": run / "model.keras"}
    paths.update({path.parent.name: path for path in sorted(run.glob("trials/*/model.keras"))})
    models = {name: keras.saving.load_model(path, compile=False) for name, path in paths.items()}
    header = ["model", "weights", "ONNX size", "LiteRT size"]
    header += ["Keras time", "ONNX time", "LiteRT time"]
    return harness.markdown(header, psd.against_the_first(original.stem, models))


def main() -> None:
    import tensorflow as tf

    parser = argparse.ArgumentParser("python -m benchmarks.compress", description=__doc__)
    parser.add_argument("original", type=Path, help="the .keras file that was compressed")
    parser.add_argument("run", type=Path, help="the run's folder")
    flags = parser.parse_args()
    tf.config.threading.set_intra_op_parallelism_threads(1)
    tf.config.threading.set_inter_op_parallelism_threads(1)
    metrics = json.loads((flags.run / "metrics.json").read_text())
    tables = accuracies(metrics), latencies(flags.original, flags.run)
    print(harness.hardware(), *tables, sep="\n\n")


if __name__ == "__main__":
    main()
