"""What the experiments' plots share."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from keras_lipconv.reports.plots import BLUE, GREEN, GREY, ORANGE

COLOURS = (BLUE, ORANGE, GREEN, GREY, "#cc79a7", "#e69f00", "#56b4e9", "#000000")


def panels(rows: int, columns: int, width: float = 4.4, **options: Any) -> tuple[Figure, Any]:
    """Return a figure and its grid of panels."""
    figure = Figure(figsize=(width * columns, 3.4 * rows), layout="constrained")
    grid = figure.subplots(rows, columns, squeeze=False, **options)
    for panel in grid.flat:
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(alpha=0.25)
        panel.set_axisbelow(True)
    return figure, grid


def curve(panel: Any, x: Sequence[Any], points: Any, colour: int, **options: Any) -> None:
    """Draw the mean and standard deviation of `points`, which has one row of seeds per x."""
    points = np.asarray(points, float)
    deviation = points.std(1, ddof=1) if points.shape[1] > 1 else None
    style = {"marker": "o", "markersize": 4, "capsize": 3, "color": COLOURS[colour], **options}
    panel.errorbar(x, points.mean(1), deviation, **style)


def dots(panel: Any, rows: dict[str, Sequence[float]]) -> None:
    """Draw one line per name, with a dot for each seed and a bar at their mean."""
    for position, values in enumerate(rows.values()):
        panel.plot(values, [position] * len(values), "o", color=BLUE, alpha=0.6)
        panel.plot(np.mean(values), position, "|", color=ORANGE, markersize=14, markeredgewidth=2)
    panel.set_yticks(range(len(rows)), list(rows))
    panel.set_ylim(len(rows) - 0.5, -0.5)
