"""Results as CSV files, in which names stay text."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from keras_lipconv.reports.search_tables import hyperparameter_names
from keras_lipconv.tasks.evaluation import Evaluation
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
    has_costs = any(result.weights for result in results)
    if has_costs:
        header += ["weights", "latency_ms"]
    rows = []
    for result in results:
        row = [
            result.trial_id,
            result.accuracy,
            result.certified_accuracy,
            result.lipschitz_bound,
            result in front,
            result.epochs,
            *map(result.values.get, names),
            result.failure,
        ]
        if has_costs:
            row += [result.weights, result.latency]
        rows.append(row)
    write_csv(path, header, rows)


def write_radii(path: Path, evaluation: Evaluation) -> None:
    """Write each image's label, prediction and radius as CSV."""
    write_csv(path, ["split", "image", "label", "prediction", "radius"], _radius_rows(evaluation))


def _radius_rows(evaluation: Evaluation) -> Iterator[list[object]]:
    classes = evaluation.data.class_names
    for name, certificate in evaluation.certificates.items():
        split = evaluation.data.splits[name]
        for position in range(len(split)):
            label = classes[split.labels[position]]
            prediction = classes[certificate.predictions[position]]
            radius = float(certificate.radii[position])
            yield [name, split.name(position), label, prediction, radius]


def write_csv(path: Path, header: list[str], rows: Iterable[Sequence[object]]) -> None:
    """Write a table atomically."""
    with (
        files.atomic(path) as partial,
        open(partial, "w", newline="", encoding="utf-8", errors="replace") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(header)
        writer.writerows(map(_as_text, row) for row in rows)


def _as_text(cell: object) -> object:
    """Keep a spreadsheet from running a name as a formula."""
    if not isinstance(cell, str):
        return cell
    if cell.lstrip().startswith(("=", "+", "-", "@")) or cell.startswith(("\t", "\r")):
        return f"'{cell}"
    return cell
