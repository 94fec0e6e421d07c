"""The result files of `train`, `certify` and `tune`."""

import base64
import importlib.resources
import io
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2
import numpy as np
from PIL import Image

import keras_lipconv
from keras_lipconv.reports import csv_files, plots, summary, tables
from keras_lipconv.training.evaluation import Evaluation
from keras_lipconv.utils import files
from keras_lipconv.utils.formats import FORMAT

if TYPE_CHECKING:
    from keras_lipconv.tuning.leaderboard import TrialResult

_EXAMPLES = 8
_MISTAKES = 24
# Past this many classes, a list of the commonest mistakes stands for the confusion matrix.
_MATRIX_CLASSES = 30


def write_results(
    folder: Path,
    evaluation: Evaluation,
    title: str,
    *,
    history: Sequence[dict[str, Any]] = (),
    settings: dict[str, Any] | None = None,
    search: dict[str, Any] | None = None,
    extra_metrics: dict[str, Any] | None = None,
) -> None:
    """Write the report and the radii, and last `metrics.json`, which marks the folder finished."""
    template = (
        importlib.resources.files(__package__).joinpath("report.html.jinja").read_text("utf-8")
    )
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters["png"] = lambda png: (
        "data:image/png;base64," + base64.b64encode(png).decode()
    )
    correct = np.flatnonzero(evaluation.test.predictions == evaluation.data.test.labels)
    wrong = np.flatnonzero(evaluation.test.predictions != evaluation.data.test.labels)
    by_radius = correct[np.argsort(evaluation.test.radii[correct], kind="stable")]
    page = environment.from_string(template).render(
        title=title,
        version=keras_lipconv.__version__,
        format=FORMAT,
        accuracy=tables.accuracy_table(evaluation),
        remarks=[tables.radius_remark(evaluation), *tables.bound_remarks(evaluation)],
        noun=evaluation.data.noun,
        notes=evaluation.data.notes,
        split=evaluation.data.test_name,
        matrix=_matrix(evaluation),
        commonest=tables.mistake_table(evaluation, _MISTAKES),
        mistakes=[_example(evaluation, i) for i in wrong[:: -(-len(wrong) // _MISTAKES) or 1]],
        mistake_count=len(wrong),
        certified_curve=plots.certified_curve(evaluation),
        learning_curves=plots.learning_curves(history) if history else None,
        layer_plots=plots.layer_plots(evaluation),
        layers=tables.layer_table(evaluation),
        classes=tables.class_table(evaluation),
        galleries={
            "Most robust": [_example(evaluation, i) for i in by_radius[::-1][:_EXAMPLES]],
            "Least robust, of those classified correctly": [
                _example(evaluation, i) for i in by_radius[:_EXAMPLES]
            ],
        },
        settings=tables.Table(
            ["setting", "value"],
            [[tables.label(k), str(v)] for k, v in (settings or {}).items() if v is not None],
            2,
        ),
        search=search,
    )
    files.write_text(folder / "report.html", page)
    csv_files.write_radii(folder / "radii.csv", evaluation)
    files.write_json(folder / "metrics.json", {**evaluation.metrics(), **(extra_metrics or {})})


def write_search(
    folder: Path, results: Sequence["TrialResult"], front: Sequence["TrialResult"]
) -> dict[str, Any]:
    """Write a search's leaderboard and plots. Returns the `search` of `write_results`."""
    csv_files.write_leaderboard(folder / "leaderboard.csv", results, front)
    images = {
        "hyperparameters": plots.hyperparameter_plots(results),
        "pareto": plots.pareto_plot(results, front),
    }
    if any(result.weights for result in results):
        images["rank_cost"] = plots.cost_plot(results)
    for name, png in images.items():
        files.write_bytes(folder / f"{name}.png", png)
    return {"leaderboard": tables.leaderboard_table(results), **images}


def _matrix(evaluation: Evaluation) -> dict[str, Any] | None:
    """Return the classes and, for each, its images by prediction as (count, share)."""
    names = evaluation.data.class_names
    if len(names) > _MATRIX_CLASSES:
        return None
    found = tables.confusions(evaluation)
    counts = [[found[own, other] for other in range(len(names))] for own in range(len(names))]
    return {"names": names, "rows": [[(n, n / (sum(row) or 1)) for n in row] for row in counts]}


def _example(evaluation: Evaluation, position: int) -> dict[str, Any]:
    split = evaluation.data.test
    buffer = io.BytesIO()
    if evaluation.data.noun != "row":
        image = Image.fromarray(summary.as_bytes(split.images([position])[0]))
        image.thumbnail((192, 192))
        image.save(buffer, "png")
    return {
        "png": buffer.getvalue(),
        "name": split.name(position),
        "label": evaluation.data.class_names[split.labels[position]],
        "prediction": evaluation.data.class_names[evaluation.test.predictions[position]],
        "radius": tables.radius_text(float(evaluation.test.radii[position])),
    }
