"""Results as CSV files, in which names stay text."""

import csv
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from keras_lipconv.reports.tables import hyperparameter_names
from keras_lipconv.training.evaluation import Evaluation
from keras_lipconv.utils import files

if TYPE_CHECKING:
    from keras_lipconv.tuning.leaderboard import TrialResult


def write_leaderboard(
    path: Path, results: Sequence["TrialResult"], front: Sequence["TrialResult"]
) -> None:
    """Write every trial as CSV."""
    names = hyperparameter_names(results)
    header = ["trial", "val_accuracy", "val_certified_accuracy", "lipschitz_bound", "pareto"]
    header += ["epochs", *names, "failure"]
    costs = ["weights", "latency_ms"] * any(result.weights for result in results)
    rows = []
    for r in results:
        figures = r.accuracy, r.certified_accuracy, r.lipschitz_bound, r in front, r.epochs
        cost = [r.weights, r.latency][: len(costs)]
        rows.append([r.trial_id, *figures, *map(r.values.get, names), r.failure, *cost])
    write_csv(path, header + costs, rows)


def write_radii(path: Path, evaluation: Evaluation) -> None:
    """Write each image's label, prediction and radius as CSV."""
    names = evaluation.data.class_names
    rows = (
        [split, images.name(i), names[images.labels[i]], names[c.predictions[i]], float(c.radii[i])]
        for split, c in evaluation.certificates.items()
        for images in [evaluation.data.splits[split]]
        for i in range(len(images))
    )
    write_csv(path, ["split", "image", "label", "prediction", "radius"], rows)


def write_csv(path: Path, header: list[str], rows: Iterable[list[Any]]) -> None:
    """Write a table atomically."""
    with (
        files.atomic(path) as partial,
        open(partial, "w", newline="", encoding="utf-8", errors="replace") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(header)
        writer.writerows(map(_as_text, row) for row in rows)


def _as_text(cell: Any) -> Any:
    """Keep a spreadsheet from running a name as a formula."""
    is_formula = isinstance(cell, str) and (
        cell.lstrip().startswith(tuple("=+-@")) or cell.startswith(("\t", "\r"))
    )
    return f"'{cell}" if is_formula else cell
