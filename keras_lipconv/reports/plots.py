"""Plots, as PNG bytes."""

import io
import math
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter

from keras_lipconv.reports import tables
from keras_lipconv.training.evaluation import Evaluation
from keras_lipconv.training.robustness import Robustness

if TYPE_CHECKING:
    from keras_lipconv.tuning.leaderboard import TrialResult

# Okabe and Ito's colours, which stay apart for colour-blind readers.
BLUE, ORANGE, GREEN, GREY = "#0072b2", "#d55e00", "#009e73", "#777777"
_SPLIT_COLOURS = {"train": BLUE, "validation": GREEN, "test": ORANGE, "all": GREY}


def _panels(
    rows: int, columns: int, size: tuple[float, float], **options: Any
) -> tuple[Figure, Any]:
    figure = Figure(figsize=size, layout="constrained")
    panels = figure.subplots(rows, columns, squeeze=False, **options).ravel()
    for panel in panels:
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(alpha=0.25)
        panel.set_axisbelow(True)
    return figure, panels


def png(figure: Figure) -> bytes:
    """Draw a figure."""
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # A layer name in another script.
        figure.savefig(buffer, format="png", dpi=110)
    return buffer.getvalue()


def learning_curves(history: Sequence[dict[str, Any]]) -> bytes:
    """Loss and accuracy by epoch."""
    figure, (loss, accuracy) = _panels(1, 2, (9, 3.2))
    epochs = np.arange(1, len(history) + 1)
    curves = [
        (loss, "loss", "train", BLUE, "-"),
        (accuracy, "accuracy", "train", BLUE, "-"),
        (accuracy, "val_accuracy", "validation", GREEN, "-"),
        (accuracy, "val_certified_accuracy", "validation, certified", GREEN, "--"),
    ]
    for panel, key, label, colour, style in curves:
        if key in history[0]:
            values = np.array([row.get(key) for row in history], float)
            marker = "o" * (len(history) < 20)
            panel.plot(epochs, values, style, color=colour, label=label, marker=marker, ms=4)
    for panel, label in ((loss, "loss"), (accuracy, "accuracy")):
        panel.set(xlabel="epoch", ylabel=label)
        panel.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        panel.legend(frameon=False)
    accuracy.yaxis.set_major_formatter(PercentFormatter(1))
    return png(figure)


def certified_curve(evaluation: Evaluation) -> bytes:
    """Certified accuracy against the radius, for each split."""
    figure, (panel,) = _panels(1, 1, (9, 3.6))
    radii = {split: np.sort(c.radii) for split, c in evaluation.certificates.items()}
    # A few huge radii would squeeze the curves against the left edge.
    certified = [kept for r in radii.values() if len(kept := r[np.isfinite(r) & (r > 0)])]
    reach = max((float(np.quantile(r, 0.97)) for r in certified), default=1.0)
    grid = np.linspace(0, 1.05 * reach, 400)
    for split, values in radii.items():
        above = 1 - np.searchsorted(values, grid, side="right") / len(values)
        panel.plot(grid, above, color=_SPLIT_COLOURS[split], label=split)
    for name, epsilon in evaluation.epsilons.items():
        if epsilon < reach:
            panel.axvline(epsilon, color=GREY, linewidth=0.8, linestyle=":")
            upright = {"rotation": 90, "ha": "right", "va": "bottom"}
            panel.text(epsilon, 0.02, f" {name}", color=GREY, fontsize=8, **upright)
    panel.set(xlabel="L2 radius", ylabel="certified accuracy", xlim=(0, grid[-1]), ylim=(0, 1.02))
    panel.yaxis.set_major_formatter(PercentFormatter(1))
    panel.legend(frameon=False)
    return png(figure)


def layer_plots(evaluation: Evaluation) -> bytes:
    """The running bound through the model, and each linear layer's singular values."""
    figure, (running, spectra) = _panels(1, 2, (9, 3.6))
    bounds = np.array([row.running_bound for row in evaluation.test.layers])
    running.step(np.arange(len(bounds) + 1), [1, *bounds], color=BLUE, where="post")
    running.set(xlabel="layers applied", ylabel="running Lipschitz bound")
    running.xaxis.set_major_locator(MaxNLocator(integer=True))
    if bounds.max() > 20:
        running.set_yscale("log")
    else:
        running.set_ylim(0, 1.15 * max(bounds.max(), 1))
    count = len(evaluation.spectra)
    labelled = set(np.linspace(0, count - 1, min(count, 8)).round().astype(int).tolist())
    for index, (name, values) in enumerate(evaluation.spectra.items()):
        colour = matplotlib.colormaps["viridis"](0.9 * index / max(count - 1, 1))
        label = " " + name[:28].replace("$", r"\$") if index in labelled else None
        shares = np.linspace(0, 1, 200)
        spectra.plot(shares, np.quantile(values, 1 - shares), color=colour, label=label)
    spectra.set(xlabel="share of the layer's singular values", ylabel="singular value")
    spectra.set_ylim(
        0, 1.15 * max((values[0] for values in evaluation.spectra.values()), default=1) or 1
    )
    spectra.xaxis.set_major_formatter(PercentFormatter(1))
    if count:
        spectra.legend(frameon=False, fontsize=8, loc="upper left", bbox_to_anchor=(1, 1))
    return png(figure)


def attack_curve(result: Robustness, norm: str, kind: str, of_pixels: bool = True) -> bytes:
    """Accuracy under attack and certified (or claimed) accuracy against the radius."""
    figure, (panel,) = _panels(1, 1, (6.5, 3.8))
    unit, remark = (255, ", in 255ths") if of_pixels else (1, "")
    epsilons, clean = (
        [0, *(unit * epsilon for epsilon in result.epsilons.values())],
        result.accuracy,
    )
    panel.axhline(clean, color=GREY, linestyle=":", label="clean")
    attacked, label = [clean, *result.attacked.values()], f"under {result.attack.upper()}"
    panel.plot(epsilons, attacked, "o-", color=ORANGE, label=label)
    if result.certified:
        panel.plot(epsilons[1:], list(result.certified.values()), "s-", color=BLUE, label=kind)
    panel.set(xlabel=f"{norm} radius{remark}", ylabel="accuracy", ylim=(-0.02, 1.02))
    panel.yaxis.set_major_formatter(PercentFormatter(1))
    panel.legend(frameon=False)
    return png(figure)


def hyperparameter_plots(results: Sequence["TrialResult"]) -> bytes:
    """Clean and certified validation accuracy against each hyperparameter."""
    done = [result for result in results if not result.failure]
    names = tables.hyperparameter_names(done) or ["(nothing searched)"]
    columns = min(len(names), 3)
    rows = math.ceil(len(names) / columns)
    figure, panels = _panels(rows, columns, (max(3 * columns, 5), 2.2 * rows + 0.5), sharey=True)
    for panel, name in zip(panels, names, strict=False):
        having = [result for result in done if name in result.values]
        values = sorted({result.values[name] for result in having})
        places = np.array([values.index(result.values[name]) for result in having])
        clean, certified = _accuracies(having)
        panel.scatter(places - 0.08, clean, 18, BLUE, marker="o", alpha=0.75, label="clean")
        panel.scatter(
            places + 0.08, certified, 18, ORANGE, marker="s", alpha=0.75, label="certified"
        )
        shown = range(0, len(values), -(-len(values) // 6) or 1)
        panel.set_xticks(shown, [tables.value_text(name, values[i]) for i in shown])
        panel.set(xlabel=tables.label(name), xlim=(-0.5, max(len(values), 1) - 0.5))
        panel.yaxis.set_major_formatter(PercentFormatter(1))
    for panel in panels[len(names) :]:
        panel.set_visible(False)
    figure.supylabel("validation accuracy", fontsize=10)
    figure.legend(
        *panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=2, frameon=False
    )
    return png(figure)


def pareto_plot(results: Sequence["TrialResult"], front: Sequence["TrialResult"]) -> bytes:
    """Certified against clean validation accuracy, with the trials that no other beats."""
    figure, (panel,) = _panels(1, 1, (6.5, 4))
    others = [result for result in results if not result.failure and result not in front]
    if others:
        panel.scatter(*_accuracies(others), 22, GREY, label="other trials")
    panel.plot(*_accuracies(front), "o-", color=ORANGE, label="Pareto front")
    for result in front:
        point = (result.accuracy, result.certified_accuracy)
        panel.annotate(result.trial_id, point, (5, 4), textcoords="offset points", fontsize=8)
    panel.set(xlabel="clean validation accuracy", ylabel="certified validation accuracy")
    panel.margins(0.08)
    for axis in (panel.xaxis, panel.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    panel.legend(frameon=False, loc="upper left")
    return png(figure)


def cost_plot(results: Sequence["TrialResult"]) -> bytes:
    """Each trial's score against its weights and its latency, with those that no other beats."""
    figure, panels = _panels(1, 2, (9, 3.8), sharey=True)
    done = [result for result in results if result.weights]
    for panel, name in zip(panels, ("weights", "latency"), strict=True):
        points = sorted((getattr(r, name), -(r.score or 0), r.trial_id) for r in done)
        costs, scores = np.array([point[:2] for point in points]).T * [[1], [-1]]
        front = scores > np.maximum.accumulate([-1, *scores[:-1]])
        panel.scatter(costs[~front], scores[~front], 22, GREY, label="other trials")
        best = {"drawstyle": "steps-post", "color": ORANGE, "label": "best for its cost"}
        panel.plot(costs[front], scores[front], "o-", **best)
        for index in np.flatnonzero(front):
            place = costs[index], scores[index]
            panel.annotate(points[index][2], place, (4, 5), textcoords="offset points", fontsize=8)
        panel.margins(0.1)
    kind = "clean" if all(result.score == result.accuracy for result in done) else "certified"
    panels[0].set(xlabel="weights", ylabel=f"{kind} validation accuracy")
    panels[0].xaxis.set_major_formatter(EngFormatter(sep=""))
    panels[0].yaxis.set_major_formatter(PercentFormatter(1))
    panels[1].set(xlabel="measured latency, ms for a batch of 32")
    figure.legend(
        *panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=2, frameon=False
    )
    return png(figure)


def _accuracies(results: Sequence["TrialResult"]) -> tuple[list[Any], list[Any]]:
    return [r.accuracy for r in results], [r.certified_accuracy for r in results]
