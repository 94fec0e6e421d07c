"""COCK Table 2: the number of Newton steps"""

import dataclasses
from typing import Any

from matplotlib.figure import Figure

from benchmarks.experiments import drawing, published
from benchmarks.experiments.cock_setup import PAPER, PLAIN_LOSS
from benchmarks.experiments.findings import RADII, above, claims_table, column, slashed, spreads
from benchmarks.experiments.lab import Lab
from benchmarks.experiments.presets import Preset, smoke
from benchmarks.harness import markdown

STEPS = tuple(range(2, 10))
PRESETS = {
    "paper": dataclasses.replace(PAPER, data="cifar100", depths=(15,), cases=STEPS),
    "small": Preset(None, (5,), epochs=2, seeds=3, width=8, images=10_000, cases=STEPS),
    "smoke": smoke(5, cases=(2, 8)),
}


def measure(lab: Lab, preset: Preset) -> dict[str, Any]:
    """Train orthogonal mode with k = 2 and each t."""
    return {
        str(depth): {
            str(t): [
                run.certified("train", "test")
                for run in lab.runs(preset.configs(f"lipconvnet-{depth}", k=2, t=t, **PLAIN_LOSS))
            ]
            for t in preset.cases
        }
        for depth in preset.depths
    }


def section(results: dict[str, Any], preset: Preset) -> str:
    """Return the table by t, and the claims."""
    rows, claims = [], []
    for depth, by_t in results.items():
        for t, seeds in by_t.items():
            ours = spreads([[run["train"][0], *run["test"]] for run in seeds])
            rows.append([f"{depth}, {t}", *ours, slashed(published.COCK_STEPS[int(t)])])
        claims += [
            above(
                f"Depth {depth}: t = 8 certifies more at 36/255 than t = {other}",
                column(by_t["8"], "test", 1),
                column(by_t[other], "test", 1),
            )
            for other in ("2", "9")
            if other in by_t
        ]
    return "\n\n".join(
        [
            "Orthogonal mode with k = 2. The published figures are of LipConvNet-15 on CIFAR-100.",
            markdown(["depth, t", "train", *RADII, "published"], rows),
            claims_table(claims),
        ]
    )


def plot(results: dict[str, Any], preset: Preset) -> Figure:
    """Plot test accuracy against t."""
    figure, grid = drawing.panels(1, len(results), width=6.5)
    for panel, (depth, by_t) in zip(grid[0], results.items(), strict=True):
        for index, label in enumerate(RADII):
            points = [column(seeds, "test", index) for seeds in by_t.values()]
            drawing.curve(panel, list(by_t), points, index, label=label)
        panel.set(title=f"LipConvNet-{depth}", xlabel="t", ylabel="test accuracy, %")
    figure.legend(*panel.get_legend_handles_labels(), loc="outside right center", frameon=False)
    return figure
