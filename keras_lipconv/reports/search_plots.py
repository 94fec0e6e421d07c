"""Plots of a search's trials, as PNG bytes."""

import math
import statistics
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, PercentFormatter

from keras_lipconv.reports import search_tables
from keras_lipconv.reports.plots import BLUE, GREY, ORANGE, figure_title, make_panels, png

if TYPE_CHECKING:
    from keras_lipconv.tuning.leaderboard import TrialResult

_MOST_TICKS = 6


def hyperparameter_plots(results: Sequence["TrialResult"]) -> bytes:
    """Clean and certified validation accuracy against each hyperparameter."""
    done = _comparable([result for result in results if not result.failure])
    names = search_tables.hyperparameter_names(done) or ["(nothing searched)"]
    columns = min(len(names), 3)
    rows = math.ceil(len(names) / columns)
    size = (max(3 * columns, 5), 2.2 * rows + 0.5)
    figure, panels = make_panels(rows, columns, size, share_y=True)
    for panel, name in zip(panels, names, strict=False):
        _draw_hyperparameter(panel, name, [result for result in done if name in result.values])
    for panel in panels[len(names) :]:
        panel.set_visible(False)
    figure.supylabel(_title(results), fontsize=10)
    _legend_on_top(figure, panels[0])
    return png(figure)


def _comparable(results: Sequence["TrialResult"]) -> list["TrialResult"]:
    """Return the trials of the commonest length. A longer one would flatter its values."""
    epochs = statistics.mode(result.epochs for result in results)
    return [result for result in results if result.epochs == epochs]


def _draw_hyperparameter(panel: Axes, name: str, results: Sequence["TrialResult"]) -> None:
    values = sorted({result.values[name] for result in results})
    places = np.array([values.index(result.values[name]) for result in results])
    clean, certified = _accuracies(results)
    panel.scatter(places - 0.08, clean, 18, BLUE, marker="o", alpha=0.75, label="clean")
    panel.scatter(places + 0.08, certified, 18, ORANGE, marker="s", alpha=0.75, label="certified")
    step = max(math.ceil(len(values) / _MOST_TICKS), 1)
    labels = [search_tables.value_text(name, value) for value in values[::step]]
    panel.set_xticks(range(0, len(values), step), labels)
    panel.set(xlabel=name, xlim=(-0.5, max(len(values), 1) - 0.5))
    panel.yaxis.set_major_formatter(PercentFormatter(1))


def pareto_plot(results: Sequence["TrialResult"], front: Sequence["TrialResult"]) -> bytes:
    """Certified against clean validation accuracy, with the trials that no other beats."""
    figure, (panel,) = make_panels(1, 1, (6.5, 4))
    others = [result for result in results if not result.failure and result not in front]
    if others:
        clean, certified = _accuracies(others)
        panel.scatter(clean, certified, 22, GREY, label="other trials")
    clean, certified = _accuracies(front)
    panel.plot(clean, certified, "o-", color=ORANGE, label="Pareto front")
    ids_at: dict[tuple[float, float], list[str]] = {}  # Trials that tie share a label.
    for index, result in enumerate(front):
        ids_at.setdefault((clean[index], certified[index]), []).append(result.trial_id)
    for point, ids in ids_at.items():
        panel.annotate(", ".join(ids), point, (5, 4), textcoords="offset points", fontsize=8)
    panel.set(xlabel=f"clean {_title(results)}", ylabel=f"certified {_title(results)}")
    panel.margins(0.08)
    panel.xaxis.set_major_formatter(PercentFormatter(1))
    panel.yaxis.set_major_formatter(PercentFormatter(1))
    _legend_on_top(figure, panel)
    return png(figure)


def cost_plot(results: Sequence["TrialResult"], max_weights: int | None = None) -> bytes:
    """Each trial's accuracy against its weights and its latency, with those that no other beats."""
    figure, (by_weights, by_latency) = make_panels(1, 2, (9, 3.8), share_y=True)
    done = [result for result in results if result.weights]
    is_certified = all(result.score == result.certified_accuracy for result in done)
    clean, certified = _accuracies(done)
    scores = certified if is_certified else clean
    _draw_costs(by_weights, done, np.array([result.weights for result in done]), scores)
    _draw_costs(by_latency, done, np.array([result.latency for result in done]), scores)
    if max_weights:
        by_weights.axvline(max_weights, color=BLUE, linestyle="--", label="budget")
    kind = "certified" if is_certified else "clean"
    by_weights.set(xlabel="weights", ylabel=f"{kind} {_title(results)}")
    by_weights.xaxis.set_major_formatter(EngFormatter(sep=""))
    by_weights.yaxis.set_major_formatter(PercentFormatter(1))
    by_latency.set(xlabel="measured latency, ms for a batch of 32")
    _legend_on_top(figure, by_weights)
    return png(figure)


def _draw_costs(
    panel: Axes, results: Sequence["TrialResult"], costs: np.ndarray, scores: np.ndarray
) -> None:
    order = np.lexsort((-scores, costs))  # By rising cost, then by falling score.
    costs = costs[order]
    scores = scores[order]
    best_before = np.maximum.accumulate([-np.inf, *scores[:-1]])
    is_best = scores > best_before
    panel.scatter(costs[~is_best], scores[~is_best], 22, GREY, label="other trials")
    panel.plot(
        costs[is_best],
        scores[is_best],
        "o-",
        drawstyle="steps-post",
        color=ORANGE,
        label="best for its cost",
    )
    for index in np.flatnonzero(is_best):
        trial_id = results[order[index]].trial_id
        point = (costs[index], scores[index])
        panel.annotate(trial_id, point, (4, 5), textcoords="offset points", fontsize=8)
    panel.margins(0.1)


def _title(results: Sequence["TrialResult"]) -> str:
    return f"validation {figure_title(results[0].figure)}"


def _accuracies(results: Sequence["TrialResult"]) -> tuple[np.ndarray, np.ndarray]:
    clean = np.array([result.accuracy for result in results])
    certified = np.array([result.certified_accuracy for result in results])
    return clean, certified


def _legend_on_top(figure: Figure, panel: Axes) -> None:
    handles, labels = panel.get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside upper center", ncols=3, frameon=False)
