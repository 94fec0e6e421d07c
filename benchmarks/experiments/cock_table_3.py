"""COCK Table 3: covering the training set"""

import dataclasses
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from benchmarks.experiments import drawing, published
from benchmarks.experiments.cock_setup import (
    LABELS,
    PAPER,
    PLAIN_LOSS,
    on_each_data_set,
    table_9_steps,
)
from benchmarks.experiments.findings import (
    RADII,
    above,
    claims_table,
    column,
    slashed,
    spread,
    spreads,
)
from benchmarks.experiments.lab import Lab
from benchmarks.experiments.presets import Preset, smoke
from benchmarks.harness import markdown

COVERED = 90
PRESETS = {
    **on_each_data_set(dataclasses.replace(PAPER, depths=(15,))),
    "small": Preset(None, (5,), epochs=20, seeds=3, width=8, images=2500),
    "smoke": smoke(5),
}
# Each line's mode, and where a run holds its figures.
_LINES = {
    LABELS["orthogonal"]: ("orthogonal", ("train",)),
    f"{LABELS['paper']}, claimed": ("paper", ("claimed", "train")),
    f"{LABELS['paper']}, true": ("paper", ("train",)),
}


def measure(lab: Lab, preset: Preset) -> dict[str, Any]:
    """Train both modes with k = 5, and certify the training split."""
    results: dict[str, Any] = {}
    for depth in preset.depths:
        steps = {"orthogonal": None, "paper": table_9_steps(preset, depth, [5] * (depth - 1) + [1])}
        results[str(depth)] = {
            mode: [
                {**run.certified("train"), "loss": run.training()["loss"]}
                for run in lab.runs(
                    preset.configs(f"lipconvnet-{depth}", mode=mode, k=5, t=t, **PLAIN_LOSS)
                )
            ]
            for mode, t in steps.items()
        }
    return results


def section(results: dict[str, Any], preset: Preset) -> str:
    """Return the table of training figures, and the claims."""
    rows, claims = [], []
    for depth, modes in results.items():
        for label, (mode, path) in _LINES.items():
            figures, claimed = column(modes[mode], *path), "claimed" in path
            # Our loss is cross-entropy times its temperature.
            loss = spread([4 * loss for loss in column(modes[mode], "loss")], 2)
            bound = "-" if claimed else spread(column(modes[mode], "bound"), 2)
            theirs = slashed(published.COCK_COVER[preset.published] if claimed else None)
            rows.append([f"{depth}: {label}", loss, *spreads(figures), bound, theirs])
            if not claimed:
                statement = f"Depth {depth}: at 36/255, {LABELS[mode]} covers {COVERED}% of them"
                claims.append(above(statement, column(figures, 1), COVERED))
    return "\n\n".join(
        [
            "All figures are of the training images. The published ones are of LipConvNet-15 on "
            "the whole training set, which is far harder to cover than a part of it.",
            markdown(["depth: layer", "cross-entropy", *RADII, "bound", "published"], rows),
            claims_table(claims),
        ]
    )


def plot(results: dict[str, Any], preset: Preset) -> Figure:
    """Plot training accuracy by radius."""
    figure, grid = drawing.panels(1, len(results), width=6.5)
    for panel, (depth, modes) in zip(grid[0], results.items(), strict=True):
        for colour, (label, (mode, path)) in enumerate(_LINES.items()):
            points = np.transpose(column(modes[mode], *path))
            drawing.curve(panel, RADII, points, colour, label=label)
        panel.set(title=f"LipConvNet-{depth}", xlabel="L2 radius", ylabel="training accuracy, %")
    figure.legend(*panel.get_legend_handles_labels(), loc="outside right center", frameon=False)
    return figure
