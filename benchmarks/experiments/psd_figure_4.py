"""PSD Figure 4: FGSM"""

import dataclasses
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from benchmarks.experiments import drawing, psd_tables
from benchmarks.experiments.findings import above, claims_table, column, spreads
from benchmarks.experiments.lab import Lab
from benchmarks.experiments.presets import Preset
from benchmarks.harness import markdown

# In 255ths of the pixel range.
SIZES = (0, 0.5, 1, 2, 4, 8)
# These are the runs of the tables, so a folder that holds them needs no training.
PRESETS = {
    name: dataclasses.replace(psd_tables.PRESETS[name], cases=("baseline", "PSD"), attacked=count)
    for name, count in (
        ("paper", 10_000),
        ("paper_cifar100", 10_000),
        ("small", 2000),
        ("smoke", 4),
    )
}


def measure(lab: Lab, preset: Preset) -> dict[str, Any]:
    """Attack the PSD and the baseline ResNets."""
    return {
        str(depth): {
            variant: [
                run.fgsm(preset.attacked, [size / 255 for size in SIZES])
                for run in psd_tables.runs(lab, preset, depth, variant)
            ]
            for variant in preset.cases
        }
        for depth in preset.depths
    }


def section(results: dict[str, Any], preset: Preset) -> str:
    """Return accuracy by attack size, and the claims."""
    rows = [
        [f"{depth}: {name}", *spreads(seeds)]
        for depth, variants in results.items()
        for name, seeds in variants.items()
    ]
    claims = [
        above(
            f"ResNet-{depth}: PSD is more accurate than baseline under FGSM of {size}/255",
            column(variants["PSD"], SIZES.index(size)),
            column(variants["baseline"], SIZES.index(size)),
        )
        for depth, variants in results.items()
        for size in (1, 4)
    ]
    return "\n\n".join(
        [
            f"Accuracy on {preset.attacked:,} test images after FGSM of each L∞ size. These are no "
            "certificates. The paper gives curves only.",
            markdown(["depth: variant", "clean", *(f"{size}/255" for size in SIZES[1:])], rows),
            claims_table(claims),
        ]
    )


def plot(results: dict[str, Any], preset: Preset) -> Figure:
    """Plot accuracy against the attack's size."""
    figure, grid = drawing.panels(1, len(results), width=5.5)
    for panel, (depth, variants) in zip(grid[0], results.items(), strict=True):
        for colour, (name, seeds) in enumerate(variants.items()):
            drawing.curve(panel, SIZES, np.transpose(seeds), colour, label=name)
        panel.set(title=f"ResNet-{depth}", xlabel="FGSM step, in 255ths", ylabel="test accuracy, %")
        panel.legend(frameon=False)
    return figure
