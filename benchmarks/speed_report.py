"""The page and the plot of `benchmarks.speed`."""

import statistics
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.harness import markdown
from keras_lipconv.reports.plots import BLUE, GREY
from keras_lipconv.utils.aliases import Config

LABELS = {
    "stock": "stock Conv2D",
    "orthogonal": "COCK, orthogonal",
    "shift": "Shift",
    "compact": "COCK, compact",
    "paper": "COCK, paper",
    "psd": "1-Lipschitz PSD",
    "soc": "SOC",
    "bcop": "BCOP",
    "cayley": "Cayley",
    "printed": "Algorithm 1 as printed",
    "torch": "PyTorch Conv2d",
    "aoc": "orthogonium AOC",
}
_OURS = ("orthogonal", "shift", "compact", "paper", "psd")


def mean_ratio(by_shape: dict[str, dict[str, float]], name: str, over: str = "stock") -> float:
    """Return the geometric mean over the shapes of one contender's time over another's."""
    return statistics.geometric_mean(times[name] / times[over] for times in by_shape.values())


def _cell(figures: dict[str, float], name: str) -> str:
    if name not in figures:
        return "-"
    value = figures[name]
    return f"{value:,.{int(value < 100)}f} ({value / figures['stock']:.2f})"


def _layers(layers: Config) -> list[str]:
    training = layers["training"]
    names = list(next(iter(training.values())))
    rows = [
        [
            LABELS[name],
            *(_cell(times, name) for times in training.values()),
            *(f"{mean_ratio(layers[kind], name):.2f}" for kind in layers),
        ]
        for name in names
    ]
    text = [
        "## One 3x3 layer",
        "Forward plus backward with orthogonalisation, in ms, by side x channels. "
        "The last two\ncolumns are geometric means of the ratio.",
        markdown(["layer", *training, "training", "inference"], rows),
    ]
    if "aoc" in names:
        ratios = [mean_ratio(training, "aoc", over) for over in ("orthogonal", "torch")]
        text.append(
            "In training, AOC takes {:.2f} times as long as orthogonal mode, and {:.2f} times "
            "PyTorch's own\nconvolution.".format(*ratios)
        )
    return text


def _networks(results: Config) -> list[str]:
    columns = {
        title: results["networks"][kind]
        for kind, title in (
            ("training", "training step, ms"),
            ("inference", "inference, ms"),
            ("batch_1", "batch 1, ms"),
        )
        if "networks" in results
    }
    fresh = results.get("fresh", {})
    for kind, title in (("first_step", "first step, ms"), ("memory", "peak MiB")) if fresh else ():
        columns[title] = {name: figures[kind] for name, figures in fresh.items()}
    names = [name for name in LABELS if any(name in figures for figures in columns.values())]
    rows = [
        [LABELS[name], *(_cell(figures, name) for figures in columns.values())] for name in names
    ]
    text = ["## LipConvNet-15", markdown(["convolution", *columns], rows)]
    if fresh:
        peaks = [fresh[case]["memory"] for case in ("t=9", "t=30", "depth=35")]
        text.append(
            "Orthogonal mode peaks at {:,.0f} MiB with t = 9 and {:,.0f} MiB with t = 30. "
            "LipConvNet-35 peaks at\n{:,.0f} MiB.".format(*peaks)
        )
    return text


def page(results: Config) -> str:
    """Return the results as Markdown."""
    text = [
        "# Speed results",
        "Written by `python -m benchmarks.speed --docs docs/results`. "
        "[Speed](../evidence/speed.md) gives the\nmethod. "
        "Figures in brackets are ratios to stock `Conv2D`.",
        f"Hardware: {results['hardware']}.",
    ]
    if {"layers", "networks"} <= set(results):
        text.append("![Time over that of stock Conv2D](speed.png)")
    if "layers" in results:
        text += _layers(results["layers"])
    if {"networks", "fresh"} & set(results):
        text += _networks(results)
    return "\n\n".join(text) + "\n"


def plot(results: Config, path: Path) -> None:
    """Draw each contender's time over stock's, if layers and networks were both timed."""
    if not {"layers", "networks"} <= set(results):
        return
    layers, networks = results["layers"]["training"], results["networks"]
    panels = {
        "One layer, training": {
            name: mean_ratio(layers, name) for name in next(iter(layers.values()))
        },
        **{
            f"LipConvNet-15, {kind}": {
                name: ms / networks[kind]["stock"] for name, ms in networks[kind].items()
            }
            for kind in ("training", "inference")
        },
    }
    names = [name for name in LABELS if name in networks["training"]]
    figure = Figure(figsize=(10, 4), layout="constrained")
    for axes, (title, ratios) in zip(
        figure.subplots(1, 3, sharey=True), panels.items(), strict=True
    ):
        colours = [BLUE if name in _OURS else GREY for name in names]
        bars = axes.barh(
            [LABELS[name] for name in names], [ratios.get(name, 0) for name in names], color=colours
        )
        axes.bar_label(
            bars,
            [f"{ratios[name]:.2f}" if name in ratios else "" for name in names],
            padding=3,
            fontsize=9,
        )
        axes.set(
            title=title,
            xlabel="time over stock Conv2D",
            ylim=(len(names) - 0.5, -0.5),
            xlim=(0, 1.2 * max(ratios.values())),
        )
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=100)
