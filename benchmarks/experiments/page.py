"""The folder of results: a JSON file and a plot for each experiment, and one page of them all."""

import dataclasses
import importlib
from pathlib import Path
from types import ModuleType
from typing import Any

from benchmarks.experiments.findings import MIN_SEEDS
from benchmarks.experiments.presets import Preset
from keras_lipconv.utils import files

NAMES = (
    *("cock_table_1", "cock_table_2", "cock_table_3", "cock_figure_1", "cock_figure_2"),
    *("psd_tables", "psd_figure_4", "psd_figure_5", "equal_time"),
)
_HEAD = f"""# Experiment results

Written by `python -m benchmarks.experiments`. Accuracies are in %, as the mean ± the standard
deviation over seeds. A column named by a radius holds certified accuracy unless it says otherwise.
Runs of one seed see the same batches, so differences are taken within each seed. A verdict needs
{MIN_SEEDS} seeds and a 95% interval (Student's) that leaves out zero. It is about the size that its
section states, and the one set of images that all seeds share.
"""


def experiment(name: str) -> ModuleType:
    """Return an experiment's module."""
    return importlib.import_module(f"benchmarks.experiments.{name}")


def save(folder: Path, name: str, preset: Preset, about: dict[str, Any], results: Any) -> str:
    """Store one experiment's results, write the page again, and return their section."""
    path = folder / f"{name}-{about['preset']}.json"
    content = {"experiment": name, **about, "size": dataclasses.asdict(preset), "results": results}
    files.write_json(path, content)
    with files.atomic(path.with_suffix(".png")) as partial:
        experiment(name).plot(results, preset).savefig(partial, dpi=110)
    files.write_text(folder / "index.md", page(folder))
    return _section(path)


def page(folder: Path) -> str:
    """Return the page of every result in a folder."""
    paths = [path for name in NAMES for path in sorted(folder.glob(f"{name}-*.json"))]
    return "\n".join([_HEAD, *map(_section, paths)])


def _section(path: Path) -> str:
    content = files.read_json(path)
    module, preset = experiment(content["experiment"]), Preset(**content["size"])
    size = [
        content["data"],
        *([f"{content['images']:,} training images"] if content["images"] else []),
        *([f"width {preset.width}"] if preset.width else []),
        f"{preset.epochs} epoch{'s' * (preset.epochs > 1)}",
        f"{preset.seeds} seed{'s' * (preset.seeds > 1)}",
        *([preset.precision] if preset.precision != "float32" else []),
    ]
    parts = [
        f"## {module.__doc__}",
        f"`{content['experiment']} --preset {content['preset']}`: {', '.join(size)}.",
        module.section(content["results"], preset),
        f"![{module.__doc__}]({path.stem}.png)\n",
    ]
    return "\n\n".join(parts)
