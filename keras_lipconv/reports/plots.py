"""Plots of a model's results, as PNG bytes."""

import io
import warnings
from collections.abc import Iterable, Mapping, Sequence

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from keras_lipconv.tasks import TASKS
from keras_lipconv.tasks.findings import Layers, RadiusCurves
from keras_lipconv.tasks.robustness import Robustness

# Okabe and Ito's colours, which stay apart for colour-blind readers.
BLUE = "#0072b2"
ORANGE = "#d55e00"
GREEN = "#009e73"
GREY = "#777777"
_SPLIT_COLOURS = {"train": BLUE, "validation": GREEN, "test": ORANGE, "all": GREY}
_NAMED_SPECTRA = 8
_CERTIFIED = "val_certified_"
# What a key in the logs starts with, and how its curve is drawn.
_CURVES = (
    ("", "train", BLUE, "-"),
    ("val_", "validation", GREEN, "-"),
    (_CERTIFIED, "validation, certified", GREEN, "--"),
)


def make_panels(
    rows: int, columns: int, size: tuple[float, float], share_y: bool = False
) -> tuple[Figure, list[Axes]]:
    """Return a figure, and its panels row by row."""
    figure = Figure(figsize=size, layout="constrained")
    panels = list(figure.subplots(rows, columns, squeeze=False, sharey=share_y).ravel())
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
        # `savefig` would draw it twice: once for the layout, and once for the file.
        figure.set_dpi(110)
        FigureCanvasAgg(figure).print_png(buffer)
    return buffer.getvalue()


def figure_title(key: str) -> str:
    """Return a reader's name for a figure in the logs."""
    titles = {task.figure: task.figure_title for task in TASKS.values()}
    return titles.get(key, key.replace("_", " "))


def learning_curves(history: Sequence[Mapping[str, float | None]]) -> bytes:
    """The loss by epoch, and beside it the figure that was validated or else the first metric."""
    logged = list(history[0])
    certified = [key.removeprefix(_CERTIFIED) for key in logged if key.startswith(_CERTIFIED)]
    metrics = [key for key in logged if key != "loss"]
    shown = ["loss", *(certified or metrics)[:1]]
    figure, panels = make_panels(1, len(shown), (4.5 * len(shown), 3.2))
    epochs = np.arange(1, len(history) + 1)
    marker = "o" if len(history) < 20 else ""
    for panel, name in zip(panels, shown, strict=True):
        for prefix, label, colour, style in _CURVES:
            if prefix + name in logged:
                values = np.array([row.get(prefix + name) for row in history], float)
                known = ~np.isnan(values)  # A long trial of a search validates only some epochs.
                panel.plot(
                    epochs[known],
                    values[known],
                    style,
                    color=colour,
                    label=label,
                    marker=marker,
                    ms=4,
                )
        panel.set(xlabel="epoch", ylabel=figure_title(name))
        panel.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        panel.legend(frameon=False)
        if name in certified or name.endswith(("accuracy", "iou")):
            panel.yaxis.set_major_formatter(PercentFormatter(1))
    return png(figure)


def certified_curve(curves: RadiusCurves) -> bytes:
    """Certified accuracy against the radius, for each split."""
    figure, (panel,) = make_panels(1, 1, (9, 3.6))
    reach = _usual_reach([*curves.radii.values(), *curves.local_radii.values()])
    grid = np.linspace(0, 1.05 * reach, 400)
    for split, radii in curves.radii.items():
        panel.plot(grid, _share_above(radii, grid), color=_SPLIT_COLOURS[split], label=split)
    for split, radii in curves.local_radii.items():
        label = f"{split}, local (at least)"
        panel.plot(grid, _share_above(radii, grid), "--", color=_SPLIT_COLOURS[split], label=label)
    for name, epsilon in curves.epsilons.items():
        if epsilon >= reach:
            continue
        panel.axvline(epsilon, color=GREY, linewidth=0.8, linestyle=":")
        panel.text(
            epsilon, 0.02, f" {name}", color=GREY, fontsize=8, rotation=90, ha="right", va="bottom"
        )
    panel.set(xlabel="L2 radius", ylabel="certified accuracy", xlim=(0, grid[-1]), ylim=(0, 1.02))
    panel.yaxis.set_major_formatter(PercentFormatter(1))
    panel.legend(frameon=False)
    return png(figure)


def _share_above(radii: np.ndarray, grid: np.ndarray) -> np.ndarray:
    return 1 - np.searchsorted(np.sort(radii), grid, side="right") / len(radii)


def _usual_reach(splits: Iterable[np.ndarray]) -> float:
    """Return a radius above most others. A few huge ones would squeeze the curves to the left."""
    reaches = []
    for radii in splits:
        certified = radii[np.isfinite(radii) & (radii > 0)]
        if len(certified):
            reaches.append(float(np.quantile(certified, 0.97)))
    return max(reaches, default=1.0)


def layer_plots(layers: Layers) -> bytes:
    """The running bound through the model, and each linear layer's singular values."""
    figure, (left, right) = make_panels(1, 2, (9, 3.6))
    _draw_running_bound(left, [row.running_bound for row in layers.bounds])
    _draw_spectra(right, layers.spectra)
    return png(figure)


def _draw_running_bound(panel: Axes, bounds: list[float]) -> None:
    steps = [1.0, *bounds]
    panel.step(np.arange(len(steps)), steps, color=BLUE, where="post")
    panel.set(xlabel="layers applied", ylabel="running Lipschitz bound")
    panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    if max(steps) > 20:
        panel.set_yscale("log")
    else:
        panel.set_ylim(0, 1.15 * max(steps))


def _draw_spectra(panel: Axes, spectra: Mapping[str, np.ndarray]) -> None:
    count = len(spectra)
    named = np.linspace(0, count - 1, min(count, _NAMED_SPECTRA)).round()
    shares = np.linspace(0, 1, 200)
    for index, (name, values) in enumerate(spectra.items()):
        colour = matplotlib.colormaps["viridis"](0.9 * index / max(count - 1, 1))
        label = None
        if index in named:
            # A legend would hide a name that starts with `_`, and read one with `$` as a formula.
            label = " " + name[:28].replace("$", r"\$")
        panel.plot(shares, np.quantile(values, 1 - shares), color=colour, label=label)
    largest = max((values[0] for values in spectra.values()), default=1)
    panel.set(xlabel="share of the layer's singular values", ylabel="singular value")
    panel.set_ylim(0, 1.15 * largest or 1)
    panel.xaxis.set_major_formatter(PercentFormatter(1))
    if spectra:
        panel.legend(frameon=False, fontsize=8, loc="upper left", bbox_to_anchor=(1, 1))


def attack_curve(result: Robustness) -> bytes:
    """The figure under attack and as certified (or claimed), against the radius."""
    figure, (panel,) = make_panels(1, 1, (6.5, 3.8))
    epsilons = np.array([0.0, *result.epsilons.values()])
    x_label = f"{result.norm} radius"
    if result.of_pixels:
        epsilons *= 255
        x_label += ", in 255ths"
    panel.axhline(result.accuracy, color=GREY, linestyle=":", label="clean")
    attacked = [result.accuracy, *result.attacked.values()]
    panel.plot(epsilons, attacked, "o-", color=ORANGE, label=f"under {result.attack.upper()}")
    if result.certified:
        certified = list(result.certified.values())
        panel.plot(epsilons[1:], certified, "s-", color=BLUE, label=result.kind)
    if result.local:
        local = list(result.local.values())
        panel.plot(epsilons[1:], local, "^--", color=BLUE, label="certified, local")
    panel.set(xlabel=x_label, ylabel=result.figure.title)
    if result.figure.is_share:
        panel.set_ylim(-0.02, 1.02)
        panel.yaxis.set_major_formatter(PercentFormatter(1))
    panel.legend(frameon=False)
    return png(figure)
