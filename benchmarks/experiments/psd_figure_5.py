"""PSD Figure 5: deep multi-layer perceptrons"""

from typing import Any

from matplotlib.figure import Figure

from benchmarks.experiments import drawing
from benchmarks.experiments.findings import above, below, claims_table, column, spread
from benchmarks.experiments.lab import Lab
from benchmarks.experiments.presets import Preset, smoke
from benchmarks.harness import markdown

VARIANTS = {"baseline": "baseline", "psd": "PSD", "symmetric": "symmetric"}
RATES = (1e-4, 1e-5)
PRESETS = {
    "paper": Preset("cifar10", (5, 10, 20, 40, 70, 100), epochs=100, seeds=5, learning_rates=RATES),
    "small": Preset(None, (4, 32), epochs=8, seeds=3, width=64, images=5000, learning_rates=RATES),
    "smoke": smoke(4, learning_rates=RATES[:1]),
}


def measure(lab: Lab, preset: Preset) -> dict[str, Any]:
    """Train each variant at each learning rate and depth."""

    def accuracies(depth: int, **options: Any) -> list[dict[str, float]]:
        return [run.accuracy() for run in lab.runs(preset.configs(f"mlp-{depth}", **options))]

    return {
        f"{rate:.0e}": {
            label: {
                str(depth): accuracies(depth, variant=variant, learning_rate=rate)
                for depth in sorted(preset.depths)
            }
            for variant, label in VARIANTS.items()
        }
        for rate in preset.learning_rates
    }


def section(results: dict[str, Any], preset: Preset) -> str:
    """Return accuracy by depth, and the claims."""
    rows, claims = [], []
    depths = sorted(preset.depths)
    for rate, variants in results.items():
        for name, by_depth in variants.items():
            cells = (
                f"{spread(column(seeds, 'train'))} / {spread(column(seeds, 'test'))}"
                for seeds in by_depth.values()
            )
            rows.append([f"{rate}: {name}", *cells])
        shallow, deep = (
            {name: column(by_depth[str(depth)], "train") for name, by_depth in variants.items()}
            for depth in (depths[0], depths[-1])
        )
        for name in ("baseline", "symmetric"):
            statement = f"Rate {rate}: {name} fits worse at depth {depths[-1]} than at {depths[0]}"
            claims.append(below(statement, deep[name], shallow[name]))
            statement = f"Rate {rate}: at depth {depths[-1]}, PSD fits better than {name}"
            claims.append(above(statement, deep["PSD"], deep[name]))
    return "\n\n".join(
        [
            "Training / test accuracy. The paper gives curves only.",
            markdown(["learning rate: variant", *(f"depth {depth}" for depth in depths)], rows),
            claims_table(claims),
        ]
    )


def plot(results: dict[str, Any], preset: Preset) -> Figure:
    """Plot training and test accuracy against depth."""
    figure, grid = drawing.panels(1, len(results), width=5, sharey=True)
    for panel, (rate, variants) in zip(grid[0], results.items(), strict=True):
        for colour, (name, by_depth) in enumerate(variants.items()):
            for split, style in (("train", "-"), ("test", "--")):
                points = [column(seeds, split) for seeds in by_depth.values()]
                depths, label = list(map(int, by_depth)), f"{name}, {split}"
                drawing.curve(panel, depths, points, colour, linestyle=style, label=label)
        panel.set(title=f"Adam at {rate}", xlabel="layers")
    grid[0, 0].set(ylabel="accuracy, %")
    figure.legend(*panel.get_legend_handles_labels(), loc="outside right center", frameon=False)
    return figure
