"""The result files of `train`, `certify` and `tune`."""

import base64
import functools
import importlib.resources
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import jinja2

import keras_lipconv
from keras_lipconv.reports import changes, plots, samples, search_plots, search_tables
from keras_lipconv.tasks import Evaluation, findings
from keras_lipconv.utils import files
from keras_lipconv.utils.aliases import Config
from keras_lipconv.utils.formats import FORMAT
from keras_lipconv.utils.tables import Table, write_csv

if TYPE_CHECKING:
    from keras_lipconv.tuning.leaderboard import TrialResult


def write_results(
    folder: Path,
    evaluation: Evaluation,
    title: str,
    *,
    history: Sequence[Config] = (),
    settings: Config | None = None,
    search: Config | None = None,
    sections: Sequence[findings.Section] = (),
    extra_metrics: Config | None = None,
) -> None:
    """Write the report and the radii, and last `metrics.json`, which marks the folder finished."""
    page = _template().render(
        title=title,
        version=keras_lipconv.__version__,
        format=FORMAT,
        evaluation=evaluation,
        sections=[*sections, *evaluation.sections()],
        history=history,
        settings=_settings_table(settings or {}),
        search=search,
    )
    files.write_text(folder / "report.html", page)
    rows = evaluation.sample_rows()
    header = next(rows)
    write_csv(folder / evaluation.samples_file, header, rows)
    files.write_json(folder / "metrics.json", {**evaluation.metrics(), **(extra_metrics or {})})


def write_search(
    folder: Path,
    results: Sequence["TrialResult"],
    front: Sequence["TrialResult"],
    max_weights: int | None = None,
) -> Config:
    """Write a search's leaderboard and plots. Returns the `search` of `write_results`."""
    search_tables.write_leaderboard(folder / "leaderboard.csv", results, front)
    images = {
        "hyperparameters": search_plots.hyperparameter_plots(results),
        "pareto": search_plots.pareto_plot(results, front),
    }
    if any(result.weights for result in results):
        images["rank_cost"] = search_plots.cost_plot(results, max_weights)
    for name, png in images.items():
        files.write_bytes(folder / f"{name}.png", png)
    return {"leaderboard": search_tables.leaderboard_table(results), **images}


def _template() -> jinja2.Template:
    source = importlib.resources.files(__package__) / "report.html.jinja"
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters["png"] = functools.partial(_data_url, "image/png")
    environment.filters["wav"] = functools.partial(_data_url, "audio/wav")
    environment.globals.update(
        kind_of=_kind_of,
        drawn=_drawn,
        plots=plots,
        changes=changes,
        thumbnail=samples.thumbnail,
        layer_table=findings.layer_table,
    )
    return environment.from_string(source.read_text("utf-8"))


def _kind_of(block: findings.Block) -> str:
    return type(block).__name__


def _drawn(picture: findings.Picture) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "picture.png")
        picture.write(path)
        return path.read_bytes()


def _data_url(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def _settings_table(settings: Config) -> Table:
    rows = [[name, str(value)] for name, value in settings.items() if value is not None]
    return Table(["setting", "value"], rows, text_columns=2)
