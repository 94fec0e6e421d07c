"""The result files of `train`, `certify` and `tune`."""

import base64
import importlib.resources
import io
import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import jinja2
import numpy as np
from PIL import Image

import keras_lipconv
from keras_lipconv.reports import csv_files, plots, search_plots, search_tables, summary, tables
from keras_lipconv.tasks.evaluation import Evaluation
from keras_lipconv.utils import files
from keras_lipconv.utils.aliases import Config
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
    history: Sequence[Config] = (),
    settings: Config | None = None,
    search: Config | None = None,
    extra_metrics: Config | None = None,
) -> None:
    """Write the report and the radii, and last `metrics.json`, which marks the folder finished."""
    is_correct = evaluation.test.predictions == evaluation.data.test.labels
    correct = np.flatnonzero(is_correct)
    by_radius = correct[np.argsort(evaluation.test.radii[correct], kind="stable")]
    most_robust = by_radius[::-1][:_EXAMPLES]
    least_robust = by_radius[:_EXAMPLES]
    wrong = np.flatnonzero(~is_correct)
    spacing = max(math.ceil(len(wrong) / _MISTAKES), 1)  # Those shown are spread over them all.
    page = _template().render(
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
        mistakes=_examples(evaluation, wrong[::spacing]),
        mistake_count=len(wrong),
        certified_curve=plots.certified_curve(evaluation),
        learning_curves=plots.learning_curves(history) if history else None,
        layer_plots=plots.layer_plots(evaluation),
        layers=tables.layer_table(evaluation),
        classes=tables.class_table(evaluation),
        galleries={
            "Most robust": _examples(evaluation, most_robust),
            "Least robust, of those classified correctly": _examples(evaluation, least_robust),
        },
        settings=_settings_table(settings or {}),
        search=search,
    )
    files.write_text(folder / "report.html", page)
    csv_files.write_radii(folder / "radii.csv", evaluation)
    files.write_json(folder / "metrics.json", {**evaluation.metrics(), **(extra_metrics or {})})


def write_search(
    folder: Path, results: Sequence["TrialResult"], front: Sequence["TrialResult"]
) -> Config:
    """Write a search's leaderboard and plots. Returns the `search` of `write_results`."""
    csv_files.write_leaderboard(folder / "leaderboard.csv", results, front)
    images = {
        "hyperparameters": search_plots.hyperparameter_plots(results),
        "pareto": search_plots.pareto_plot(results, front),
    }
    if any(result.weights for result in results):
        images["rank_cost"] = search_plots.cost_plot(results)
    for name, png in images.items():
        files.write_bytes(folder / f"{name}.png", png)
    return {"leaderboard": search_tables.leaderboard_table(results), **images}


def _template() -> jinja2.Template:
    source = importlib.resources.files(__package__) / "report.html.jinja"
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters["png"] = _data_url
    return environment.from_string(source.read_text("utf-8"))


def _data_url(png: bytes) -> str:
    return "data:image/png;base64," + base64.b64encode(png).decode()


def _settings_table(settings: Config) -> tables.Table:
    rows = [
        [search_tables.label(name), str(value)]
        for name, value in settings.items()
        if value is not None
    ]
    return tables.Table(["setting", "value"], rows, text_columns=2)


def _matrix(evaluation: Evaluation) -> Config | None:
    """Return the classes and, for each, its images by prediction as (count, share)."""
    names = evaluation.data.class_names
    if len(names) > _MATRIX_CLASSES:
        return None
    found = tables.confusions(evaluation)
    rows = []
    for label in range(len(names)):
        counts = [found[label, prediction] for prediction in range(len(names))]
        total = max(sum(counts), 1)
        rows.append([(count, count / total) for count in counts])
    return {"names": names, "rows": rows}


def _examples(evaluation: Evaluation, positions: np.ndarray) -> list[Config]:
    return [_example(evaluation, position) for position in positions]


def _example(evaluation: Evaluation, position: int) -> Config:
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
