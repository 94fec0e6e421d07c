"""A search's trials as text: their values, the leaderboard, and the command for the winner."""

import os
import shlex
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from keras_lipconv.utils.aliases import Config
from keras_lipconv.utils.tables import Table, percent, write_csv

if TYPE_CHECKING:  # The reports of `train` and `certify` do without KerasTuner.
    from keras_lipconv.tuning.leaderboard import TrialResult


def value_text(name: str, value: object) -> str:
    """Format a hyperparameter's value as the command line takes it. A search stores `None` as 0."""
    if value is None:
        return "-"
    if value == 0 and (name in ("t", "k") or name.startswith(("k_stage_", "k_layer_"))):
        return "auto"
    if value == 0 and (name == "rank_ratio" or name.startswith("rank_layer_")):
        return "none"
    if name == "train_radius" and isinstance(value, int | float):
        levels = value * 255
        if abs(levels - round(levels)) < 1e-4:
            return f"{round(levels)}/255"
    if isinstance(value, float):
        return f"{value:.3g}"
    return str(value)


def train_command(options: Config) -> str:
    """Return the command that has these options of `train`."""
    words = ["keras-lipconv", "train"]
    for name, value in options.items():
        if value in ([], ()):  # A flag cannot say it, and a model with no such layers needs none.
            continue
        words.append("--" + name.replace("_", "-"))
        if value is not True:
            words.append(_flag_value(name, value))
    if os.name == "nt":
        return subprocess.list2cmdline(words)
    return shlex.join(words)


def _flag_value(name: str, value: object) -> str:
    """Return the word that a flag reads as exactly this value."""
    if isinstance(value, list | tuple):
        separator = "x" if name == "image_size" else ","
        return separator.join(_flag_value(name, item) for item in value)
    if value is None:
        return "none" if name == "rank_ratio" else "auto"
    if name == "train_radius" and isinstance(value, int | float):
        levels = round(value * 255)
        if value == levels / 255:
            return f"{levels}/255"
    return str(value)


def trial_line(result: "TrialResult") -> str:
    """Say how a trial ended, and what it had drawn."""
    drawn = [f"{name}={value_text(name, value)}" for name, value in result.values.items()]
    if result.failure:
        outcome = f"failed. {result.failure}"
    else:
        clean = percent(result.accuracy)
        outcome = f"{clean} clean, {percent(result.certified_accuracy)} certified"
        if result.objective:
            outcome += f", {result.objective} {result.score:.4g}"
    drawn.append(f"epochs={result.epochs}")
    return f"trial {result.trial_id}: {outcome}  ({' '.join(drawn)})"


def hyperparameter_names(results: Sequence["TrialResult"]) -> list[str]:
    """Return the names of what was searched, each once, as they first appear."""
    names: list[str] = []
    for result in results:
        names += [name for name in result.values if name not in names]
    return names


def leaderboard_table(results: Sequence["TrialResult"]) -> Table:
    """A search's trials, with their validation figures."""
    names = hyperparameter_names(results)
    has_costs = any(result.weights for result in results)
    has_epochs = len({result.epochs for result in results}) > 1
    objective = results[0].objective

    header = ["trial", "clean", "certified"]
    if objective:
        header.append(objective.removeprefix("val_"))
    if has_costs:
        header += ["weights", "ms"]
    if has_epochs:
        header.append("epochs")
    header += [name.replace("_stage_", "").replace("_layer_", "") for name in names]

    rows = []
    for result in results:
        row = [result.trial_id]
        if result.failure:
            row += ["failed", "-"]
        else:
            row += [percent(result.accuracy), percent(result.certified_accuracy)]
        if objective:
            row.append("-" if result.failure else f"{result.score:.4g}")
        if result.weights:
            row += [f"{result.weights:,}", f"{result.latency:.2f}"]
        elif has_costs:
            row += ["-", "-"]
        if has_epochs:
            row.append(str(result.epochs))
        row += [value_text(name, result.values.get(name)) for name in names]
        rows.append(row)
    return Table(header, rows)


def write_leaderboard(
    path: Path, results: Sequence["TrialResult"], front: Sequence["TrialResult"]
) -> None:
    """Write every trial as CSV."""
    names = hyperparameter_names(results)
    figure = results[0].figure
    header = ["trial", f"val_{figure}", f"val_certified_{figure}", "lipschitz_bound", "pareto"]
    header += ["epochs", *names, "failure"]
    has_costs = any(result.weights for result in results)
    if has_costs:
        header += ["weights", "latency_ms"]
    objective = results[0].objective
    has_score = objective is not None and objective not in header
    if has_score:
        header.append(str(objective))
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
        if has_score:
            row.append(result.score)
        rows.append(row)
    write_csv(path, header, rows)
